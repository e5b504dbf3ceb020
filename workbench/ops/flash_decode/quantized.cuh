// K and V in 8 bits, in the rows that quantized.py describes. This takes the place of products.cuh and tiles.cuh.
//
// The bytes stay as they are until they reach the registers. Q Kᵀ is a product of integers, for which Q is cut into
// two bytes an element; each key's zero point and scale then act on its score. V is widened to float16.
#pragma once
#include "layout.cuh"

// A head's rows are not whole chunks, so a tile is copied as one run of bytes. It keeps its place in the cache line,
// since a copy is slow where that differs between global and shared memory.
template <int CODES>
struct Head {
  static constexpr int PITCH = CODES + ROW_TRAILER, TILE_BYTES = TILE_KEYS * PITCH;
  static constexpr int LINE = TILE_BYTES % 128 ? 64 : 128;
  const char *first_line;
  int skew;

  DEVICE Head(const char *start) : skew((unsigned long long)start % LINE) { first_line = start - skew; }

  // Rows past the end keep what was there. Any bytes stand for finite numbers, and those keys get no weight.
  DEVICE void copy(char *to, int key, int rows) const {
    const char *from = first_line + (long long)key * PITCH;
    const int start = skew & -CHUNK, end = min(rows, TILE_KEYS) * PITCH + skew;
    constexpr int ROUND = TEAM_THREADS * CHUNK;
    const int own = team_thread() * CHUNK;
    to += own, from += own;
    if (rows >= TILE_KEYS + skew % CHUNK) {  // the last chunk lies inside the head, and every offset is a constant
#pragma unroll
      for (int at = 0; at < TILE_BYTES + LINE; at += ROUND)
        if ((at || own >= start) && (at + ROUND <= TILE_BYTES || own < TILE_BYTES - at + skew))
          copy_chunk(to + at, from + at, true);
      return;
    }
#pragma unroll 1
    for (int at = own < start ? ROUND : 0; own + at < end; at += ROUND)
      copy_start_of_chunk(to + at, from + at, min(end - own - at, (int)CHUNK));
  }
};

template <bool PLAIN>
struct KeysAndValues {
  Head<KEY_CODES> keys;
  Head<VALUE_CODES> values;

  DEVICE KeysAndValues(const Arguments &a, const Block &block)
      : keys(a.k + block.head(a.k_batch_heads) * a.key_head_bytes),
        values(a.v + block.head(a.v_batch_heads) * a.value_head_bytes) {}

  // With a prefetch, a call took about 1 µs longer.
  DEVICE void prefetch_tile(const Arguments &, int) const {}

  DEVICE void copy(const Arguments &a, char *stage, int key, bool with_keys, bool with_values) const {
    if (with_keys) keys.copy(stage, key, a.keys - key);
    if (with_values) values.copy(stage + VALUES_OFFSET, key, a.keys - key);
  }

  DEVICE const char *keys_in(const char *stage) const { return stage + keys.skew; }
  DEVICE const char *values_in(const char *stage) const { return stage + VALUES_OFFSET + values.skew; }
};

DEVICE unsigned word_at(const char *address) { return *(const unsigned *)address; }

// A row's scale is scale_steps(trailer) * SCALE_STEP.
constexpr float SCALE_STEP = 0x1p-54f;
DEVICE float scale_steps(unsigned trailer) {
  float root = int(mask_and_flip(trailer, 0xffff0000, 0x00800000));
  return root * root;
}

// A row of Q as 16-bit integers in shared memory. Lane t of each four takes the t-th quarter of a key, which keeps
// the lanes in different banks, so the words of Q are stored in that order.
struct RoundedQuery {
  unsigned high[KEY_SIZE / 4], low[KEY_SIZE / 4];
  float unit;
  int sum, padding[2];
};
static_assert(sizeof(RoundedQuery) == ROUNDED_QUERY_BYTES(KEY_SIZE));

