// What the generated C says about one region.
#pragma once
#include "launcher.h"
#include "arguments.h"

typedef long long Index;
enum { LARGEST_SMALL = 1 << 30, REGION_OUTPUTS = 10 };

typedef struct {
  RegionArguments arguments;
  int64_t shapes[REGION_OUTPUTS][MAX_RANK];
  int64_t blocks_before, blocks_after, rows;
  bool is_large;  // 32 bits are too few for its indices
} RegionPlan;

typedef struct {
  int rank;
  int target;  // the input that a scatter writes into, or -1
  struct {
    int input;        // whose axis has the same size, or -1
    long long which;  // that axis, or else the size, or -1
  } axes[MAX_RANK];
} RegionOutput;

enum { WEIGHTS, SCALES, ZERO_POINTS };

typedef struct {
  int columns;  // 0 where the region has no product
  int depth, bits, block_size;
  int zero_point_bytes;  // of one column
  int type;
  int left, result;  // slots
  int stored[3];     // those of the weights, their scales and their zero points, or -1
} RegionProduct;

typedef struct {
  bool (*plan)(const Tensor *inputs, RegionPlan *plan);  // false where the shapes do not fit
  int ranks[MAX_INPUTS];
  RegionOutput outputs[REGION_OUTPUTS];
  RegionProduct product;
} Region;

// blas.c: result [rows, columns] = left [rows, depth] times the transpose of weights [columns, depth].
bool multiply_with_blas(Run *run, const RegionProduct *product, int64_t rows, const void *left, const void *weights,
                        void *result);

// wide.c: the same with quantised weights, on Hopper.
typedef struct {
  int height, splits;  // the rows of a tile, and the blocks that share its terms
  int blocks;          // 0 for a product that it does not take, or that cuBLAS would end sooner
  double microseconds;
} WideTiling;

WideTiling wide_tiling(const Run *run, const RegionProduct *product, int64_t rows);
OrtStatus *multiply_wide(Run *run, const RegionProduct *product, WideTiling tiling, const RegionArguments *region);
