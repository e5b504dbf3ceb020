// A warp's two matrix products, on the tensor cores.
#pragma once
#include "layout.cuh"

// The tensor cores truncate float32 to TF32. Raising it first by half a step, on average, makes that a rounding,
// and a multiplication takes half the time of a conversion.
DEVICE float before_truncation(float value) { return value * (1 + 0.72f / 2048); }

// An operand of N registers. If PRECISE, each float32 is split into a TF32 value and the remainder.
template <int N>
struct Operand {
  unsigned high[N], low[N];

  DEVICE void set(int i, unsigned bits) {
    float value = __uint_as_float(bits);
    high[i] = PRECISE ? round_to_tf32(value) : IS_FLOAT ? __float_as_uint(before_truncation(value)) : bits;
    if (PRECISE) low[i] = __float_as_uint(value - __uint_as_float(high[i]));
  }

  DEVICE void load(const char *row) {
    unsigned bits[4];
    load_matrices(bits, row);
#pragma unroll
    for (int i = 0; i < 4; i++) set(i, bits[i]);
  }
};

// sum += a b[at, at + 1]
template <int N>
DEVICE void multiply_add(float (&sum)[4], const Operand<4> &a, const Operand<N> &b, int at) {
  if (PRECISE) {
    // The tensor cores truncate as they accumulate, which adds up over a long sum: give them a short one.
    float product[4] = {};
    if (HAS_TF32) {
      mma_tf32(product, a.low, b.high[at], b.high[at + 1]);
      mma_tf32(product, a.high, b.low[at], b.low[at + 1]);
    }
    mma_tf32(product, a.high, b.high[at], b.high[at + 1]);
#pragma unroll
    for (int i = 0; i < 4; i++) sum[i] += product[i];
  } else if (IS_FLOAT) {
    mma_tf32(sum, a.high, b.high[at], b.high[at + 1]);
  } else if (IS_FLOAT16) {
    mma_float16(sum, a.high, b.high[at], b.high[at + 1]);
  } else {
    mma_bfloat16(sum, a.high, b.high[at], b.high[at + 1]);
  }
}

// The warp's rows of Q: in registers where they are few enough and the work is bound by arithmetic.
struct Queries {
  static constexpr int STEPS = KEY_BYTES / 32;
  static constexpr int UNROLLED = PRECISE ? 4 : STEPS;
  static constexpr bool HELD = !LONE_WARPS && !PRECISE && STEPS <= 8;
  const char *tile;
  TilePosition<KEY_BYTES> place;
  Operand<4> held[HELD ? STEPS : 1];

  DEVICE Queries(char *tile) : tile(tile), place(warp_row() + lane() % 16, lane() / 16 * 16) {
    if constexpr (HELD) {
#pragma unroll
      for (int step = 0; step < STEPS; step++) held[step].load(tile + place.offset(0, 32 * step));
    } else if (IS_FLOAT && !PRECISE) {  // once here, and not for every tile
#pragma unroll 4
      for (int step = 0; step < STEPS; step++) {
        float4 &q = *(float4 *)(tile + place.offset(0, 32 * step));
        q = {before_truncation(q.x), before_truncation(q.y), before_truncation(q.z), before_truncation(q.w)};
      }
    }
  }

  // scores = Q Kᵀ
  DEVICE void multiply(Scores &scores, const char *keys) const {
    each_score(scores, [](float &score, int, int) { score = 0; });
    const TilePosition<KEY_BYTES> key(lane() % 8 + lane() / 16 * 8, lane() / 8 % 2 * 16);
#pragma unroll UNROLLED
    for (int step = 0; step < STEPS; step++) {
      Operand<4> q, k;
      if constexpr (HELD) q = held[step];
      else if (PRECISE) q.load(tile + place.offset(0, 32 * step));
      else load_matrices(q.high, tile + place.offset(0, 32 * step));
#pragma unroll
      for (int piece = 0; piece < TILE_KEYS / 8; piece += 2) {
        k.load(keys + key.offset(8 * piece, 32 * step));
        multiply_add(scores[piece], q, k, 0);
        multiply_add(scores[piece + 1], q, k, 2);
      }
    }
  }
};

// outputs += weights V
DEVICE void add_values(Outputs &outputs, const Scores &weights, const char *values) {
  Operand<4> p;
  if constexpr (IS_FLOAT) {
    // A lane holds the weights of keys 2i and 2i + 1, where the instruction expects i and i + 4.
    // The sum does not care, so long as V is read in the same order.
    const TilePosition<VALUE_BYTES> places[2] = {{first_column(), lane() / 4 * 4},
                                                 {first_column() + 1, lane() / 4 * 4}};
#pragma unroll
    for (int step = 0; step < TILE_KEYS / 8; step++) {
#pragma unroll
      for (int i = 0; i < 4; i++) p.set(i, __float_as_uint(weights[step][i % 2 * 2 + i / 2]));
#pragma unroll
      for (int piece = 0; piece < VALUE_SIZE / 8; piece++) {
        Operand<2> v;
#pragma unroll
        for (int i = 0; i < 2; i++) v.set(i, *(const unsigned *)(values + places[i].offset(8 * step, 32 * piece)));
        multiply_add(outputs[piece], p, v, 0);
      }
    }
  } else {
    const TilePosition<VALUE_BYTES> place(lane() % 16, lane() / 16 * 16);
#pragma unroll
    for (int step = 0; step < TILE_KEYS / 16; step++) {
#pragma unroll
      for (int i = 0; i < 4; i++)
        p.set(i, pack(weights[2 * step + i / 2][i % 2 * 2], weights[2 * step + i / 2][i % 2 * 2 + 1]));
#pragma unroll
      for (int piece = 0; piece < VALUE_SIZE / 8; piece += 2) {
        Operand<4> v;
        load_matrices_transposed(v.high, values + place.offset(16 * step, 16 * piece));
        multiply_add(outputs[piece], p, v, 0);
        multiply_add(outputs[piece + 1], p, v, 2);
      }
    }
  }
}
