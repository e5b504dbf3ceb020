// Launches wide.cu, Hopper's product of many rows with quantised weights.
#include "region.h"

enum { WIDE_ARRANGE, WIDE_SUM, FIRST_PRODUCT };  // the entries; there is a product for each height of a tile
enum { LOWEST_TILE = 64, HIGHEST_TILE = 192, TILE_STRIDE = 32 };

// The estimates are fitted to an H200. A multiprocessor runs one block at a time.
static WideTiling tiling_of(const RegionProduct *p, int rows, int height, int splits, int multiprocessors) {
  int blocks = blocks_for(p->columns, WIDE_COLUMNS) * blocks_for(rows, height) * splits;
  int steps = blocks_for(blocks_for(p->depth, WIDE_TERMS), splits);
  double block = 0.019 * height + steps * (0.85 + 0.0058 * height), arranging = 1e-6 * rows * p->depth;
  double adding = splits > 1 ? 1 + 1.3e-6 * splits * rows * p->columns : 0;
  return (WideTiling){height, splits, blocks, 6 + arranging + blocks_for(blocks, multiprocessors) * block + adding};
}

// Of writing the weights out, and of cuBLAS.
static double microseconds_as_floats(const RegionProduct *p, int rows, int multiprocessors) {
  double steps = (double)blocks_for(p->columns, WIDE_COLUMNS) * blocks_for(p->depth, WIDE_TERMS) / multiprocessors;
  return 9 + steps * (3.6 + 0.0104 * rows);
}

WideTiling wide_tiling(const Run *run, const RegionProduct *p, int64_t rows) {
  int room = run->node->card.multiprocessors, longest = p->columns > p->depth ? p->columns : wide_depth(p->depth);
  if (!first_image(run, FLOAT16) || p->columns % 2 || rows * longest > LARGEST_SMALL) return (WideTiling){0};
  WideTiling best = {.microseconds = microseconds_as_floats(p, rows, room)};
  for (int height = LOWEST_TILE; height <= HIGHEST_TILE; height += TILE_STRIDE)
    for (int splits = 1; splits == 1 || 2 * splits * WIDE_TERMS <= p->depth; splits++) {
      WideTiling tiling = tiling_of(p, rows, height, splits, room);
      if (splits > 1 && tiling.blocks > room) break;
      if (tiling.microseconds < best.microseconds) best = tiling;
    }
  return best;
}

OrtStatus *multiply_wide(Run *run, const RegionProduct *p, WideTiling tiling, const RegionArguments *region) {
  char *const *tensors = region->tensors;
  int rows = region->rows, depth = wide_depth(p->depth);
  WideArguments a = {.scales = tensors[p->stored[SCALES]],
                     .zero_points = p->zero_point_bytes ? tensors[p->stored[ZERO_POINTS]] : NULL,
                     .result = tensors[p->result], .given = tensors[p->left],
                     .rows = rows, .columns = p->columns, .depth = p->depth, .splits = tiling.splits,
                     .constant_weights = region->constant_weights};
  TRY(take_scratch(run, (size_t)2 * rows * depth, (void **)&a.arranged));
  if (a.splits > 1) TRY(take_scratch(run, (size_t)a.splits * rows * p->columns * sizeof(float), (void **)&a.parts));

  Image *image = first_image(run, FLOAT16);
  int stage_bytes = wide_stage_bytes(tiling.height, p->bits) + 2 * sizeof(uint64_t);  // with its two signals
  int bytes = PANEL_ALIGNMENT + wide_stages(tiling.height, p->bits) * stage_bytes;
  int entry = FIRST_PRODUCT + (tiling.height - LOWEST_TILE) / TILE_STRIDE, pairs = a.parts ? rows * p->columns / 2 : 0;
  Launch order = {image, WIDE_ARRANGE, blocks_for(rows * depth, 32 * REGION_THREADS), REGION_THREADS, .overlaps = true};
  Launch parts = {image, entry, tiling.blocks, WIDE_THREADS, bytes, .overlaps = true};
  Launch sum = {image, WIDE_SUM, blocks_for(pairs, REGION_THREADS), REGION_THREADS, .overlaps = true};
  uint64_t left[] = {depth, rows, 1}, weights[] = {p->depth * p->bits / 16, p->columns, 1};
  int column_bytes = WIDE_TERMS * p->bits / 8;
  bool done = map_panels(run, &a.left, a.arranged, left, tiling.height, PANEL_ROW_BYTES) &&
              map_panels(run, &a.weights, tensors[p->stored[WEIGHTS]], weights, WIDE_COLUMNS, column_bytes) &&
              launch(run, order, &a) && launch(run, parts, &a) && launch(run, sum, &a);
  return done ? NULL : failed(run);
}
