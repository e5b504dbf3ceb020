// What the launcher (C) hands to a region's kernels (CUDA C++), and the arithmetic and layout that both rely on.
#pragma once
#ifdef __cplusplus
#include "ptx.cuh"
#define BOTH DEVICE
#define CONSTANT constexpr DEVICE
#else
#define BOTH static inline
#define CONSTANT static inline
#endif

enum { REGION_THREADS = 256, REGION_WARPS = 8, REGION_TENSORS = 32, REGION_SIZES = 16 };
enum { REDUCTION_BYTES = 128 };  // at the start of shared memory

typedef struct {
  char *tensors[REGION_TENSORS];  // the inputs, the outputs, and then a product's left operand and its result
  long long sizes[REGION_SIZES];

  // For the product of a few rows.
  int rows, block_rows;  // in all, and for one block
  int inner_blocks;      // of the work before it, where each block does that for itself
  int constant_weights;  // so they may be read while the kernel before this one still runs
} RegionArguments;

BOTH long long floor_quotient(long long a, long long b) { return b == 0 ? 0 : a / b - (a % b != 0 && (a < 0) != (b < 0)); }
BOTH long long floor_modulo(long long a, long long b) { return b == 0 || b == -1 ? 0 : a - b * floor_quotient(a, b); }
#define blocks_for(rows, each) (((rows) + (each) - 1) / (each))

// Shared memory of the product: each warp's ring of weights on their way, then the scales, then the rows of the
// left operand. In one step, a warp takes 64 bytes of each of its tile's 16 columns.
enum { TILE_COLUMNS = 16, STEP_BYTES = 64, STAGE_BYTES = TILE_COLUMNS * STEP_BYTES, FEW_ROWS = 4 };

typedef struct {
  int steps, stages;  // of one warp, and in its ring
  int scale_pitch;    // in words; 4 mod 8 spreads the banks
  int scales_offset, left_offset;
  int row_bytes;  // with padding, so that the lanes of two rows read different banks
  int most_rows;
} ProductLayout;

CONSTANT ProductLayout product_layout(int depth, int bits, int block_size, int tile_warps, int most_stages) {
  int steps = blocks_for(depth * bits / 8, STEP_BYTES * tile_warps), stages = steps < most_stages ? steps : most_stages;
  int pitch = (depth / block_size + 3) / 8 * 8 + 4, scales = REDUCTION_BYTES + REGION_WARPS * stages * STAGE_BYTES;
  int left = scales + (bits < 16 ? REGION_WARPS / tile_warps * TILE_COLUMNS * pitch * 4 : 0);
  ProductLayout layout = {steps, stages, pitch, scales, left, 2 * depth + (bits < 16 ? 16 : 64), depth > 4096 ? 8 : 16};
  return layout;
}
