// Every instruction that C++ cannot spell. The other files are plain CUDA C++ and need no CUDA header.
#pragma once

#define DEVICE __device__ __forceinline__
#define KERNEL(threads) extern "C" __global__ __launch_bounds__(threads)

DEVICE char *shared_memory() {
  extern __shared__ __align__(128) char bytes[];
  return bytes;
}

DEVICE unsigned shared_address(const void *pointer) { return __cvta_generic_to_shared(pointer); }

// Copies from global to shared memory, without passing through registers.

DEVICE void copy_chunk(char *to, const char *from) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16;" ::"r"(shared_address(to)), "l"(from));
}

// Reads `bytes` bytes, and fills the rest of the chunk with zeros.
DEVICE void copy_chunk(char *to, const char *from, int bytes) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from), "r"(bytes));
}

DEVICE void commit_copies() { asm volatile("cp.async.commit_group;"); }

template <int PENDING>
DEVICE void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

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

#define DEFINE_MMA(name, shape, type)                                                  \
  DEVICE void name(float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {  \
    asm("mma.sync.aligned." shape ".row.col.f32." type "." type ".f32 "                \
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"              \
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                               \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));               \
  }
DEFINE_MMA(mma_float16, "m16n8k16", "f16")
DEFINE_MMA(mma_bfloat16, "m16n8k16", "bf16")
DEFINE_MMA(mma_tf32, "m16n8k8", "tf32")

// Numbers.

DEVICE unsigned pack_float16(float low, float high) {
  unsigned pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

DEVICE unsigned pack_bfloat16(float low, float high) {
  unsigned pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

DEVICE float widen_float16(unsigned short bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

DEVICE unsigned round_to_tf32(float value) {
  unsigned bits;
#if __CUDA_ARCH__ >= 900
  asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
#else
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
#endif
  return bits;
}

DEVICE float power_of_two(float exponent) {
  float value;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(value) : "f"(exponent));
  return value;
}

// Unlike fmaxf, it keeps a NaN.
DEVICE float maximum(float a, float b) {
  float value;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(value) : "f"(a), "f"(b));
  return value;
}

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
DEVICE void cluster_announce() { asm volatile("barrier.cluster.arrive.relaxed;"); }
DEVICE void cluster_publish() { asm volatile("barrier.cluster.arrive.release;" ::: "memory"); }
DEVICE void cluster_wait() { asm volatile("barrier.cluster.wait.acquire;" ::: "memory"); }

// The same place in the shared memory of another block of the cluster.
DEVICE float *in_block(float *pointer, int rank) {
  float *mapped;
  asm("mapa.u64 %0, %1, %2;" : "=l"(mapped) : "l"(pointer), "r"(rank));
  return mapped;
}

DEVICE void start_next_kernel() { asm volatile("griddepcontrol.launch_dependents;"); }
DEVICE void await_previous_kernel() { asm volatile("griddepcontrol.wait;" ::: "memory"); }
#else  // The launcher asks for neither clusters nor overlapping launches before Hopper.
DEVICE void cluster_announce() {}
DEVICE void cluster_publish() {}
DEVICE void cluster_wait() {}
DEVICE float *in_block(float *pointer, int) { return pointer; }
DEVICE void start_next_kernel() {}
DEVICE void await_previous_kernel() {}
#endif
