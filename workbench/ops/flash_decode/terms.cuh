// Masks, biases and limits. They travel to shared memory with their tile of K and V, so nothing waits for them.
#pragma once
#include "layout.cuh"

constexpr int NO_LIMIT = 0x7fffffff;

// A term in one row: where its values are or, if it is the same for every key, what it does.
union TermRow {
  unsigned long long address;
  struct {
    int limit;  // keys from here on are replaced
    float added;
  };
};

DEVICE const char *term_row(const Arguments &a, const Block &block, const Term &term, int row_in_block) {
  // Rows past the end repeat the last, as they do in Q, so they never keep a tile from being skipped.
  int row = block.first_row + min(row_in_block, block.rows - 1);
  int head = divide(row, a.queries), query = row - head * a.queries.value;
  head += block.kv_head * a.group;
  return term.data + block.batch * term.batch_stride + head * term.head_stride + query * term.query_stride;
}

// The limits hide every key from this one on, from every row of the block.
DEVICE int visible_keys(const Arguments &a, const Block &block) {
  int keys = a.keys;
#pragma unroll 1
  for (int t = 0; a.final_limits >> t; t++) {
    if (!(a.final_limits >> t & 1)) continue;
    int highest = 0;
#pragma unroll
    for (int first = 0; first < BLOCK_ROWS; first += 32)
      highest = max(highest, *(const int *)term_row(a, block, a.terms[t], first + lane() % BLOCK_ROWS));
    keys = min(keys, warp_maximum(highest));
  }
  return keys;
}

// The terms of the lane's rows. The four lanes that share those rows also copy them.
template <int MOST>
struct Terms {
  static constexpr int LOWER = LANE_ROWS - 1;
  TermRow rows[MOST][2];
  int firsts[2], ends[2];  // of the span

  // Unrolled, so that the rows stay in registers.
  template <int T = 0, class Visit>
  static DEVICE void each(const Arguments &a, Visit visit) {
    if constexpr (T < MOST) {
      if (T >= a.term_count) return;
      visit(a.terms[T], T);
      each<T + 1>(a, visit);
    }
  }

  DEVICE Terms(const Arguments &a, const Block &block) {
    each(a, [&](const Term &term, int t) {
#pragma unroll
      for (int half = 0; half < LANE_ROWS; half++) {
        TermRow &row = rows[t][half];
        const char *first = term_row(a, block, term, upper_row() + 8 * half);
        row.address = (unsigned long long)first;
        if (term.key_stride) continue;
        row.limit = term.kind == TERM_LIMIT             ? max(*(const int *)first, 0)
                    : term.kind == TERM_KEEP && !*first ? 0
                                                        : NO_LIMIT;
        row.added = term.kind == TERM_ADD         ? load_element(first)
                    : term.kind == TERM_ADD_FLOAT ? *(const float *)first
                                                  : 0;
      }
    });
    if (!a.span.data) return;
#pragma unroll
    for (int half = 0; half < LANE_ROWS; half++) {
      const int *span = (const int *)term_row(a, block, a.span, upper_row() + 8 * half);
      firsts[half] = max(span[0], 0), ends[half] = max(span[1], 0);
    }
  }

  // A row may start anywhere, so this copies the aligned chunks around it. A tile spans whole chunks,
  // so the row starts at the same place inside its first chunk in every tile.
  DEVICE void copy(const Arguments &a, char *stage, int key) const {
    each(a, [&](const Term &term, int t) {
      char *upper = stage + term.offset + upper_row() * term.pitch;
      int start = key * term.key_stride, left = (a.keys - key) * term.key_stride;
      int bytes = term.pitch || upper_row() == 0 ? term.staged_bytes : 0;
#pragma unroll 1
      for (int at = lane() % 4 * CHUNK; at < bytes; at += 4 * CHUNK) {
#pragma unroll
        for (int half = 0; half < LANE_ROWS; half++) {
          unsigned long long address = rows[t][half].address;
          const char *from = (const char *)(address & -CHUNK) + unsigned(start + at);
          int in_row = min(max(left + int(address % CHUNK) - at, 0), (int)CHUNK);
          if (half == 0 || term.pitch) copy_start_of_chunk(upper + 8 * half * term.pitch + at, from, in_row);
        }
      }
    });
  }

  DEVICE void apply(const Arguments &a, Scores &scores, const char *stage, int key) const {
    each(a, [&](const Term &term, int t) {
      const TermRow(&own)[2] = rows[t];
      const char *upper = stage + term.offset + upper_row() * term.pitch + first_column() * term.key_stride;
      const char *staged[2] = {upper + own[0].address % CHUNK, upper + 8 * term.pitch + own[LOWER].address % CHUNK};
      if (a.span.data && t == a.spanned_term) {
        const int first = key + first_column();
        each_score(scores, [&](float &score, int row, int column) {
          bool kept = (staged[row][column] != 0) & (firsts[row] - first <= column) & (column < ends[row] - first);
          score = kept ? score : a.span_adds ? score + a.fill : a.fill;
        });
      } else if (term.key_stride == ELEMENT_BYTES) {
        each_score(scores, [&](float &score, int row, int column) {
          score += load_element(staged[row] + ELEMENT_BYTES * column);
        });
      } else if (term.key_stride == 1) {
        each_score(scores, [&](float &score, int row, int column) { score = staged[row][column] ? score : a.fill; });
      } else if (!IS_FLOAT && term.key_stride == 4) {
        each_score(scores, [&](float &score, int row, int column) { score += ((const float *)staged[row])[column]; });
      } else {
        float replacement = term.kind == TERM_KEEP ? a.fill : MINUS_INFINITY;
        int kept[2] = {own[0].limit - key - first_column(), own[LOWER].limit - key - first_column()};
        each_score(scores, [&](float &score, int row, int column) {
          score = column < kept[row] ? score + own[row].added : replacement;
        });
      }
    });
    if (a.keys - key < TILE_KEYS) {
      int kept = a.keys - key - first_column();
      each_score(scores, [&](float &score, int, int column) { score = column < kept ? score : MINUS_INFINITY; });
    }
  }
};
