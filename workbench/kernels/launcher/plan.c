// Divides a call among a card's multiprocessors, and lays out each block's shared memory.
#include "launcher.h"

enum {
  MAX_SPLITS = 1 << 16,
  MAX_RECORD_BYTES = 64 << 20,  // a larger split count is lowered to fit
  MAX_CLUSTER = 8,
  LAST_BLOCK_BYTES = 40 << 10,  // of records that one block merges sooner than a second kernel would
};

static int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }
static int64_t larger(int64_t a, int64_t b) { return a > b ? a : b; }
static int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

static int record_bytes(const Image *image) { return (image->value_size + RECORD_PADDING) * sizeof(float); }

// The smallest image that holds the heads, with teams of one warp or of several.
static const Image *find_image(const Call *call, const Card *card, bool lone_warps) {
  for (const Image *image = IMAGES; image < IMAGES + IMAGE_COUNT; image++) {
    bool runs = image->architecture / 10 == card->architecture / 10 && image->architecture <= card->architecture;
    bool holds = image->key_size >= call->arguments.key_size && image->value_size >= call->arguments.value_size;
    // Lone warps wait for memory, not for arithmetic, so their only float32 form is the precise one.
    bool rounds_as_asked = call->type != FLOAT || lone_warps || image->precise == call->precise;
    if (runs && holds && rounds_as_asked && image->type == call->type && (image->team_warps == 1) == lone_warps)
      return image;
  }
  return NULL;
}

// Shared memory holds the terms' row table, Q, the cluster's inbox, then each team's stages.
static void lay_out(Plan *plan, int teams, int stages, int cluster) {
  Arguments *a = &plan->arguments;
  const Image *image = plan->image;
  int block_rows = image->team_warps * WARP_ROWS, element = type_bytes(image->type);
  int key_pitch = image->key_size * element + ROW_PADDING, value_pitch = image->value_size * element + ROW_PADDING;

  a->stage_bytes = image->tile_keys * (key_pitch + value_pitch);
  for (Term *term = a->terms; term < a->terms + a->term_count; term++) {
    bool rows_differ = term->query_stride || (term->head_stride && a->group > 1);
    term->staged_rows = term->kind == TERM_LIMIT ? 0 : rows_differ ? block_rows : 1;
    term->chunks = image->tile_keys * term->key_stride / CHUNK + 1;
    term->offset = a->stage_bytes;
    a->stage_bytes += term->staged_rows * term->chunks * CHUNK;
  }
  if (image->team_warps == 1)  // a lone warp's stages end up holding its records
    a->stage_bytes = larger(a->stage_bytes, divide_up(WARP_ROWS * record_bytes(image), stages * CHUNK) * CHUNK);
  a->stage_bytes = divide_up(a->stage_bytes, 128) * 128;

  int inbox_records = cluster > 1 ? divide_up(smaller(a->rows, block_rows), cluster) * cluster : 0;
  a->stages = stages;
  a->cluster = cluster;
  a->row_tiles = divide_up(a->rows, block_rows);
  a->q_offset = MAX_TERMS * block_rows * sizeof(long long);
  a->inbox_offset = a->q_offset + block_rows * key_pitch;
  a->stages_offset = divide_up(a->inbox_offset + inbox_records * record_bytes(image), 128) * 128;
  plan->threads = teams * image->team_warps * 32;
  plan->shared_bytes = a->stages_offset + teams * stages * a->stage_bytes;
}

// Gives each piece of output more lanes, until a lane has one batch of loads or the last block has no more.
static void plan_merge(Plan *plan) {
  Arguments *a = &plan->arguments;
  int row_pieces = plan->image->value_size / 4;
  int block_pieces = divide_up(smaller(a->rows, WARP_ROWS), a->cluster) * row_pieces;
  int lanes_log2 = 0;
  while (lanes_log2 < 4 && MERGE_BATCH << lanes_log2 < a->parts &&
         (!plan->last_block_merges || block_pieces << lanes_log2 < plan->threads))
    lanes_log2++;
  a->merge_lanes_log2 = lanes_log2;
  plan->merge_blocks = a->parts > 1 ? divide_up((int64_t)a->output_rows * row_pieces << lanes_log2, MERGE_THREADS) : 0;
}

static void split(Plan *plan, int64_t row_blocks, int parts) {
  Arguments *a = &plan->arguments;
  a->parts = parts;
  a->splits = parts * a->cluster;
  plan->blocks = row_blocks * a->splits;
  plan->record_bytes = parts > 1 ? (size_t)a->output_rows * parts * record_bytes(plan->image) : 0;
  int64_t merged_bytes = divide_up(smaller(a->rows, WARP_ROWS), a->cluster) * parts * record_bytes(plan->image);
  plan->last_block_merges = parts > 1 && plan->image->team_warps == 1 && merged_bytes <= LAST_BLOCK_BYTES &&
                            row_blocks * a->cluster <= ARRIVAL_COUNTERS;
  plan_merge(plan);
}

static int64_t count_splits(const Call *call, const Card *card, const Plan *plan, int64_t row_blocks) {
  const Image *image = plan->image;
  int teams = plan->threads / 32 / image->team_warps;
  int64_t tiles = divide_up(call->arguments.keys, teams * image->tile_keys);
  int64_t splits = call->splits;
  if (!splits) {
    splits = card->multiprocessors * (image->team_warps == 1 ? 1 : 2) / row_blocks;
    splits = smaller(splits, tiles / (image->team_warps == 1 ? 2 : 4));
  }
  splits = smaller(splits, MAX_RECORD_BYTES / ((int64_t)call->arguments.output_rows * record_bytes(image)));
  return larger(1, smaller(splits, smaller(tiles, MAX_SPLITS)));
}

// The deepest pipeline that fits the card, if any does.
static bool plan_image(const Call *call, const Card *card, const Image *image, Plan *plan) {
  bool lone_warps = image->team_warps == 1;
  *plan = (Plan){.arguments = call->arguments, .image = image};
  int teams = lone_warps ? 4 : 1, stages = lone_warps ? 3 : 2;
  int largest_cluster = lone_warps && card->architecture >= 90 ? MAX_CLUSTER : 1;
  for (lay_out(plan, teams, stages, largest_cluster); plan->shared_bytes > card->shared_bytes;
       lay_out(plan, teams, stages, largest_cluster)) {
    if (stages > 2) stages--;
    else if (teams > 1) teams--;
    else return false;
  }
  int64_t row_blocks = call->batch * call->arguments.kv_heads * plan->arguments.row_tiles;
  int splits = count_splits(call, card, plan, row_blocks);
  int cluster = splits <= largest_cluster && (splits & (splits - 1)) == 0 ? splits : 1;
  lay_out(plan, teams, stages, cluster);
  split(plan, row_blocks, splits / cluster);
  return true;
}

bool plan_call(const Call *call, const Card *card, Plan *plan, Error *error) {
  const Arguments *a = &call->arguments;
  const Image *wide = a->rows > WARP_ROWS ? find_image(call, card, false) : NULL;
  if (wide && plan_image(call, card, wide, plan)) return true;
  const Image *narrow = find_image(call, card, true);
  if (!narrow)
    return fail(error, "this library has no %s kernel for head sizes %d and %d on sm_%d. Build one with `workbench kernels`.",
                call->type == FLOAT ? "float32" : call->type == FLOAT16 ? "float16" : "bfloat16", a->key_size,
                a->value_size, card->architecture);
  return plan_image(call, card, narrow, plan) ||
         fail(error, "the card's %d bytes of shared memory are too few for this call.", card->shared_bytes);
}