// Each warp rounds some rows of Q. It asks for the first ones early, so that they arrive ahead of K and V.
struct QueryRounder {
  static constexpr int AT_ONCE = LONE_WARPS ? 1 : 8, WORDS = (KEY_SIZE + 127) / 128;
  static constexpr float LARGEST = 32000;  // 256 products with a difference of two bytes fit in an int
  const char *q;
  int rows, first;
  unsigned elements[AT_ONCE][WORDS][4];  // as they are stored, since converting them would wait for them

  DEVICE QueryRounder(const Arguments &a, const Block &block)
      : q(a.q + (block.head(a.q_batch_heads) * a.rows + block.first_row) * KEY_CODES * ELEMENT_BYTES),
        rows(block.rows),
        first(threadIdx.x / 32 * AT_ONCE) {
    load();
  }

  DEVICE void load() {
#pragma unroll
    for (int n = 0; n < AT_ONCE * WORDS * 4; n++) {
      int row = n / 4 / WORDS, word = n / 4 % WORDS, column = 4 * (32 * word + lane()) + n % 4;
      const char *from = q + ((first + row) * KEY_CODES + column) * ELEMENT_BYTES;
      bool exists = first + row < rows && column < KEY_CODES;
      elements[row][word][n % 4] = exists ? element_bits(from) : 0;
    }
  }

  DEVICE void store(char *shared) {
#pragma unroll 1
    while (first < rows) {
#pragma unroll
      for (int row = 0; row < AT_ONCE; row++) store_row(elements[row], ((RoundedQuery *)shared)[first + row]);
      first += blockDim.x / 32 * AT_ONCE;
      if (first < rows) load();
    }
  }

  static DEVICE void store_row(const unsigned (&stored)[WORDS][4], RoundedQuery &to) {
    float row[WORDS][4];
    int bits = __float_as_uint(1e-20f), sum = 0;  // as integers, so that a NaN is the largest and spoils the row
#pragma unroll
    for (int n = 0; n < WORDS * 4; n++) {
      row[n / 4][n % 4] = widen_element(stored[n / 4][n % 4]);
      bits = max(bits, int(__float_as_uint(row[n / 4][n % 4]) & 0x7fffffff));
    }
    const float top = __uint_as_float(warp_maximum(bits)), factor = __fdividef(LARGEST, top);
#pragma unroll
    for (int word = 0; word < WORDS; word++) {
      unsigned high = 0, low = 0;
#pragma unroll
      for (int i = 0; i < 4; i++) {
        int whole = rintf(row[word][i] * factor);
        sum += whole;
        high |= ((whole + 128) >> 8 & 255u) << 8 * i;
        low |= (whole & 255u) << 8 * i;
      }
      constexpr unsigned QUARTER = KEY_SIZE / 16;
      unsigned at = 32 * word + lane(), place = at % QUARTER * 4 + at / QUARTER;
      if (at < KEY_SIZE / 4) to.high[place] = high, to.low[place] = low;
    }
    sum = warp_total(sum);
    if (lane() == 0) to.unit = top * (1 / LARGEST), to.sum = sum;
  }
};

// The tensor cores get 8 rows at a time: their high bytes, and under them their low ones.
struct Queries {
  static constexpr int STEPS = KEY_SIZE / 32, PITCH = Head<KEY_CODES>::PITCH;
  unsigned bytes[LANE_ROWS][STEPS][4];
  float units[LANE_ROWS];
  int sums[LANE_ROWS];

  // Rows past the end repeat the last.
  DEVICE Queries(const char *shared, int rows) {
    auto row = [&](int index) -> const RoundedQuery & { return ((const RoundedQuery *)shared)[min(index, rows - 1)]; };
#pragma unroll
    for (int half = 0; half < LANE_ROWS; half++) {
      const RoundedQuery &named = row(warp_row() + 8 * half + lane() % 8), &own = row(upper_row() + 8 * half);
      const unsigned *words = (lane() & 8 ? named.low : named.high) + lane() / 16 * 4;
#pragma unroll
      for (int step = 0; step < STEPS; step++) load_matrices(bytes[half][step], (const char *)&words[8 * step]);
      units[half] = own.unit * SCALE_STEP;
      sums[half] = own.sum;
    }
  }

