// Masks, biases and limits. They travel to shared memory with their tile of K and V, so nothing waits for them.
#pragma once
#include "layout.cuh"

// For each term and row of the block: the address of the row's first value or, for a limit, the limit itself.
DEVICE long long *row_table(int term) { return (long long *)shared_memory() + term * BLOCK_ROWS; }

DEVICE void fill_row_table(const Arguments &a, const Block &block) {
  if (threadIdx.x >= BLOCK_ROWS) return;
  // Rows past the end repeat the last, as they do in Q, so they never keep a tile from being skipped.
  unsigned row = block.first_row + min((int)threadIdx.x, block.rows - 1);
  unsigned head = row / a.queries, query = row - head * a.queries;
  head += block.kv_head * a.group;
#pragma unroll 1
  for (int t = 0; t < a.term_count; t++) {
    const Term &term = a.terms[t];
    const char *first = term.data + block.batch * term.batch_stride + head * term.head_stride + query * term.query_stride;
    row_table(t)[threadIdx.x] = term.kind == TERM_LIMIT ? *(const int *)first : (long long)first;
  }
}

// The limits hide every key from this one on, from every row of the block.
DEVICE int visible_keys(const Arguments &a) {
  int keys = a.keys;
#pragma unroll 1
  for (int t = 0; a.final_limits >> t; t++) {
    if (!(a.final_limits >> t & 1)) continue;
    int highest = 0;
    for (int row = lane(); row < BLOCK_ROWS; row += 32) highest = max(highest, (int)row_table(t)[row]);
    keys = min(keys, __reduce_max_sync(ALL_LANES, highest));
  }
  return keys;
}

// A row may start anywhere, so this copies the aligned chunks around it. A tile spans whole chunks,
// so the row starts at the same place inside its first chunk in every tile.
DEVICE void copy_terms(const Arguments &a, char *stage, int key) {
#pragma unroll 1
  for (int t = 0; t < a.term_count; t++) {
    const Term &term = a.terms[t];
    float per_chunk = __fdividef(1, term.chunks);
#pragma unroll 1
    for (int i = team_thread(); i < term.staged_rows * term.chunks; i += TEAM_THREADS) {
      int row = (i + 0.5f) * per_chunk;
      const char *first = (const char *)(row_table(t)[row] & -CHUNK);
      const char *from = first + (long long)key * term.key_stride + (i - row * term.chunks) * CHUNK;
      long long left = term.end - from;
      copy_chunk(stage + term.offset + i * CHUNK, left > 0 ? from : first, left > CHUNK ? CHUNK : max((int)left, 0));
    }
  }
}

template <int BYTES, class Apply>
DEVICE void apply_staged(Scores &scores, const char *(&rows)[2], int key_stride, Apply apply) {
  if (key_stride) each_score(scores, [&](float &score, int row, int column) { apply(score, rows[row] + column * BYTES); });
  else each_score(scores, [&](float &score, int row, int) { apply(score, rows[row]); });
}

DEVICE void hide_from(Scores &scores, int upper_limit, int lower_limit, int key) {
  int visible[2] = {max(upper_limit, 0) - key - first_column(), max(lower_limit, 0) - key - first_column()};
  each_score(scores, [&](float &score, int row, int column) { score = column < visible[row] ? score : MINUS_INFINITY; });
}

DEVICE void apply_terms(const Arguments &a, Scores &scores, const char *stage, int key) {
#pragma unroll 1
  for (int t = 0; t < a.term_count; t++) {
    const Term &term = a.terms[t];
    int entries[2] = {(int)row_table(t)[upper_row()], (int)row_table(t)[upper_row() + 8]};
    if (term.kind == TERM_LIMIT) {
      hide_from(scores, entries[0], entries[1], key);
      continue;
    }
    int pitch = term.staged_rows > 1 ? term.chunks * CHUNK : 0;
    const char *upper = stage + term.offset + upper_row() * pitch + first_column() * term.key_stride;
    const char *rows[2] = {upper + (entries[0] & (CHUNK - 1)), upper + 8 * pitch + (entries[1] & (CHUNK - 1))};
    if (term.kind == TERM_KEEP)
      apply_staged<1>(scores, rows, term.key_stride, [&](float &score, const char *at) { score = *at ? score : a.fill; });
    else if (IS_FLOAT || term.kind == TERM_ADD_FLOAT)
      apply_staged<4>(scores, rows, term.key_stride, [](float &score, const char *at) { score += *(const float *)at; });
    else
      apply_staged<2>(scores, rows, term.key_stride, [](float &score, const char *at) { score += load_element(at); });
  }
  if (a.keys - key < TILE_KEYS) hide_from(scores, a.keys, a.keys, key);
}
