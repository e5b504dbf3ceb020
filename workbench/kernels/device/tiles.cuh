// Bringing rows of Q, K and V into shared memory.
#pragma once
#include "layout.cuh"

// Any shape: `rows` rows of `bytes` bytes, padded with zeros to WIDTH. Past `rows`, it writes zeros or,
// if REPEAT, the last row again.
template <int ROWS, int WIDTH, bool REPEAT>
DEVICE void copy_ragged(char *to, const char *from, int rows, int bytes, int thread, int threads) {
  constexpr int CHUNKS = WIDTH / CHUNK;
  bool aligned = ((unsigned long long)from | bytes) % CHUNK == 0;
#pragma unroll 1
  for (unsigned i = thread; i < ROWS * CHUNKS; i += threads) {
    int row = i / CHUNKS, column = i % CHUNKS * CHUNK;
    char *target = to + row * (WIDTH + ROW_PADDING) + column;
    const char *source = from + min(row, rows - 1) * bytes + column;
    int left = REPEAT || row < rows ? bytes - column : 0;
    if (aligned) {
      copy_chunk(target, left > 0 ? source : from, left > 0 ? CHUNK : 0);
    } else {
#pragma unroll 1
      for (int at = 0; at < CHUNK; at += 2) *(short *)(target + at) = at < left ? *(const short *)(source + at) : 0;
    }
  }
}

// One head of K or of V.
template <int WIDTH>
struct TileSource {
  const char *head;
  int bytes, keys;

  DEVICE TileSource(const char *tensor, long long head_index, int keys, int size)
      : head(tensor + head_index * keys * size * ELEMENT_BYTES), bytes(size * ELEMENT_BYTES), keys(keys) {}

  DEVICE void copy_any(char *to, int key) const {
    copy_ragged<TILE_KEYS, WIDTH, false>(to, head + (long long)key * bytes, keys - key, bytes, team_thread(),
                                         TEAM_THREADS);
  }

  DEVICE void copy(char *to, int key) const {
    if (bytes != WIDTH || keys - key < TILE_KEYS || (unsigned long long)head % CHUNK) return copy_any(to, key);
    constexpr int CHUNKS = WIDTH / CHUNK, COUNT = TILE_KEYS * CHUNKS;
    const char *from = head + (long long)key * WIDTH + team_thread() * CHUNK;
#pragma unroll
    for (int first = 0; first < COUNT; first += TEAM_THREADS) {
      unsigned thread = team_thread(), i = first + thread;
      int row = TEAM_THREADS % CHUNKS ? i / CHUNKS : first / CHUNKS + thread / CHUNKS;
      if (COUNT % TEAM_THREADS == 0 || i < COUNT) copy_chunk(to + i * CHUNK + row * ROW_PADDING, from + first * CHUNK);
    }
  }
};

// Waits until only the newest `stages - 1` groups of copies are under way.
template <int STAGES = MAX_STAGES>
DEVICE void await_oldest_stage(int stages) {
  if constexpr (STAGES == 1) await_copies<0>();
  else if (stages == STAGES) await_copies<STAGES - 1>();
  else await_oldest_stage<STAGES - 1>(stages);
}