  // scores = Q Kᵀ. Where a head is smaller than KEY_SIZE, the bytes after it meet zeros of Q.
  DEVICE void multiply(Scores &scores, const char *keys) const {
    const char *quarter = keys + lane() / 4 * PITCH + lane() % 4 * (KEY_SIZE / 4);
    const char *trailers = keys + first_column() * PITCH + KEY_CODES;
    int products[TILE_KEYS / 8][LANE_ROWS][4] = {};
#pragma unroll
    for (int step = 0; step < STEPS; step++)
#pragma unroll
      for (int piece = 0; piece < TILE_KEYS / 8; piece++) {
        const char *codes = quarter + 8 * piece * PITCH + 8 * step;
#pragma unroll
        for (int half = 0; half < LANE_ROWS; half++)
          mma_int8(products[piece][half], bytes[half][step], word_at(codes), word_at(codes + 4));
      }
    each_score(scores, [&](float &score, int half, int column) {
      const unsigned trailer = word_at(trailers + column * PITCH);
      const int *parts = &products[column / 8][half][column % 2];
      score = (parts[0] * 256 + parts[2] - (signed char)trailer * sums[half]) * scale_steps(trailer) * units[half];
    });
  }
};

// One byte of each of two words, as two float16 that are 1152 more.
DEVICE unsigned raised_bytes(unsigned first, unsigned second, int byte) {
  return mask_and_flip(__byte_perm(first, second, 0x400 + 0x101 * byte), 0x00ff00ff, 0x64806480);
}

// outputs += weights V. A word of V serves four products, which leaves the columns out of order until the end.
DEVICE void add_values(Outputs &outputs, const Scores &weights, const char *values) {
  constexpr int PITCH = Head<VALUE_CODES>::PITCH;
  const char *rows = values + first_column() * PITCH;
  const char *quarter = rows + lane() / 8 * (VALUE_SIZE / 4) + lane() / 4 % 2 * 4;
#pragma unroll
  for (int step = 0; step < TILE_KEYS / 16; step++) {
    unsigned p[4], zeros[2], scales[2];
#pragma unroll
    for (int half = 0; half < 2; half++) {
      const float(&own)[4] = weights[2 * step + half];
      p[2 * half] = pack_float16(own[0], own[1]), p[2 * half + 1] = LANE_ROWS > 1 ? pack_float16(own[2], own[3]) : 0;
      const char *trailer = rows + (16 * step + 8 * half) * PITCH + VALUE_CODES;
      unsigned first = word_at(trailer), second = word_at(trailer + PITCH);
      zeros[half] = raised_bytes(first, second, 0);
      scales[half] = pack_float16(scale_steps(first) * SCALE_STEP, scale_steps(second) * SCALE_STEP);
    }
#pragma unroll
    for (int piece = 0; piece < VALUE_SIZE / 8; piece++) {
      unsigned v[2];
#pragma unroll
      for (int half = 0; half < 2; half++) {
        const char *codes = quarter + (16 * step + 8 * half) * PITCH + piece / 4 * 8;
        unsigned raised = raised_bytes(word_at(codes), word_at(codes + PITCH), piece % 4);
        v[half] = multiply_float16s(subtract_float16s(raised, zeros[half]), scales[half]);
      }
      mma_float16(outputs[piece], p, v[0], v[1]);
    }
  }
}

// Puts the columns where output_column() says.
DEVICE void sort_columns(Outputs &outputs) {
#pragma unroll
  for (int first = 0; first < VALUE_SIZE / 8; first += 4) {
    float found[4][4];
#pragma unroll
    for (int n = 0; n < 16; n++) found[n / 4][n % 4] = outputs[first + n / 4][n % 4];
#pragma unroll
    for (int n = 0; n < 16; n++) {
      int byte = n / 4, half = n / 2 % 2, word = n % 2;
      outputs[first + 2 * word + byte / 2][2 * half + byte % 2] = found[byte][n % 4];
    }
  }
}
