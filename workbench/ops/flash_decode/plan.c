// Divides a call among a card's multiprocessors, and lays out each block's shared memory.
#include "attention.h"

enum {
  MAX_SPLITS = 1 << 16,
  MAX_RECORD_BYTES = 64 << 20,  // a larger split count is lowered to fit
  MAX_CLUSTER = 8,
};

// Times, as the bytes that one multiprocessor of an H200 reads meanwhile: about 64 KiB in a microsecond.
enum {
  BLOCK_START_COST = 32 << 10,
  CLUSTER_MERGE_COST = 24 << 10,
  GLOBAL_MERGE_COST = 112 << 10,
  COST_PER_MERGED_SPLIT = 1 << 10,
};

static int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }
static int64_t larger(int64_t a, int64_t b) { return a > b ? a : b; }
static int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }
static int round_up(int bytes, int unit) { return divide_up(bytes, unit) * unit; }

static bool has_lone_warps(const Tiling *tiling) { return tiling->team_warps == 1; }
static int block_rows(const Tiling *tiling) { return ROWS_OF_BLOCK(tiling->team_warps, tiling->key_codes); }
static int record_bytes(const Tiling *tiling) { return (tiling->value_size + RECORD_PADDING) * sizeof(float); }

// What K and V take of a stage.
static int key_value_bytes(const Plan *plan) {
  const Tiling *tiling = plan->tiling;
  int keys = tiling->tile_keys, element = type_bytes(plan->image->type);
  if (tiling->key_codes)
    return QUANTIZED_TILE_BYTES(keys, tiling->key_size) + QUANTIZED_TILE_BYTES(keys, tiling->value_size);
  return keys * (ROW_PITCH(tiling->key_size * element) + ROW_PITCH(tiling->value_size * element));
}

// The smallest image that holds the heads, with teams of one warp or of several.
static Image *find_image(const Call *call, const Node *node, bool lone_warps) {
  for (Image *const *image = node->op->images; *image; image++) {
    if (is_prompt_image(*image)) continue;
    const Tiling *tiling = (*image)->settings;
    bool runs = runs_on(*image, &node->card) && (*image)->type == call->type;
    bool holds = tiling->key_size >= call->arguments.key_size && tiling->value_size >= call->arguments.value_size;
    // Lone warps wait for memory, not for arithmetic, so their only float32 form is the precise one.
    bool rounds_as_asked = call->type != FLOAT || lone_warps || tiling->precise == call->precise;
    bool same_codes = tiling->key_codes == call->arguments.key_size && tiling->value_codes == call->arguments.value_size;
    bool serves = call->quantized ? same_codes : !tiling->key_codes && holds && rounds_as_asked;
    if (runs && serves && has_lone_warps(tiling) == lone_warps) return *image;
  }
  return NULL;
}

// Returns the bytes of shared memory that a block takes.
static int lay_out(Plan *plan, int teams, int stages) {
  Arguments *a = &plan->arguments;
  const Tiling *tiling = plan->tiling;
  int rows = block_rows(tiling), element = type_bytes(plan->image->type);
  int query_pitch = tiling->key_codes ? ROUNDED_QUERY_BYTES(tiling->key_size) : ROW_PITCH(tiling->key_size * element);

  int stage_bytes = key_value_bytes(plan);
  for (Term *term = a->terms; term < a->terms + a->term_count; term++) {
    bool rows_differ = term->query_stride || (term->head_stride && a->group > 1);
    bool aligned = ((uintptr_t)term->data | term->batch_stride | term->head_stride | term->query_stride) % CHUNK == 0;
    int tile_bytes = tiling->tile_keys * term->key_stride;
    term->staged_bytes = tile_bytes && !aligned ? tile_bytes + CHUNK : tile_bytes;
    term->pitch = tile_bytes && rows_differ ? tile_bytes + CHUNK : 0;
    term->offset = stage_bytes;
    stage_bytes += larger(term->staged_bytes, rows * term->pitch);
  }
  int inbox_bytes = 0;
  if (has_lone_warps(tiling)) {
    stage_bytes = larger(stage_bytes, divide_up(rows * record_bytes(tiling), stages));  // they end up there
    if (plan->clusters) inbox_bytes = CHUNK + round_up(smaller(a->rows, rows), MAX_CLUSTER) * record_bytes(tiling);
  }
  a->teams = teams;
  a->stages = stages;
  a->stage_bytes = round_up(stage_bytes, 128);
  a->inbox_offset = rows * query_pitch;
  a->stages_offset = round_up(a->inbox_offset + inbox_bytes, 128);
  plan->threads = teams * tiling->team_warps * 32;
  return plan->shared_bytes = a->stages_offset + teams * stages * a->stage_bytes;
}

