// Launches wide.cu, Hopper's product of many rows with quantised weights.
#include "region.h"

enum { WIDE_64, WIDE_128, WIDE_SUM };
enum {
  MOST_ROWS = 512,   // with more, cuBLAS gains more than writing the weights out for it costs
  FEWEST_STEPS = 4,  // of a split
};

Image *wide_image(const Run *run, const RegionProduct *p, int64_t rows) {
  if (rows > MOST_ROWS || p->columns % 2 || rows * p->columns > LARGEST_SMALL) return NULL;
  Image *const *image = run->node->op->images;
  while (*image && !((*image)->type == FLOAT16 && runs_on(*image, &run->node->card))) image++;
  return *image;
}

OrtStatus *multiply_wide(Run *run, Image *image, const RegionProduct *p, int rows, char *const *tensors) {
  WideArguments a = {.weights = tensors[p->stored[WEIGHTS]], .scales = tensors[p->stored[SCALES]],
                     .zero_points = p->zero_point_bytes ? tensors[p->stored[ZERO_POINTS]] : NULL,
                     .result = tensors[p->result], .rows = rows, .columns = p->columns, .depth = p->depth};
  int steps = blocks_for(p->depth, WIDE_TERMS), tiles = blocks_for(p->columns, WIDE_COLUMNS);
  int room = run->node->card.multiprocessors;
  // In a small layer, unpacking the weights twice takes less time than adding twice as many splits.
  int block_rows = rows <= 64 || (rows <= 128 && tiles * steps <= 2 * FEWEST_STEPS * room) ? 64 : 128;
  tiles *= blocks_for(rows, block_rows);
  a.splits = room / tiles < steps / FEWEST_STEPS ? room / tiles : steps / FEWEST_STEPS;
  if (a.splits > 1) TRY(take_scratch(run, (size_t)a.splits * rows * p->columns * sizeof(float), (void **)&a.parts));
  else a.splits = 1;

  int stages = wide_stages(p->bits), pairs = a.parts ? rows * p->columns / 2 : 0;
  int bytes = PANEL_ALIGNMENT + stages * (wide_stage_bytes(block_rows, p->bits) + sizeof(uint64_t));
  Launch parts = {image, block_rows > 64 ? WIDE_128 : WIDE_64, tiles * a.splits, WIDE_THREADS, bytes, .overlaps = true};
  Launch sum = {image, WIDE_SUM, blocks_for(pairs, REGION_THREADS), REGION_THREADS, .overlaps = true};
  bool done = map_panels(run, &a.left, tensors[p->left], (uint64_t[]){p->depth, rows, 1}, block_rows) &&
              launch(run, parts, &a) && launch(run, sum, &a);
  return done ? NULL : failed(run);
}
