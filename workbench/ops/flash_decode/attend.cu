// Split-KV attention: softmax(terms(scale Q Kᵀ)) V, without the scores ever leaving the registers.
//
// One query token reads K and V once, keys * (key_size + value_size) elements for each KV head, and does little
// with them. So the time is those bytes over the memory's rate, plus the start and the merge, and the kernel's job
// is to keep many bytes under way on every multiprocessor. Tiles of keys are dealt in turn to all the teams of all
// the splits, so each has the same share of whatever range a mask leaves visible.
#include "merge.cuh"
#include "terms.cuh"
#if KEY_CODES
#include "quantized.cuh"
#else
#include "products.cuh"
#include "tiles.cuh"
#endif

// What is fetched for a tile. A team guesses that a tile needs what the last one did, and fetches the rest
// late if the guess was short. So masked ranges cost little, and no load ever waits for a mask.
enum Fetch { TERMS_ONLY, WITH_KEYS, EVERYTHING };

// Stands in for the scores of keys that were not fetched. What the terms hide under it, they hide under any
// lower score.
constexpr float HIGHEST_SCORE = 1e20f;

// Waits until only the newest `stages - 1` groups of copies are under way.
DEVICE void await_oldest_stage(int stages) {
  static_assert(MAX_STAGES == 3);
  await_copies<2>();
  if (stages <= 2) await_copies<1>();
  if (stages <= 1) await_copies<0>();
}

// PLAIN calls are regular, and have no softcap and at most one term. Leaving out the rest makes the code short,
// which counts in a call of a few microseconds.
template <bool PLAIN>
DEVICE void attend_block(const Arguments &a) {
  char *const shared = shared_memory();
  const Block block(a);
  const KeysAndValues<PLAIN> source(a, block);
  // Through a shuffle, the compiler knows that a warp's lanes agree, and keeps its loop in scalar registers.
  const int team = LONE_WARPS ? __shfl_sync(ALL_LANES, threadIdx.x / 32, 0) : 0;
  const int first_key = (block.split * a.teams + team) * TILE_KEYS, stride = a.splits.value * a.teams * TILE_KEYS;
  char *const stages = shared + a.stages_offset + team * a.stages * a.stage_bytes;

  start_next_kernel();
  if (LONE_WARPS && (PLAIN || a.regular)) source.prefetch_tile(a, first_key);
  await_previous_kernel();

#if KEY_CODES
  QueryRounder rounder(a, block);
#endif
  // The first tile sets off before anything else is worked out.
  if (first_key < a.keys) source.copy(a, stages, first_key, true, true);
#if !KEY_CODES
  const int query_bytes = PLAIN ? KEY_BYTES : a.key_size * ELEMENT_BYTES;
  const char *q = a.q + (block.head(a.q_batch_heads) * a.rows + block.first_row) * query_bytes;
  copy_ragged<BLOCK_ROWS, KEY_BYTES, true, PLAIN>(shared, q, block.rows, query_bytes, threadIdx.x, blockDim.x);
#endif
  const Terms<PLAIN ? 1 : MAX_TERMS> terms(a, block);
  const int end = visible_keys(a, block);

  auto fetch = [&](int slot, int key, Fetch what) {
    char *stage = stages + slot * a.stage_bytes;
    if (key < end) {
      terms.copy(a, stage, key);
      source.copy(a, stage, key, what >= WITH_KEYS, what == EVERYTHING);
    }
    commit_copies();
  };
#pragma unroll 1
  for (int slot = 0; slot < a.stages; slot++) fetch(slot, first_key + slot * stride, slot ? EVERYTHING : TERMS_ONLY);
  unsigned queue = 0xaaaaaaaa & ((1 << 2 * a.stages) - 1);  // two bits of Fetch for each stage, oldest lowest
  if (LONE_WARPS && a.clustered) join_cluster(a, shared);

  Softmax softmax;
#if KEY_CODES
  rounder.store(shared);
  __syncthreads();
  const Queries queries(shared, block.rows);
#else
  await_oldest_stage(a.stages);
  __syncthreads();
  const Queries queries(shared);
#endif

#pragma unroll 1
  for (int key = first_key, slot = 0; key < end;) {
    char *stage = stages + slot * a.stage_bytes;
    Fetch fetched = Fetch(queue & 3);
    Scores scores;
    await_oldest_stage(a.stages);
    team_sync();
    if (fetched == TERMS_ONLY) {
      each_score(scores, [](float &score, int, int) { score = HIGHEST_SCORE; });
    } else {
      queries.multiply(scores, source.keys_in(stage));
      each_score(scores, [&](float &score, int, int) { score *= a.scale; });
      if (!PLAIN && a.softcap != 0)
        each_score(scores, [&](float &score, int, int) { score = a.softcap * tanhf(score); });
    }
    terms.apply(a, scores, stage, key);
    float tile_top[2] = {MINUS_INFINITY, MINUS_INFINITY};
    each_score(scores, [&](float &score, int row, int) { tile_top[row] = maximum(tile_top[row], score); });
    bool matters = softmax.is_moved_by(tile_top);

    if (fetched != EVERYTHING && team_any(matters)) {  // the guess was short: try again
      source.copy(a, stage, key, fetched == TERMS_ONLY, true);
      commit_copies();
      await_copies<0>();
      queue += EVERYTHING - fetched;
      continue;
    }
    if (matters) {
      softmax.weigh(scores, tile_top);
      add_values(softmax.outputs, scores, source.values_in(stage));
    }

    Fetch next = EVERYTHING;
    if (!team_any(matters))
      next =
          team_any(__any_sync(ALL_LANES, maximum(tile_top[0], tile_top[1]) > a.hidden_below)) ? WITH_KEYS : TERMS_ONLY;
    fetch(slot, key + a.stages * stride, next);
    queue = queue >> 2 | next << 2 * (a.stages - 1);
    key += stride;
    slot = slot + 1 < a.stages ? slot + 1 : 0;
  }
#if KEY_CODES
  await_copies<0>();  // a team with no visible key has not waited for its first tile, where its records go
  team_sync();
  sort_columns(softmax.outputs);
#endif
  finish(a, block, softmax, shared);
}

KERNEL(MAX_THREADS) void attend(PARAMETER(Arguments) a) { attend_block<false>(a); }
KERNEL(MAX_THREADS) void attend_plain(PARAMETER(Arguments) a) { attend_block<true>(a); }

// Merges the splits where they are too many for the last block to do it alone.
KERNEL(MERGE_THREADS) void merge_all(PARAMETER(Arguments) a) {
  start_next_kernel();
  await_previous_kernel();
  merge_splits(a, 0, a.output_rows, blockIdx.x * MERGE_THREADS + threadIdx.x, gridDim.x * MERGE_THREADS);
}
