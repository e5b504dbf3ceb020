// Which calls the prompt kernel takes, and its launch.
#include <string.h>

#include "attention.h"
#include "prompt.h"

enum { FEWEST_QUERIES = 32, MERGE_COST_IN_TILES = 5 };
static const float HIGHEST_FILL = -1e4f;  // under a higher one, the keys outside a span may well count

typedef struct {
  int key_size, value_size, team_warps, tile_keys, stages, query_stages;
} PromptTiling;

bool is_prompt_image(const Image *image) { return !strcmp(image->entries[0], "attend_prompt"); }

// It takes one mask that is the same for all rows, with its span, and one limit that the mask cannot undo.
static bool read_terms(const Arguments *a, Prompt *p) {
  for (int t = 0; t < a->term_count; t++) {
    const Term *term = &a->terms[t];
    bool is_limit = term->kind == TERM_LIMIT, rows_differ = term->query_stride || (term->head_stride && a->group > 1);
    Term *place = is_limit ? &p->limit : &p->mask;
    if (place->data || (is_limit ? !(a->final_limits >> t & 1) : rows_differ)) return false;
    *place = *term;
  }
  p->span = a->span;
  p->replaces = p->mask.kind == TERM_KEEP && !a->span_adds;
  return a->fill <= HIGHEST_FILL;
}

static bool has_whole_chunks(const Arguments *a) {
  return ((uintptr_t)a->q | (uintptr_t)a->k | (uintptr_t)a->v | (uintptr_t)a->output | 2 * a->key_size |
          2 * a->value_size) % CHUNK == 0;
}

static int count_jobs(const Call *call, const PromptTiling *tiling) {
  int rows = tiling->team_warps * WARP_ROWS;
  return call->batch * call->arguments.kv_heads.value * ((call->arguments.rows + rows - 1) / rows);
}

static Image *find_image(const Call *call, const Node *node) {
  const Arguments *a = &call->arguments;
  for (Image *const *image = node->op->images; *image; image++) {
    const PromptTiling *tiling = (*image)->settings;
    if (is_prompt_image(*image) && runs_on(*image, &node->card) && (*image)->type == call->type &&
        tiling->key_size >= a->key_size && tiling->value_size >= a->value_size)
      return *image;
  }
  return NULL;
}

// This kernel never splits the keys. The other does, and is about 2.5 times slower on a full card.
static bool splitting_pays(const Call *call, const PromptTiling *tiling, const Card *card) {
  double tiles = (double)call->arguments.keys / tiling->tile_keys;
  return tiles > tiles * 2.5 * count_jobs(call, tiling) / card->multiprocessors + MERGE_COST_IN_TILES;
}

Image *prompt_image(const Call *call, const Node *node) {
  const Arguments *a = &call->arguments;
  bool suits = a->queries.value >= FEWEST_QUERIES && a->keys && a->key_size && a->value_size && call->splits <= 1 &&
               !call->quantized && a->softcap == 0 && a->scale > 0 && has_whole_chunks(a) &&
               read_terms(a, &(Prompt){0});
  Image *image = suits ? find_image(call, node) : NULL;
  return image && (call->splits || !splitting_pays(call, image->settings, &node->card)) ? image : NULL;
}

bool launch_prompt(Run *run, const Call *call, Image *image) {
  const Arguments *a = &call->arguments;
  const PromptTiling *tiling = image->settings;
  int rows = tiling->team_warps * WARP_ROWS, heads = a->kv_heads.value, room = run->node->card.multiprocessors;
  Prompt p = {.output = a->output,
              .log_sum_exp = a->log_sum_exp,
              .jobs = count_jobs(call, tiling),
              .row_tiles = divisor((a->rows + rows - 1) / rows),
              .kv_heads = a->kv_heads,
              .queries = a->queries,
              .q_batch_heads = a->q_batch_heads,
              .k_batch_heads = a->k_batch_heads,
              .v_batch_heads = a->v_batch_heads,
              .group = a->group,
              .rows = a->rows,
              .keys = a->keys,
              .value_size = a->value_size,
              .scale = a->scale,
              .fill = a->fill,
              .zero_masked_rows = a->zero_masked_rows};
  read_terms(a, &p);
  p.paired = (p.span.query_stride || p.limit.query_stride) && p.row_tiles.value > 1 && p.jobs > room;

  uint64_t q[] = {a->key_size, a->rows, a->q_batch_heads ? call->batch * heads : heads};
  uint64_t k[] = {a->key_size, a->keys, a->k_batch_heads ? call->batch * heads : heads};
  uint64_t v[] = {a->value_size, a->keys, a->v_batch_heads ? call->batch * heads : heads};
  int shares = (p.jobs + p.paired) >> p.paired;
  int staged_rows = tiling->query_stages * rows + 2 * tiling->stages * tiling->tile_keys;
  Launch jobs = {image, 0, shares < room ? shares : room, 32 * tiling->team_warps + GROUP_THREADS,
                 staged_rows * tiling->key_size * 2 + PROMPT_SPARE_BYTES, .overlaps = true};
  return map_panels(run, &p.q, a->q, q, rows, PANEL_ROW_BYTES) &&
         map_panels(run, &p.k, a->k, k, tiling->tile_keys, PANEL_ROW_BYTES) &&
         map_panels(run, &p.v, a->v, v, tiling->tile_keys, PANEL_ROW_BYTES) && launch(run, jobs, &p);
}
