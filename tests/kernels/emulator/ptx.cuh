// Takes the place of the kernel's ptx.cuh, and of CUDA's built-ins, so that a C++ compiler can build it.
// The fragment layouts are those of the PTX manual.
#pragma once
#include <algorithm>
#include <cmath>
#include <cstring>

#include "threads.h"

#define DEVICE inline
#define KERNEL(threads) extern "C"
#define SHARING_KERNEL(threads) extern "C"
#define UNROLL
#define UNROLL_SOME
#define PARAMETER(Type) const Type &
#define threadIdx running->thread_index
#define blockIdx running->block_index
#define blockDim running->block_size
#define gridDim running->grid_size

struct alignas(8) float2 {
  float x, y;
};
struct alignas(16) float4 {
  float x, y, z, w;
};
using std::max;
inline long long min(long long a, long long b) { return a < b ? a : b; }

template <class To, class From>
To bits_as(const From &from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}
inline float __uint_as_float(unsigned bits) { return bits_as<float>(bits); }
inline unsigned __float_as_uint(float value) { return bits_as<unsigned>(value); }
inline float __fdividef(float a, float b) { return a / b; }
inline int __ffs(int value) { return __builtin_ffs(value); }
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned choice) {
  unsigned long long bytes = (unsigned long long)high << 32 | low, result = 0;
  for (int i = 0; i < 4; i++) result |= (bytes >> 8 * (choice >> 4 * i & 7) & 255) << 8 * i;
  return result;
}
inline int own_lane() { return threadIdx.x % 32; }

inline void __syncwarp() { exchange("", 0); }
inline void __syncthreads() { block_barrier(false); }
inline bool __syncthreads_or(bool vote) { return block_barrier(vote); }
template <class T>
T __shfl_xor_sync(unsigned, T value, int mask) {
  return bits_as<T>(exchange(&value, sizeof value)[own_lane() ^ mask]);
}
inline int __shfl_sync(unsigned, int value, int lane) { return bits_as<int>(exchange(&value, 4)[lane]); }
inline bool __any_sync(unsigned, bool vote) {
  const Offer *offers = exchange(&vote, 1);
  return std::any_of(offers, offers + 32, [](const Offer &offer) { return offer.bytes[0]; });
}

inline char *shared_memory() { return running->shared; }

inline const Offer *exchange_rows(const char *row) {
  if (size_t(row) % 16) fault("a misaligned matrix row");
  return exchange(row, 16);
}
inline void load_matrices(unsigned (&to)[4], const char *row) {
  const Offer *rows = exchange_rows(row);
  for (int i = 0; i < 4; i++) memcpy(&to[i], rows[8 * i + own_lane() / 4].bytes + own_lane() % 4 * 4, 4);
}
inline void load_matrices_transposed(unsigned (&to)[4], const char *row) {
  const Offer *rows = exchange_rows(row);
  for (int i = 0; i < 8; i++)
    memcpy((char *)to + 2 * i, rows[i / 2 * 8 + own_lane() % 4 * 2 + i % 2].bytes + own_lane() / 4 * 2, 2);
}

inline float widen_float16(unsigned short bits) {
  float magnitude =
      (bits & 0x7c00) == 0x7c00 ? (bits & 0x3ff ? NAN : INFINITY) : __uint_as_float((bits & 0x7fff) << 13) * 0x1p112f;
  return bits >> 15 ? -magnitude : magnitude;
}
inline unsigned computed_here(unsigned value) { return value; }
inline unsigned mask_and_flip(unsigned bits, unsigned mask, unsigned flip) { return bits & mask ^ flip; }
inline float power_of_two(float exponent) { return exponent < -126 ? 0 : exp2f(exponent); }

// `dot` multiplies what one register of A holds by what one register of B does.
template <class Sum, class Dot>
void mma(Sum (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1, Dot dot) {
  struct Registers {
    unsigned a[4], b[2];
  } own = {{a[0], a[1], a[2], a[3]}, {b0, b1}};
  const Offer *offers = exchange(&own, sizeof own);
  for (int i = 0; i < 4; i++)
    for (int k = 0; k < 4; k++) {
      auto row = bits_as<Registers>(offers[own_lane() / 4 * 4 + k]);
      auto column = bits_as<Registers>(offers[(own_lane() % 4 * 2 + i % 2) * 4 + k]);
      c[i] += dot(row.a[i / 2], column.b[0]) + dot(row.a[i / 2 + 2], column.b[1]);
    }
}
inline float dot_float16(unsigned x, unsigned y) {
  return widen_float16(x) * widen_float16(y) + widen_float16(x >> 16) * widen_float16(y >> 16);
}
inline int dot_int8(unsigned x, unsigned y) {
  int sum = 0;
  for (int shift = 0; shift < 32; shift += 8) sum += (signed char)(x >> shift) * (signed char)(y >> shift);
  return sum;
}

#ifdef TURING  // its few instructions, under the real turing.cuh
inline void load_chunk(unsigned (&to)[4], const char *from) {
  if (size_t(from) % 16) fault("a misaligned load");
  memcpy(to, from, 16);
}
inline void store_chunk(char *to, const unsigned (&from)[4]) {
  if (size_t(to) % 16) fault("a misaligned store");
  memcpy(to, from, 16);
}
inline unsigned short narrow_float16(float value) { return bits_as<unsigned short>(_Float16(value)); }
inline void mma_float16_8_terms(float (&c)[4], unsigned a0, unsigned a1, unsigned b) {
  mma(c, {a0, a1, 0, 0}, b, 0, dot_float16);
}
inline void mma_int8_8_rows(int &c0, int &c1, unsigned a, unsigned b) {
  int c[4] = {c0, c1};
  mma(c, {a, 0, 0, 0}, b, 0, dot_int8);
  c0 = c[0], c1 = c[1];
}
#include "turing.cuh"
#else
#include "ampere.cuh"
#endif

inline unsigned subtract_float16s(unsigned a, unsigned b) {
  return pack_float16(widen_float16(a) - widen_float16(b), widen_float16(a >> 16) - widen_float16(b >> 16));
}
inline unsigned multiply_float16s(unsigned a, unsigned b) {
  return pack_float16(widen_float16(a) * widen_float16(b), widen_float16(a >> 16) * widen_float16(b >> 16));
}

inline unsigned arrive(unsigned *counter, unsigned count) {
  unsigned earlier = *counter;
  *counter = earlier >= count - 1 ? 0 : earlier + 1;
  return earlier;
}
inline void open_inbox(char *inbox) { *(int *)inbox = 0; }
inline void expect_in_inbox(char *inbox, int bytes) { *(int *)inbox += bytes; }
inline void send(char *inbox, int rank, float *to, float4 value) {
  auto remote = [&](void *own) { return shared_memory_of(rank) + ((char *)own - shared_memory()); };
  *(float4 *)remote(to) = value;
  *(int *)remote(inbox) -= sizeof value;
}
inline void await_inbox(char *inbox) {
  cluster_arrive();
  cluster_wait();
  if (*(int *)inbox) fault("an inbox got more or fewer bytes than it expected");
}
inline void prefetch(const char *from, int bytes) { (void)*(const volatile char *)(from + bytes - 1); }
inline void start_next_kernel() {}
inline void await_previous_kernel() { running->has_waited = true; }