// Chooses the teams and stages for a grid of `blocks`. Where blocks have to share a multiprocessor, they take
// less, so that two fit and each works while the other starts, waits or merges.
static bool fit(Plan *plan, const Card *card, int64_t blocks) {
  bool crowded = blocks > card->multiprocessors;
  int half = card->shared_bytes / 2 - 1024;  // the driver keeps 1 KiB for each block
  if (!has_lone_warps(plan->tiling))
    return lay_out(plan, 1, 2) <= (crowded ? half : card->shared_bytes) || lay_out(plan, 1, 1) <= card->shared_bytes;

  int tiles = larger(1, divide_up(plan->arguments.keys, plan->tiling->tile_keys));
  int teams = smaller(tiles, crowded ? MAX_TEAMS / 2 : MAX_TEAMS);
  int stages = smaller(MAX_STAGES, divide_up(tiles, teams));
  bool three_each = divide_up(blocks, card->multiprocessors) == 3;  // so none is left over for a second wave
  if (three_each && lay_out(plan, teams, smaller(2, stages)) <= card->shared_bytes / 3 - 1024) return true;
  if (crowded && lay_out(plan, teams, stages) <= half) return true;
  for (; teams > 0; teams--)
    if (lay_out(plan, teams, 2) <= card->shared_bytes) return true;
  return lay_out(plan, 1, 1) <= card->shared_bytes;
}

// A cluster needs its multiprocessors in one group, so large ones cannot fill the whole card at once.
static bool fits_a_cluster(const Plan *plan, const Card *card, int64_t row_blocks, int64_t splits) {
  bool size_exists = splits > 1 && splits <= MAX_CLUSTER && (splits & (splits - 1)) == 0;
  return plan->clusters && size_exists && (splits == 2 || row_blocks * splits <= card->multiprocessors * 3 / 4);
}

// The time that a count of splits takes, less what is the same for all. A round is one tile for each team.
static int64_t cost(const Plan *plan, const Card *card, int64_t row_blocks, int64_t rounds, int64_t splits) {
  const Tiling *tiling = plan->tiling;
  // Few warps wait for their own arithmetic, and a tile of 8 bits takes them as long as one of 16.
  int element = tiling->key_codes ? 2 : type_bytes(plan->image->type);
  int64_t tile = tiling->tile_keys * (tiling->key_size + tiling->value_size) * element;
  int64_t merge = splits > 1 ? GLOBAL_MERGE_COST + splits * COST_PER_MERGED_SPLIT : 0;
  if (fits_a_cluster(plan, card, row_blocks, splits)) merge = CLUSTER_MERGE_COST;
  if (has_lone_warps(tiling)) {
    int64_t waves = divide_up(row_blocks * splits, card->multiprocessors);
    return waves * (BLOCK_START_COST + divide_up(rounds, splits) * plan->arguments.teams * tile) + merge;
  }
  // Arithmetic sets the pace here, eight warps run side by side, and a block's start and end take a tile's time.
  int64_t waves = divide_up(row_blocks * splits, 8 / tiling->team_warps * card->multiprocessors);
  return waves * (1 + divide_up(rounds, splits)) * tile * (tiling->precise ? 8 : 4) + merge;
}

