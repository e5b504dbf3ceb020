// Split-KV attention: softmax(terms(scale Q Kᵀ)) V, without the scores ever leaving the registers.
//
// One query token reads K and V once, keys * (key_size + value_size) elements for each KV head, and does little
// with them. So the time is those bytes over the memory's rate, plus the start and the merge, and the kernel's job
// is to keep many bytes under way on every multiprocessor. Tiles of keys are dealt in turn to all the teams of all
// the splits, so each has the same share of whatever range a mask leaves visible.
#include "merge.cuh"
#include "products.cuh"
#include "terms.cuh"
#include "tiles.cuh"

// What is fetched for a tile. A team guesses that a tile needs what the last one did, and fetches the rest
// late if the guess was short. So masked ranges cost little, and no load ever waits for a mask.
enum Fetch { TERMS_ONLY, WITH_KEYS, EVERYTHING };

// Stands in for the scores of keys that were not fetched. What the terms hide under it, they hide under any
// lower score.
constexpr float HIGHEST_SCORE = 1e20f;

KERNEL(MAX_THREADS) void attend(const __grid_constant__ Arguments a) {
  const Block block(a);
  const TileSource<KEY_BYTES> keys(a.k, block.head(a.k_batch_heads), a.keys, a.key_size);
  const TileSource<VALUE_BYTES> values(a.v, block.head(a.v_batch_heads), a.keys, a.value_size);
  const int teams = LONE_WARPS ? blockDim.x / 32 : 1, team = LONE_WARPS ? threadIdx.x / 32 : 0;
  const int first_key = (block.split * teams + team) * TILE_KEYS, stride = a.splits * teams * TILE_KEYS;
  char *const stages = shared_memory() + a.stages_offset + team * a.stages * a.stage_bytes;
  char *const query_tile = shared_memory() + a.q_offset;

  // The first tile sets off before anything else is worked out.
  if (first_key < a.keys) {
    keys.copy(stages, first_key);
    values.copy(stages + VALUES_OFFSET, first_key);
  }
  const char *q = a.q + (block.head(a.q_batch_heads) * a.rows + block.first_row) * keys.bytes;
  copy_ragged<BLOCK_ROWS, KEY_BYTES, true>(query_tile, q, block.rows, keys.bytes, threadIdx.x, blockDim.x);
  fill_row_table(a, block);
  if (LONE_WARPS && a.cluster > 1) cluster_announce();
  start_next_kernel();
  __syncthreads();
  const int end = visible_keys(a);

  auto fetch = [&](int slot, int key, Fetch what) {
    char *stage = stages + slot * a.stage_bytes;
    if (key < end) {
      copy_terms(a, stage, key);
      if (what >= WITH_KEYS) keys.copy(stage, key);
      if (what == EVERYTHING) values.copy(stage + VALUES_OFFSET, key);
    }
    commit_copies();
  };
#pragma unroll 1
  for (int slot = 0; slot < a.stages; slot++) fetch(slot, first_key + slot * stride, slot ? EVERYTHING : TERMS_ONLY);
  unsigned queue = 0xaaaaaaaa & ((1 << 2 * a.stages) - 1);  // two bits of Fetch for each stage, oldest lowest

  await_oldest_stage(a.stages);
  __syncthreads();
  const Queries queries(query_tile);
  Softmax softmax;

#pragma unroll 1
  for (int key = first_key, slot = 0; key < end; key += stride, slot = slot + 1 < a.stages ? slot + 1 : 0) {
    char *stage = stages + slot * a.stage_bytes;
    Fetch fetched = Fetch(queue & 3);
    Scores scores;
    float tile_top[2];
    bool matters;
    await_oldest_stage(a.stages);
    while (true) {
      team_sync();
      if (fetched == TERMS_ONLY) {
        each_score(scores, [](float &score, int, int) { score = HIGHEST_SCORE; });
      } else {
        queries.multiply(scores, stage);
        each_score(scores, [&](float &score, int, int) { score *= a.scale; });
        if (a.softcap != 0) each_score(scores, [&](float &score, int, int) { score = a.softcap * tanhf(score); });
      }
      apply_terms(a, scores, stage, key);
      tile_top[0] = tile_top[1] = MINUS_INFINITY;
      each_score(scores, [&](float &score, int row, int) { tile_top[row] = maximum(tile_top[row], score); });
      matters = softmax.is_moved_by(tile_top);
      if (fetched == EVERYTHING || !team_any(matters)) break;
      if (fetched == TERMS_ONLY) keys.copy_any(stage, key);
      values.copy_any(stage + VALUES_OFFSET, key);
      commit_copies();
      await_copies<0>();
      fetched = EVERYTHING;
    }
    if (matters) {
      softmax.weigh(scores, tile_top);
      add_values(softmax.outputs, scores, stage + VALUES_OFFSET);
    }

    Fetch next = EVERYTHING;
    if (!team_any(matters))
      next = team_any(__any_sync(ALL_LANES, maximum(tile_top[0], tile_top[1]) > a.hidden_below)) ? WITH_KEYS : TERMS_ONLY;
    fetch(slot, key + a.stages * stride, next);
    queue = queue >> 2 | next << 2 * (a.stages - 1);
  }
  finish(a, block, softmax);
}

// Merges the parts where they are too many for the last block to do it alone.
KERNEL(MERGE_THREADS) void merge_parts(const __grid_constant__ Arguments a) {
  await_previous_kernel();
  merge<MERGE_BATCH>({a.records, a.output_rows, a.parts * RECORD, a.parts, RECORD}, a.merge_lanes_log2,
           blockIdx.x * MERGE_THREADS + threadIdx.x, gridDim.x * MERGE_THREADS,
           [&](const Piece &piece, int row, int column) { write_output(a, piece, row, column); });
}
