// What Ampere does in one instruction, from those that Turing has. ptx.cuh includes this file.
#pragma once

// A copy is complete when it returns. That is one of the orders that an asynchronous copy allows.
DEVICE void copy_start_of_chunk(char *to, const char *from, int bytes) {
  unsigned words[4] = {};
  if (bytes >= 16) {  // with ==, the assembler of CUDA 13.0 gets a clamped count wrong for Hopper
    load_chunk(words, from);
  } else if (bytes) {
    UNROLL for (int i = 0; i < 15; i++)
      if (i < bytes) words[i / 4] |= unsigned((unsigned char)from[i]) << i % 4 * 8;
  }
  store_chunk(to, words);
}

DEVICE void copy_chunk(char *to, const char *from, bool wanted) { copy_start_of_chunk(to, from, wanted ? 16 : 0); }
DEVICE void stream_chunk(char *to, const char *from, bool wanted) { copy_chunk(to, from, wanted); }
DEVICE void commit_copies() {}

template <int PENDING>
DEVICE void await_copies() {}

DEVICE void mma_float16(float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  mma_float16_8_terms(c, a[0], a[1], b0);
  mma_float16_8_terms(c, a[2], a[3], b1);
}

DEVICE void mma_int8(int (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  UNROLL for (int i = 0; i < 4; i++) mma_int8_8_rows(c[i % 2 * 2], c[i % 2 * 2 + 1], a[i], i < 2 ? b0 : b1);
}

// For the types that these tensor cores lack. `add(sum, x, y)` adds the product of a register of A and one of B.
template <class Add>
DEVICE void mma_by_shuffles(float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1, Add add) {
  const int lane = threadIdx.x % 32;
#pragma unroll 1
  for (int k = 0; k < 4; k++) {
    unsigned rows[4];
    UNROLL for (int i = 0; i < 4; i++) rows[i] = __shfl_sync(0xffffffff, a[i], lane / 4 * 4 + k);
    UNROLL for (int i = 0; i < 4; i++) {
      const int column = i % 2, half = i / 2;
      const unsigned b = __shfl_sync(0xffffffff, half ? b1 : b0, (lane % 4 * 2 + column) * 4 + k);
      add(c[column], rows[2 * half], b);
      add(c[column + 2], rows[2 * half + 1], b);
    }
  }
}

DEVICE void mma_bfloat16(float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  mma_by_shuffles(c, a, b0, b1, [](float &sum, unsigned x, unsigned y) {
    sum += __uint_as_float(x << 16) * __uint_as_float(y << 16);
    sum += __uint_as_float(x & 0xffff0000) * __uint_as_float(y & 0xffff0000);
  });
}

// Without TF32, the operands keep all their bits.
constexpr bool HAS_TF32 = false;
DEVICE unsigned round_to_tf32(float value) { return __float_as_uint(value); }

DEVICE void mma_tf32(float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  mma_by_shuffles(c, a, b0, b1,
                  [](float &sum, unsigned x, unsigned y) { sum += __uint_as_float(x) * __uint_as_float(y); });
}

DEVICE unsigned pack_float16(float low, float high) { return narrow_float16(low) | unsigned(narrow_float16(high)) << 16; }

DEVICE unsigned narrow_bfloat16(float value) {
  const unsigned bits = __float_as_uint(value);
  return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;  // to the nearest, ties to even
}

DEVICE unsigned pack_bfloat16(float low, float high) { return narrow_bfloat16(low) | narrow_bfloat16(high) << 16; }
DEVICE float maximum(float a, float b) { return a > b || a != a ? a : b; }

DEVICE int warp_maximum(int value) {
  UNROLL for (int distance = 16; distance; distance /= 2) value = max(value, __shfl_xor_sync(0xffffffff, value, distance));
  return value;
}

DEVICE int warp_total(int value) {
  UNROLL for (int distance = 16; distance; distance /= 2) value += __shfl_xor_sync(0xffffffff, value, distance);
  return value;
}
