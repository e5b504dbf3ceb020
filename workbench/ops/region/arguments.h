// What the launcher (C) hands to a region's kernels (CUDA C++), and the arithmetic and layout that both rely on.
#pragma once
#include "tensor_map.h"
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
  // For the product of a few rows.
  int rows, block_rows;  // in all, and for one block
  int inner_blocks;      // of the work before it, where each block does that for itself
  int constant_weights;  // so they may be read while the kernel before this one still runs

  char *tensors[REGION_TENSORS];  // the inputs, the outputs, and then a product's left operand and its result
  long long sizes[REGION_SIZES];
} RegionArguments;

BOTH long long floor_quotient(long long a, long long b) { return b == 0 ? 0 : a / b - (a % b != 0 && (a < 0) != (b < 0)); }
BOTH long long floor_modulo(long long a, long long b) { return b == 0 || b == -1 ? 0 : a - b * floor_quotient(a, b); }
#define blocks_for(rows, each) (((rows) + (each) - 1) / (each))

// Shared memory of the product: each warp's ring of weights on their way, then the scales and the zero points, then
// the rows of the left operand. In one step, a warp takes 64 bytes of each of a tile's 16 columns.
enum { TILE_COLUMNS = 16, STEP_BYTES = 64, STAGE_BYTES = TILE_COLUMNS * STEP_BYTES, FEW_ROWS = 4 };

typedef struct {
  int tile_warps, warp_tiles;  // so many warps share the terms of so many tiles
  int most_stages;
  int holds;    // its quantised weights, unpacked in the order of dense ones
  int is_late;  // it lets the next kernel start only once the one before it has ended
} ProductShares;

typedef struct {
  int tiles;          // of a block
  int steps, stages;  // of one warp, and in its ring
  int scales_offset, zero_points_offset, left_offset;
  int row_bytes;  // with padding, so that the lanes of two rows read different banks
  int most_rows;
} ProductLayout;

// Between the scales of two columns, or their zero points, and what 8 columns take. Padding spreads the banks.
CONSTANT int table_pitch(int bytes) { return bytes && bytes % 32 == 0 ? bytes + 16 : bytes; }
CONSTANT int half_table_bytes(int column_bytes) { return blocks_for(8 * table_pitch(column_bytes), 16) * 16; }

CONSTANT ProductLayout product_layout(int depth, int bits, int block_size, int zero_point_bytes, ProductShares shares) {
  int tiles = REGION_WARPS / shares.tile_warps * shares.warp_tiles;
  int steps = blocks_for(depth * bits / 8, STEP_BYTES * shares.tile_warps);
  int stages = steps < shares.most_stages ? steps : shares.most_stages;
  int scales = REDUCTION_BYTES + REGION_WARPS * shares.warp_tiles * stages * STAGE_BYTES;
  int zero_points = scales + (bits < 16 ? 2 * tiles * half_table_bytes(2 * depth / block_size) : 0);
  int left = blocks_for(zero_points + 2 * tiles * half_table_bytes(zero_point_bytes), 128) * 128;
  int row_bytes = 2 * depth + (bits < 16 && !shares.holds ? 16 : 64);
  ProductLayout layout = {tiles, steps, stages, scales, zero_points, left, row_bytes, depth > 4096 ? 8 : 16};
  return layout;
}

// Hopper's product of many rows with quantised weights. A stage holds 128 terms of a block's rows and columns.
enum { WIDE_THREADS = 512, WIDE_COLUMNS = 256, WIDE_TERMS = 128, PANEL_ALIGNMENT = 1024 };

typedef struct {
  TensorMap left, weights;
  const char *scales, *zero_points;
  char *result;
  float *parts;  // [split, row, column], where several blocks share the terms
  int rows, columns, depth, splits;
  const char *given;  // the rows
  char *arranged;     // the same in another order, to which `left` leads
  int constant_weights;
} WideArguments;

CONSTANT int wide_depth(int depth) { return blocks_for(depth, WIDE_TERMS) * WIDE_TERMS; }
CONSTANT int wide_stage_bytes(int rows, int bits) { return WIDE_TERMS * (2 * rows + WIDE_COLUMNS * bits / 8); }
CONSTANT int wide_stages(int rows, int bits) {
  int fit = (224 << 10) / wide_stage_bytes(rows, bits);
  return fit < 4 ? fit : 4;
}
