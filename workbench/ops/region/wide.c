// Launches wide.cu, Hopper's product of many rows with quantised weights.
#include "region.h"

enum { WIDE_ARRANGE, WIDE_SUM, FIRST_PRODUCT };  // the entries; there is a product for each height of a tile
enum { LOWEST_TILE = 64, HIGHEST_TILE = 192, TILE_STRIDE = 32 };
enum { MOST_ROWS = 768 };  // with more, cuBLAS gains more than writing the weights out for it costs

typedef struct {
  int rows, splits;  // of a tile, and of its terms
  int blocks;
} Tiling;

Image *wide_image(const Run *run, const RegionProduct *p, int64_t rows) {
  if (rows > MOST_ROWS || p->columns % 2 || rows * p->columns > LARGEST_SMALL) return NULL;
  return first_image(run, FLOAT16);
}

// An estimate, fitted to an H200. A multiprocessor runs one block at a time.
static double microseconds(const RegionProduct *p, int rows, Tiling tiling, int multiprocessors) {
  int steps = blocks_for(blocks_for(p->depth, WIDE_TERMS), tiling.splits);
  double block = 3 + steps * (0.4 + 0.008 * tiling.rows);
  double sum = tiling.splits > 1 ? 2 + 2e-6 * tiling.splits * rows * p->columns : 0;
  return blocks_for(tiling.blocks, multiprocessors) * block + sum;
}

static Tiling fastest_tiling(const RegionProduct *p, int rows, int multiprocessors) {
  Tiling best = {0};
  for (int height = LOWEST_TILE; height <= HIGHEST_TILE; height += TILE_STRIDE) {
    int tiles = blocks_for(p->columns, WIDE_COLUMNS) * blocks_for(rows, height);
    for (int splits = 1; splits == 1 || (splits * tiles <= multiprocessors && splits * WIDE_TERMS < p->depth); splits++) {
      Tiling tiling = {height, splits, tiles * splits};
      if (!best.rows || microseconds(p, rows, tiling, multiprocessors) < microseconds(p, rows, best, multiprocessors))
        best = tiling;
    }
  }
  return best;
}

OrtStatus *multiply_wide(Run *run, Image *image, const RegionProduct *p, int rows, char *const *tensors) {
  Tiling tiling = fastest_tiling(p, rows, run->node->card.multiprocessors);
  WideArguments a = {.scales = tensors[p->stored[SCALES]],
                     .zero_points = p->zero_point_bytes ? tensors[p->stored[ZERO_POINTS]] : NULL,
                     .result = tensors[p->result], .given = tensors[p->left],
                     .rows = rows, .columns = p->columns, .depth = p->depth, .splits = tiling.splits};
  int depth = wide_depth(p->depth);
  TRY(take_scratch(run, (size_t)2 * rows * depth, (void **)&a.arranged));
  if (a.splits > 1) TRY(take_scratch(run, (size_t)a.splits * rows * p->columns * sizeof(float), (void **)&a.parts));

  int stages = wide_stages(tiling.rows, p->bits), pairs = a.parts ? rows * p->columns / 2 : 0;
  int bytes = PANEL_ALIGNMENT + stages * (wide_stage_bytes(tiling.rows, p->bits) + 2 * sizeof(uint64_t));
  int entry = FIRST_PRODUCT + (tiling.rows - LOWEST_TILE) / TILE_STRIDE;
  Launch arrange = {image, WIDE_ARRANGE, blocks_for(rows * depth / 32, REGION_THREADS), REGION_THREADS, .overlaps = true};
  Launch parts = {image, entry, tiling.blocks, WIDE_THREADS, bytes, .overlaps = true};
  Launch sum = {image, WIDE_SUM, blocks_for(pairs, REGION_THREADS), REGION_THREADS, .overlaps = true};
  uint64_t left[] = {depth, rows, 1}, weights[] = {p->depth * p->bits / 16, p->columns, 1};
  bool done = map_panels(run, &a.left, a.arranged, left, tiling.rows, PANEL_ROW_BYTES) &&
              map_panels(run, &a.weights, tensors[p->stored[WEIGHTS]], weights, WIDE_COLUMNS, WIDE_TERMS * p->bits / 8) &&
              launch(run, arrange, &a) && launch(run, parts, &a) && launch(run, sum, &a);
  return done ? NULL : failed(run);
}
