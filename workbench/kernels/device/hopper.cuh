// The instructions that only Hopper has: the tensor copy engine, its barriers, and products by groups of four warps.
// Both work on panels: rows of 128 bytes, whose 16-byte chunks are permuted by the row's number. A panel starts at
// a multiple of 1,024 bytes.
#pragma once
#include "ptx.cuh"

// A barrier in shared memory. A phase ends when all have arrived and all the expected bytes have come.
struct Signal {
  unsigned long long state;

  DEVICE void open(int arrivals) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1; fence.mbarrier_init.release.cluster;"
                 :
                 : "r"(shared_address(this)), "r"(arrivals)
                 : "memory");
  }

  DEVICE void arrive() { asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(shared_address(this)) : "memory"); }

  DEVICE void arrive_expecting(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(shared_address(this)), "r"(bytes)
                 : "memory");
  }

  // Waits for the end of the latest even or odd phase. At first, an odd one counts as ended.
  DEVICE void await(unsigned parity) {
    asm volatile("{ .reg .pred ended; again: mbarrier.try_wait.parity.shared.b64 ended, [%0], %1; @!ended bra again; }"
                 :
                 : "r"(shared_address(this)), "r"(parity)
                 : "memory");
  }
};

// Copies one panel of a tensor of rank 3. What lies outside the tensor becomes zero.
DEVICE void copy_panel(char *to, const void *map, int column, int row, int matrix, Signal &signal) {
  asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
               " [%0], [%1, {%2, %3, %4}], [%5];"
               :
               : "r"(shared_address(to)), "l"(map), "r"(column), "r"(row), "r"(matrix), "r"(shared_address(&signal))
               : "memory");
}

DEVICE void prefetch_map(const void *map) { asm volatile("prefetch.tensormap [%0];" ::"l"(map)); }

template <int COUNT>
DEVICE void lower_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT));
}

template <int COUNT>
DEVICE void raise_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT));
}

// A numbered barrier between two groups: one waits at it, and the other only arrives.
DEVICE void await_turn(int number) { asm volatile("bar.sync %0, 256;" ::"r"(number) : "memory"); }
DEVICE void give_turn(int number) { asm volatile("bar.arrive %0, 256;" ::"r"(number) : "memory"); }

// An operand in shared memory, as the tensor cores name it.
struct Panels {
  unsigned low;

  DEVICE Panels(const char *first, int panel_bytes) : low(shared_address(first) % (1 << 18) / 16 | panel_bytes << 12) {}
  DEVICE unsigned long long at(int bytes) const { return 0x4000004000000000ull | (low + bytes / 16); }
};

DEVICE void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int PENDING>
DEVICE void await_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// Keeps the compiler from moving a use of the sums across this point: it does not know that products run on.
template <int PIECES>
DEVICE void pin(float (&sums)[PIECES][4]) {
  UNROLL for (int i = 0; i < 4 * PIECES; i++) asm volatile("" : "+f"(sums[i / 4][i % 4])::"memory");
}

#if ELEMENT == 10
#define TYPES ".f32.f16.f16 "
#else
#define TYPES ".f32.bf16.bf16 "
#endif
#define PRODUCT(width, flag) \
  "{ .reg .pred adds; setp.ne.b32 adds, " flag ", 0; wgmma.mma_async.sync.aligned.m64n" #width "k16" TYPES
#define SUMS_8(p) "+f"(c[p][0]), "+f"(c[p][1]), "+f"(c[p][2]), "+f"(c[p][3])
#define SUMS_32(p) SUMS_8(p), SUMS_8(p + 1), SUMS_8(p + 2), SUMS_8(p + 3)
#define SUMS_64(p) SUMS_32(p), SUMS_32(p + 4)
#define FIRST_32                                                           \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, " \
  "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define FIRST_48 FIRST_32 ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47"
#define FIRST_64 FIRST_48 ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define FIRST_80 FIRST_64 ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79"
#define FIRST_96 FIRST_80 ", %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"

// c = A Bᵀ, or c += A Bᵀ, for 16 columns of A [64 rows] and of B [WIDTH rows].
template <int WIDTH>
DEVICE void multiply_rows(float (*c)[4], unsigned long long a, unsigned long long b, int adds) {
  if constexpr (WIDTH == 64)
    asm volatile(PRODUCT(64, "%34") "{" FIRST_32 "}, %32, %33, adds, 1, 1, 0, 0; }"
                 : SUMS_64(0)
                 : "l"(a), "l"(b), "r"(adds));
  else
    asm volatile(PRODUCT(128, "%66") "{" FIRST_64 "}, %64, %65, adds, 1, 1, 0, 0; }"
                 : SUMS_64(0), SUMS_64(8)
                 : "l"(a), "l"(b), "r"(adds));
}

// c = A B, or c += A B, for 16 columns of A, in registers, and 16 rows of B [WIDTH columns].
// If TURNED, B is stored as in multiply_rows().
template <int WIDTH, bool TURNED = false>
DEVICE void multiply(float (*c)[4], const unsigned (&a)[4], unsigned long long b, int adds) {
#define MULTIPLY(width, sums, left, right, flag, turned, ...)                                          \
  if constexpr (WIDTH == width)                                                                        \
  asm volatile(PRODUCT(width, flag) "{" sums "}, {" left "}, " right ", adds, 1, 1, " turned "; }"     \
               : __VA_ARGS__                                                                           \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(adds), "n"(int(!TURNED)))
  static_assert(WIDTH >= 64 && WIDTH <= 192 && WIDTH % 32 == 0);
  MULTIPLY(64, FIRST_32, "%32, %33, %34, %35", "%36", "%37", "%38", SUMS_64(0));
  MULTIPLY(96, FIRST_48, "%48, %49, %50, %51", "%52", "%53", "%54", SUMS_64(0), SUMS_32(8));
  MULTIPLY(128, FIRST_64, "%64, %65, %66, %67", "%68", "%69", "%70", SUMS_64(0), SUMS_64(8));
  MULTIPLY(160, FIRST_80, "%80, %81, %82, %83", "%84", "%85", "%86", SUMS_64(0), SUMS_64(8), SUMS_32(16));
  MULTIPLY(192, FIRST_96, "%96, %97, %98, %99", "%100", "%101", "%102", SUMS_64(0), SUMS_64(8), SUMS_64(16));
}
