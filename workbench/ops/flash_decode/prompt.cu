// Attention for many rows on Hopper, where arithmetic sets the pace.
//
// One block stays on each multiprocessor and works through jobs. Two groups of four warps take 64 rows each, and
// a third only feeds them. A group takes the softmax of one tile while the tensor cores weigh the values of
// the tile before. Beside the settings of layout.cuh, the build defines the depths STAGES and QUERY_STAGES.
#include "prompt_feed.cuh"

static_assert(TEAM_THREADS == 2 * GROUP_THREADS);
constexpr float LOG2_E = 1.44269504089f;
using Weights = unsigned[TILE_KEYS / 16][4];

DEVICE void start_scores(Scores &scores, const char *queries, const char *keys) {
  const Panels q(queries, CHUNK), k(keys, CHUNK);  // each product stays inside one panel
  begin_products();
  UNROLL for (int column = 0; column < KEY_SIZE; column += 16) {
    int panel = column / PANEL_COLUMNS * PANEL_ROW_BYTES, within = column % PANEL_COLUMNS * ELEMENT_BYTES;
    multiply_rows<TILE_KEYS>(scores, q.at(panel * BLOCK_ROWS + within), k.at(panel * TILE_KEYS + within), column > 0);
  }
  commit_products();
}

DEVICE void start_values(Outputs &outputs, const Weights &weights, const char *values, bool adds) {
  constexpr int WIDTH = VALUE_SIZE < 128 ? 64 : 128, PANEL_BYTES = TILE_KEYS * PANEL_ROW_BYTES;
  const Panels v(values, PANEL_BYTES);
  pin(outputs);
  begin_products();
  UNROLL for (int key = 0; key < TILE_KEYS; key += 16) {
    UNROLL for (int column = 0; column < VALUE_SIZE; column += WIDTH)
      multiply<WIDTH>(outputs + column / 8, weights[key / 16],
                      v.at(column / PANEL_COLUMNS * PANEL_BYTES + key * PANEL_ROW_BYTES), adds || key > 0);
  }
  commit_products();
}

DEVICE void narrow(Weights &weights, const Scores &scores) {
  UNROLL for (int i = 0; i < TILE_KEYS / 4; i++)
    weights[i / 4][i % 4] = pack(scores[i / 2][i % 2 * 2], scores[i / 2][i % 2 * 2 + 1]);
}

struct Totals {
  float top[2] = {MINUS_INFINITY, MINUS_INFINITY};
  float sum[2] = {};  // over this lane's columns only
};

// Scales the scores, and applies the mask. Only an exhaustive job keeps the keys outside a span.
DEVICE void apply_mask(const Prompt &p, Scores &scores, const float *mask, const RowKeys *rows, int key,
                       bool exhaustive) {
  const float scale = p.scale, fill = p.fill;
  auto value_at = [&](int column) { return mask[first_column() + column]; };
  if (exhaustive) {
    const bool replaces = p.replaces;
    const int own = key + first_column();
    const Range spans[2] = {rows[upper_row()].range, rows[upper_row() + 8].range};
    each_score(scores, [&](float &score, int row, int column) {
      bool hidden = (value_at(column) != 0) | (column < spans[row].first - own) | (column >= spans[row].end - own);
      score = fmaf(hidden & replaces ? 0 : score, scale, hidden ? fill : 0);
    });
  } else if (p.replaces) {
    each_score(scores, [&](float &score, int, int column) { score = value_at(column) == 0 ? score * scale : fill; });
  } else {
    each_score(scores, [&](float &score, int, int column) { score = fmaf(score, scale, value_at(column)); });
  }
}

// Gives -inf to the keys that do not count for a row. Most tiles have none.
DEVICE void cut_off(Scores &scores, const JobPlan &plan, const RowKeys *rows, int key) {
  const int own = key + first_column();
  const RowKeys *const two[] = {rows + upper_row(), rows + upper_row() + 8};
  if (key + TILE_KEYS > plan.common.end) {
    int ends[2];
    UNROLL for (int row = 0; row < 2; row++)
      ends[row] = (plan.exhaustive ? two[row]->limit : two[row]->range.end) - own;
    each_score(scores, [&](float &score, int row, int column) { score = column < ends[row] ? score : MINUS_INFINITY; });
  }
  if (key < plan.common.first) {
    const int firsts[2] = {two[0]->range.first - own, two[1]->range.first - own};
    each_score(scores,
               [&](float &score, int row, int column) { score = column < firsts[row] ? MINUS_INFINITY : score; });
  }
}

// The online softmax of a lane's two rows.
struct Softmax : Totals {
  float shrink[2];  // what the last tile asks the earlier outputs to be multiplied by

  // Turns scores into weights. Those that have not been masked are yet to be scaled.
  DEVICE void weigh(const Prompt &p, Scores &scores, bool masked) {
    const float scale = masked ? 1 : p.scale;
    float highest[2] = {MINUS_INFINITY, MINUS_INFINITY}, offset[2];
    each_score(scores, [&](float &score, int row, int) { highest[row] = fmaxf(highest[row], score); });
    UNROLL for (int row = 0; row < 2; row++) {
      float raised = fmaxf(highest[row], __shfl_xor_sync(ALL_LANES, highest[row], 1));
      raised = fmaxf(top[row], scale * fmaxf(raised, __shfl_xor_sync(ALL_LANES, raised, 2)));
      shrink[row] = weight(top[row], finite_top(raised));
      top[row] = raised;
      sum[row] *= shrink[row];
      offset[row] = masked ? 0 : fminf(finite_top(raised) * -LOG2_E, 3e38f);
    }
    // A mask can be so low that the top has to be subtracted exactly, before any factor.
    if (masked) each_score(scores, [&](float &score, int row, int) { score -= finite_top(top[row]); });
    each_score(scores, [&](float &score, int row, int) {
      sum[row] += score = power_of_two(fmaf(score, scale * LOG2_E, offset[row]));
    });
  }
};

