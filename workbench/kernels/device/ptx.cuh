// The instructions that C++ cannot spell, with ampere.cuh and hopper.cuh. The other files are plain CUDA C++, and
// need no CUDA header.
#pragma once

#define DEVICE __device__ __forceinline__
#define KERNEL(threads) extern "C" __global__ __launch_bounds__(threads, 1)  // 1: take the registers needed
#define SHARING_KERNEL(threads) extern "C" __global__ __launch_bounds__(threads, 2)  // leave room for the next
#define UNROLL _Pragma("unroll")
#define UNROLL_SOME _Pragma("unroll 4")
#define PARAMETER(Type) const __grid_constant__ Type                     // a kernel has just one

DEVICE char *shared_memory() {
  extern __shared__ __align__(128) char bytes[];
  // Through a shuffle, the address is kept. Otherwise it is worked out from a slow register at every use.
  return (char *)__cvta_shared_to_generic(__shfl_sync(0xffffffff, (unsigned)__cvta_generic_to_shared(bytes), 0));
}

DEVICE unsigned shared_address(const void *pointer) { return __cvta_generic_to_shared(pointer); }

// Tensor cores. Each lane names one 16-byte row of four 8-row matrices.

DEVICE void load_matrices(unsigned (&to)[4], const char *row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(shared_address(row))
               : "memory");
}

DEVICE void load_matrices_transposed(unsigned (&to)[4], const char *row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(shared_address(row))
               : "memory");
}

// Numbers.

// Keeps the compiler from putting the work off until the value is used.
DEVICE unsigned computed_here(unsigned value) {
  asm volatile("" : "+r"(value));
  return value;
}

// (bits & mask) ^ flip. With two constants, the compiler would take two instructions.
DEVICE unsigned mask_and_flip(unsigned bits, unsigned mask, unsigned flip) {
  asm("lop3.b32 %0, %0, %1, %2, 0x6a;" : "+r"(bits) : "r"(mask), "r"(flip));
  return bits;
}

DEVICE float widen_float16(unsigned short bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

DEVICE unsigned subtract_float16s(unsigned a, unsigned b) {
  asm("sub.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

DEVICE unsigned multiply_float16s(unsigned a, unsigned b) {
  asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

DEVICE float power_of_two(float exponent) {
  float value;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(value) : "f"(exponent));
  return value;
}

#if __CUDA_ARCH__ >= 800
#include "ampere.cuh"
#else  // What turing.cuh makes the same functions from.
DEVICE void load_chunk(unsigned (&to)[4], const char *from) {
  asm volatile("ld.global.cg.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "l"(from));
}

DEVICE void store_chunk(char *to, const unsigned (&from)[4]) {
  asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};"
               :
               : "r"(shared_address(to)), "r"(from[0]), "r"(from[1]), "r"(from[2]), "r"(from[3])
               : "memory");
}

DEVICE void mma_float16_8_terms(float (&c)[4], unsigned a0, unsigned a1, unsigned b) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a0), "r"(a1), "r"(b));
}

DEVICE void mma_int8_8_rows(int &c0, int &c1, unsigned a, unsigned b) {
  asm("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
      : "+r"(c0), "+r"(c1)
      : "r"(a), "r"(b));
}

DEVICE unsigned short narrow_float16(float value) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

#include "turing.cuh"
#endif

// Between blocks.

// Counts an arrival and returns how many came before. The last of `count` puts the counter back to zero.
// What the block wrote before is visible to later arrivals.
DEVICE unsigned arrive(unsigned *counter, unsigned count) {
  unsigned earlier;
  asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
               : "=r"(earlier)
               : "l"(counter), "r"(count - 1)
               : "memory");
  return earlier;
}

#if __CUDA_ARCH__ >= 900
// A block's inbox starts with a barrier that counts the bytes that the cluster sends to it.
DEVICE void open_inbox(char *inbox) {
  asm volatile("mbarrier.init.shared.b64 [%0], 1; fence.mbarrier_init.release.cluster;" ::"r"(shared_address(inbox))
               : "memory");
}

DEVICE void expect_in_inbox(char *inbox, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(shared_address(inbox)), "r"(bytes) : "memory");
}

DEVICE void await_inbox(char *inbox) {
  asm volatile(
      "{ .reg .pred full; again: mbarrier.try_wait.parity.acquire.cluster.shared.b64 full, [%0], 0;"
      "@!full bra again; }" ::"r"(shared_address(inbox))
      : "memory");
}

DEVICE unsigned address_in_block(const void *pointer, int rank) {
  unsigned address;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(address) : "r"(shared_address(pointer)), "r"(rank));
  return address;
}

// Writes to `to` in the inbox of block `rank`.
DEVICE void send(char *inbox, int rank, float *to, float4 value) {
  asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%1, %2, %3, %4}, [%5];"
               :
               : "r"(address_in_block(to, rank)), "f"(value.x), "f"(value.y), "f"(value.z), "f"(value.w),
                 "r"(address_in_block(inbox, rank))
               : "memory");
}

// Into the L2 cache. The address and the count are multiples of 16.
DEVICE void prefetch(const char *from, int bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes));
}

DEVICE void cluster_arrive() { asm volatile("barrier.cluster.arrive.relaxed;"); }
DEVICE void cluster_wait() { asm volatile("barrier.cluster.wait;" ::: "memory"); }
DEVICE void start_next_kernel() { asm volatile("griddepcontrol.launch_dependents;"); }
DEVICE void await_previous_kernel() { asm volatile("griddepcontrol.wait;" ::: "memory"); }
#else  // The launcher asks for neither clusters nor overlapping launches before Hopper.
DEVICE void open_inbox(char *) {}
DEVICE void expect_in_inbox(char *, int) {}
DEVICE void await_inbox(char *) {}
DEVICE void send(char *, int, float *, float4) {}
DEVICE void prefetch(const char *, int) {}
DEVICE void cluster_arrive() {}
DEVICE void cluster_wait() {}
DEVICE void start_next_kernel() {}
DEVICE void await_previous_kernel() {}
#endif
