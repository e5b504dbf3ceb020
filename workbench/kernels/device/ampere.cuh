// The instructions that came with Ampere. ptx.cuh includes this file, or turing.cuh in its place.
#pragma once

// Copies from global to shared memory, without passing through registers.

// Unless `wanted`, it reads nothing and writes zeros.
DEVICE void copy_chunk(char *to, const char *from, bool wanted) {
  asm volatile("{ .reg .pred skip; setp.eq.u32 skip, %2, 0; cp.async.cg.shared.global [%0], [%1], 16, skip; }"
               :
               : "r"(shared_address(to)), "l"(from), "r"((unsigned)wanted));
}

// The same for weights, which are read once and in order. It may overwrite what the thread has just read.
DEVICE void stream_chunk(char *to, const char *from, bool wanted) {
  asm volatile("{ .reg .pred skip; setp.eq.u32 skip, %2, 0; cp.async.cg.shared.global.L2::256B [%0], [%1], 16, skip; }"
               :
               : "r"(shared_address(to)), "l"(from), "r"((unsigned)wanted)
               : "memory");
}

// Reads `bytes` bytes, from 0 to 16, and writes zeros after them.
DEVICE void copy_start_of_chunk(char *to, const char *from, int bytes) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from), "r"(bytes));
}

DEVICE void commit_copies() { asm volatile("cp.async.commit_group;"); }

template <int PENDING>
DEVICE void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

// Tensor cores.

#define DEFINE_MMA(name, shape, type)                                                 \
  DEVICE void name(float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) { \
    asm("mma.sync.aligned." shape ".row.col.f32." type "." type                       \
        ".f32 "                                                                       \
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"             \
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                              \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));              \
  }
DEFINE_MMA(mma_float16, "m16n8k16", "f16")
DEFINE_MMA(mma_bfloat16, "m16n8k16", "bf16")
DEFINE_MMA(mma_tf32, "m16n8k8", "tf32")

DEVICE void mma_int8(int (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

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

constexpr bool HAS_TF32 = true;

DEVICE unsigned round_to_tf32(float value) {
  unsigned bits;
#if __CUDA_ARCH__ >= 900
  asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
#else
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
#endif
  return bits;
}

// Unlike fmaxf, it keeps a NaN.
DEVICE float maximum(float a, float b) {
  float value;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(value) : "f"(a), "f"(b));
  return value;
}

DEVICE int warp_maximum(int value) { return __reduce_max_sync(0xffffffff, value); }
DEVICE int warp_total(int value) { return __reduce_add_sync(0xffffffff, value); }