DEVICE void store(const Prompt &p, const Job &job, const Totals &totals, const Outputs &outputs) {
  const bool odd = lane() % 2;
  UNROLL for (int half = 0; half < 2; half++) {
    float total = totals.sum[half] + __shfl_xor_sync(ALL_LANES, totals.sum[half], 1);
    total += __shfl_xor_sync(ALL_LANES, total, 2);
    const float factor = total == 0 && p.zero_masked_rows ? 0 : __fdividef(1, total);
    const int row = job.first_row + upper_row() + 8 * half, first = odd * 8 + lane() % 4 / 2 * 4;
    const int columns = row < p.rows ? p.value_size - first : 0;
    const long long place = (long long)job.head * p.rows + row;
    char *to = p.output + (place * p.value_size + first) * ELEMENT_BYTES;
    // Neighbours swap a pair each, so that four lanes write a whole sector of 32 bytes.
    UNROLL for (int piece = 0; piece < VALUE_SIZE / 8; piece += 2) {
      unsigned left = pack(outputs[piece][2 * half] * factor, outputs[piece][2 * half + 1] * factor);
      unsigned right = pack(outputs[piece + 1][2 * half] * factor, outputs[piece + 1][2 * half + 1] * factor);
      unsigned got = __shfl_xor_sync(ALL_LANES, odd ? left : right, 1);
      if (8 * piece < columns) *(uint2 *)(to + 8 * piece * ELEMENT_BYTES) = {odd ? got : left, odd ? right : got};
    }
    if (p.log_sum_exp && row < p.rows && lane() % 4 == 0)
      store_element(p.log_sum_exp + place * ELEMENT_BYTES, totals.top[half] + __logf(total));
  }
}

// The tiles of all the block's jobs form one sequence. So the first scores of a job go with the last values of the
// job before; the very first go with a product that is thrown away.
DEVICE void attend_jobs(const Prompt &p, Shared &shared, int group) {
  // The two groups start their products in turn, so that the softmax of one falls beside the products of the other.
  const int turn = 1 + group, next_turn = 2 - group;
  if (group == 1) give_turn(next_turn);
  unsigned n = ~0u, tile = 0;
  JobPlan plan = {};
  Softmax softmax;
  Totals finished;
  Weights weights = {};
  Outputs outputs = {};
  bool has_outputs = false;  // from earlier tiles of the job that the weights belong to
#pragma unroll 1
  for (int key = 0;; key += TILE_KEYS, tile++) {
    const bool is_first = key >= plan.keys.end;
    if (is_first) {
      finished = softmax;
      if (!Job(p, ++n).exists) break;
      plan = shared.await_plan(n);
      key = plan.keys.first;
      softmax = {};
      shared.queries.await(n);
    }
    Scores scores;
    shared.keys.await(tile);
    await_turn(turn);
    start_scores(scores, shared.q[n % QUERY_STAGES][0] + group * 64 * PANEL_ROW_BYTES, shared.k[tile % STAGES][0]);
    if (tile) shared.values.await(tile - 1);
    start_values(outputs, weights, shared.v[(tile - 1) % STAGES][0], has_outputs);
    give_turn(next_turn);
    await_products<1>();
    pin(scores);
    const RowKeys *const rows = shared.rows[n % QUERY_STAGES];
    const bool masked = p.mask.data && (plan.exhaustive || shared.mask_acts[tile % STAGES]);
    if (masked) apply_mask(p, scores, shared.mask[tile % STAGES], rows, key, plan.exhaustive);
    shared.keys.release(tile);
    cut_off(scores, plan, rows, key);
    if (key + TILE_KEYS >= plan.keys.end) shared.queries.release(n);
    softmax.weigh(p, scores, masked);
    pin(scores);
    // This wait is over already. Its loop keeps the assembler from moving the next one up, before the softmax.
    if (tile) shared.values.await(tile - 1);
    await_products<0>();
    pin(outputs);
    pin(scores);
    if (tile) shared.values.release(tile - 1);
    narrow(weights, scores);
    if (is_first && tile) store(p, Job(p, n - 1), finished, outputs);
    has_outputs = !is_first;
    UNROLL for (int i = 0; i < VALUE_SIZE / 2; i++) outputs[i / 4][i % 4] *= softmax.shrink[i % 4 / 2];
  }
  shared.values.await(tile - 1);
  start_values(outputs, weights, shared.v[(tile - 1) % STAGES][0], has_outputs);
  await_products<0>();
  pin(outputs);
  store(p, Job(p, n - 1), finished, outputs);
}

KERNEL(TEAM_THREADS + GROUP_THREADS) void attend_prompt(PARAMETER(Prompt) p) {
  char *const unaligned = shared_memory();
  Shared &shared = *(Shared *)(unaligned + -shared_address(unaligned) % 1024);
  const int warp = __shfl_sync(ALL_LANES, threadIdx.x / 32, 0);
  if (threadIdx.x == 0) {
    prefetch_map(&p.q), prefetch_map(&p.k), prefetch_map(&p.v);
    shared.queries.open(1), shared.keys.open(p.mask.data ? 2 : 1), shared.values.open(1);
    for (Signal &planned : shared.planned) planned.open(1);
  }
  __syncthreads();
  start_next_kernel();
  await_previous_kernel();
  if (warp >= TEAM_WARPS) {
    lower_registers<40>();
    feed(p, shared, warp - TEAM_WARPS);
  } else {
    raise_registers<232>();
    attend_jobs(p, shared, warp / 4);
  }
}