// Tries the small counts, and those that fill half the card, all of it, and so on. A larger count has to gain 5%.
static int64_t choose_splits(const Plan *plan, const Card *card, int64_t row_blocks, int64_t rounds, int64_t most) {
  int64_t best = 1, least = cost(plan, card, row_blocks, rounds, 1);
  for (int i = 2; i <= 3 * MAX_CLUSTER; i++) {
    int64_t splits = smaller(most, i <= MAX_CLUSTER ? i : (i - MAX_CLUSTER) * card->multiprocessors / 2 / row_blocks);
    if (splits <= best) continue;
    if (splits > MAX_CLUSTER) splits = divide_up(rounds, divide_up(rounds, splits));  // the fewest that are as quick
    int64_t time = cost(plan, card, row_blocks, rounds, splits);
    if (time < least * 0.95) best = splits, least = time;
  }
  return best;
}

// Splits merge in a cluster, or else through records in global memory: by the last block to finish, if it can
// load them all at once, and otherwise by a second kernel.
static void plan_merge(Plan *plan, const Card *card, int64_t row_blocks, int splits) {
  Arguments *a = &plan->arguments;
  a->splits = divisor(splits);
  plan->blocks = row_blocks * splits;
  a->clustered = fits_a_cluster(plan, card, row_blocks, splits);
  if (splits == 1 || a->clustered) return;

  while (a->merge_lanes_log2 < 5 && MERGE_BATCH << a->merge_lanes_log2 < splits) a->merge_lanes_log2++;
  int64_t row_threads = plan->tiling->value_size / 4 << a->merge_lanes_log2;
  plan->record_bytes = (size_t)a->output_rows * splits * record_bytes(plan->tiling);
  plan->merge_blocks = divide_up(a->output_rows * row_threads, MERGE_THREADS);
  plan->last_block_merges = has_lone_warps(plan->tiling) && row_blocks <= ARRIVAL_COUNTERS &&
                            smaller(a->rows, block_rows(plan->tiling)) * row_threads <= plan->threads;
}

static bool plan_image(const Call *call, const Card *card, Image *image, Plan *plan) {
  const Tiling *tiling = image->settings;
  *plan = (Plan){call->arguments, image, tiling, .clusters = has_lone_warps(tiling) && card->architecture == 90};
  Arguments *a = &plan->arguments;
  a->regular = a->key_size == tiling->key_size && a->value_size == tiling->value_size &&
               ((uintptr_t)a->q | (uintptr_t)a->k | (uintptr_t)a->v) % CHUNK == 0;
  plan->plain = (a->regular || call->quantized) && a->softcap == 0 && a->term_count <= 1;
  a->row_tiles = divisor(divide_up(a->rows, block_rows(tiling)));
  int64_t row_blocks = call->batch * a->kv_heads.value * a->row_tiles.value;
  if (!fit(plan, card, row_blocks * smaller(larger(1, call->splits), MAX_SPLITS))) return false;

  int64_t rounds = divide_up(a->keys, a->teams * tiling->tile_keys);
  int64_t records_fit = MAX_RECORD_BYTES / ((int64_t)a->output_rows * record_bytes(tiling));
  int64_t most = larger(1, smaller(smaller(rounds, records_fit), MAX_SPLITS));
  int splits = call->splits ? smaller(call->splits, most) : choose_splits(plan, card, row_blocks, rounds, most);
  fit(plan, card, row_blocks * splits);
  plan_merge(plan, card, row_blocks, splits);
  return true;
}

bool plan_call(const Call *call, const Node *node, Plan *plan, Error *error) {
  const Card *card = &node->card;
  const Arguments *a = &call->arguments;
  Image *wide = a->rows > WARP_ROWS ? find_image(call, node, false) : NULL;
  if (wide && plan_image(call, card, wide, plan)) return true;
  Image *narrow = find_image(call, node, true);
  if (!narrow)
    return fail(error,
                "this library has no %s kernel for %shead sizes %d and %d on sm_%d. "
                "Build one with `workbench kernels --model`.",
                call->type == FLOAT     ? "float32"
                : call->type == FLOAT16 ? "float16"
                                        : "bfloat16",
                call->quantized ? "an 8-bit cache and " : "", a->key_size, a->value_size, card->architecture);
  return plan_image(call, card, narrow, plan) ||
         fail(error, "the card's %d bytes of shared memory are too few for this call.", card->shared_bytes);
}
