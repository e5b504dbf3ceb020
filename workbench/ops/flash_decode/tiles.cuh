// Bringing rows of Q, K and V into shared memory.
#pragma once
#include "layout.cuh"

// Any shape: `rows` rows of `bytes` bytes, padded with zeros to WIDTH. Past `rows`, it writes zeros or,
// if REPEAT, the last row again.
template <int ROWS, int WIDTH, bool REPEAT, bool ALIGNED = false>
DEVICE void copy_ragged(char *to, const char *from, int rows, int bytes, int thread, int threads) {
  constexpr int CHUNKS = WIDTH / CHUNK;
  bool aligned = ALIGNED || ((unsigned long long)from | bytes) % CHUNK == 0;
#pragma unroll 1
  for (unsigned i = thread; i < ROWS * CHUNKS; i += threads) {
    int row = i / CHUNKS, column = i % CHUNKS * CHUNK;
    char *target = to + TilePosition<WIDTH>(row, column).offset();
    const char *source = from + (min(row, rows - 1) * bytes + column);
    int left = REPEAT || row < rows ? bytes - column : 0;
    if (aligned) {
      copy_chunk(target, source, left > 0);
    } else {
#pragma unroll 1
      for (int at = 0; at < CHUNK; at += 2) *(short *)(target + at) = at < left ? *(const short *)(source + at) : 0;
    }
  }
}

// Aligned rows of exactly WIDTH bytes: every offset is a constant, and a copy is one instruction.
template <int WIDTH>
DEVICE void copy_regular(char *to, const char *from, int rows) {
  constexpr int CHUNKS = WIDTH / CHUNK, COUNT = TILE_KEYS * CHUNKS;
  unsigned thread = team_thread();
  int left = min(rows, TILE_KEYS) * CHUNKS - thread;
  from += thread * CHUNK;
#pragma unroll
  for (int first = 0; first < COUNT; first += TEAM_THREADS) {
    unsigned i = first % (8 * CHUNKS) + thread;
    int offset = TilePosition<WIDTH>(i / CHUNKS, i % CHUNKS * CHUNK).offset(first / (8 * CHUNKS) * 8);
    if (first + TEAM_THREADS <= COUNT || first + thread < COUNT)
      copy_chunk(to + offset, from + first * CHUNK, first < left);
  }
}

// The block's head of K and of V.
template <bool PLAIN>
struct KeysAndValues {
  const char *keys, *values;

  DEVICE KeysAndValues(const Arguments &a, const Block &block)
      : keys(a.k + block.head(a.k_batch_heads) * a.key_head_bytes),
        values(a.v + block.head(a.v_batch_heads) * a.value_head_bytes) {}

  // Only as far as the L2 cache, which also gets whatever the kernel before this one has yet to write.
  DEVICE void prefetch_tile(const Arguments &a, int key) const {
    if (lane() == 0 && key + TILE_KEYS <= a.keys) {
      prefetch(keys + (long long)key * KEY_BYTES, TILE_KEYS * KEY_BYTES);
      prefetch(values + (long long)key * VALUE_BYTES, TILE_KEYS * VALUE_BYTES);
    }
  }

  DEVICE void copy(const Arguments &a, char *stage, int key, bool with_keys, bool with_values) const {
    int rows = a.keys - key;
    if (PLAIN || a.regular) {
      if (with_keys) copy_regular<KEY_BYTES>(stage, keys + (long long)key * KEY_BYTES, rows);
      if (with_values) copy_regular<VALUE_BYTES>(stage + VALUES_OFFSET, values + (long long)key * VALUE_BYTES, rows);
      return;
    }
    int key_bytes = a.key_size * ELEMENT_BYTES, value_bytes = a.value_size * ELEMENT_BYTES;
    if (with_keys)
      copy_ragged<TILE_KEYS, KEY_BYTES, false>(stage, keys + (long long)key * key_bytes, rows, key_bytes, team_thread(),
                                               TEAM_THREADS);
    if (with_values)
      copy_ragged<TILE_KEYS, VALUE_BYTES, false>(stage + VALUES_OFFSET, values + (long long)key * value_bytes, rows,
                                                 value_bytes, team_thread(), TEAM_THREADS);
  }

  DEVICE const char *keys_in(const char *stage) const { return stage; }
  DEVICE const char *values_in(const char *stage) const { return stage + VALUES_OFFSET; }
};
