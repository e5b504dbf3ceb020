// The four warps that feed the prompt kernel. One plans the jobs and copies Q; the others copy K, V and the mask.
// Each runs ahead of the arithmetic as far as its ring of stages allows, also into the next job.
#pragma once
#define KEY_CODES 0  // K and V never have 8 bits here
#define VALUE_CODES 0
#include "hopper.cuh"
#include "layout.cuh"
#include "prompt.h"

constexpr int PANELS = KEY_SIZE / PANEL_COLUMNS;

// The n-th item to pass through a ring uses stage n % DEPTH.
template <int DEPTH>
struct Ring {
  Signal filled[DEPTH], emptied[DEPTH];

  DEVICE void open(int writers) {
    for (int stage = 0; stage < DEPTH; stage++) filled[stage].open(writers), emptied[stage].open(TEAM_WARPS);
  }
  DEVICE Signal &await_room(unsigned n) {
    emptied[n % DEPTH].await(~(n / DEPTH) & 1);
    __syncwarp();  // a lane that fell a whole phase behind would wait for ever
    return filled[n % DEPTH];
  }
  DEVICE void await(unsigned n) { filled[n % DEPTH].await(n / DEPTH & 1); }
  DEVICE void release(unsigned n) {
    __syncwarp();
    if (lane() == 0) emptied[n % DEPTH].arrive();
  }
};

struct Range {
  int first, end;
};

struct JobPlan {
  Range keys;      // to go through; the first is the start of a tile
  Range common;    // inside the range of every row
  int exhaustive;  // some row may have nothing but hidden keys, and then those outside its range count too
};

// The n-th job of this block. A head's tiles come in the order last, first, last but one, second, and so on.
struct Job {
  bool exists;
  int head, batch, kv_head, first_row;

  DEVICE Job(const Prompt &p, unsigned n) {
    int index = (((n >> p.paired) * gridDim.x + blockIdx.x) << p.paired) + (n & p.paired);
    exists = index < p.jobs;
    head = divide(index, p.row_tiles);
    int place = index - head * p.row_tiles.value;
    first_row = (place % 2 ? place / 2 : p.row_tiles.value - 1 - place / 2) * BLOCK_ROWS;
    batch = divide(head, p.kv_heads);
    kv_head = head - batch * p.kv_heads.value;
  }
};

DEVICE float mask_value(const Prompt &p, const Job &job, int key) {
  const Term &mask = p.mask;
  const char *at = mask.data + job.batch * mask.batch_stride + job.kv_head * mask.head_stride + key * mask.key_stride;
  return mask.kind == TERM_KEEP ? (*at ? 0 : p.fill) : mask.kind == TERM_ADD ? load_element(at) : *(const float *)at;
}

// The keys that one row may attend to.
struct RowKeys {
  Range range;  // inside its span and its limit
  int limit;

  RowKeys() = default;
  DEVICE RowKeys(const Prompt &p, const Job &job, int row_in_job) {
    const int row = min(job.first_row + row_in_job, p.rows - 1), head = divide(row, p.queries);
    auto read = [&](const Term &term, int index, int most) {
      const char *own = term.data + job.batch * term.batch_stride + (job.kv_head * p.group + head) * term.head_stride +
                        (row - head * p.queries.value) * term.query_stride;
      return min(max(((const int *)own)[index], 0), most);
    };
    limit = p.limit.data ? read(p.limit, 0, p.keys) : p.keys;
    range.end = p.span.data ? read(p.span, 1, limit) : limit;
    range.first = p.span.data ? read(p.span, 0, range.end) : 0;
  }

  // Looks only at the two ends of the range. Beside padding on one side, one of them is open if any key is.
  DEVICE bool has_an_open_key(const Prompt &p, const Job &job) const {
    const char *mask = p.mask.data + job.batch * p.mask.batch_stride + job.kv_head * p.mask.head_stride;
    return (mask[min(range.first, p.keys - 1)] | mask[max(range.end - 1, 0)]) && range.first < range.end;
  }
};

struct Shared {
  char q[QUERY_STAGES][PANELS][BLOCK_ROWS * PANEL_ROW_BYTES];
  char k[STAGES][PANELS][TILE_KEYS * PANEL_ROW_BYTES];
  char v[STAGES][PANELS][TILE_KEYS * PANEL_ROW_BYTES];
  float mask[STAGES][TILE_KEYS];  // goes with K. 0 leaves a score as it is
  RowKeys rows[QUERY_STAGES][BLOCK_ROWS];
  Ring<QUERY_STAGES> queries;
  Ring<STAGES> keys, values;
  Signal planned[QUERY_STAGES];
  JobPlan plans[QUERY_STAGES];
  int mask_acts[STAGES];

  DEVICE JobPlan await_plan(unsigned n) {
    planned[n % QUERY_STAGES].await(n / QUERY_STAGES & 1);
    return plans[n % QUERY_STAGES];
  }
};
static_assert(sizeof(Shared) + 1024 <= sizeof(Shared::q) + 2 * sizeof(Shared::k) + PROMPT_SPARE_BYTES);

template <int BYTES>
DEVICE void copy_tile(char (&to)[PANELS][BYTES], const TensorMap &map, int row, int matrix, Signal &signal) {
  if (lane() != 0) return;
  signal.arrive_expecting(PANELS * BYTES);
  UNROLL for (int i = 0; i < PANELS; i++) copy_panel(to[i], &map, i * PANEL_COLUMNS, row, matrix, signal);
}

DEVICE void plan_jobs(const Prompt &p, Shared &shared) {
  for (unsigned n = 0;; n++) {
    const Job job(p, n);
    if (!job.exists) return;
    const int stage = n % QUERY_STAGES;
    Signal &filled = shared.queries.await_room(n);
    copy_tile(shared.q[stage], p.q, job.first_row, job.batch * p.q_batch_heads + job.kv_head, filled);

    RowKeys rows[BLOCK_ROWS / 32];
    UNROLL for (int i = 0; i < BLOCK_ROWS / 32; i++) rows[i] = RowKeys(p, job, 32 * i + lane());
    bool doubt = false;
    if (p.span.data && p.fill != MINUS_INFINITY) {
      UNROLL for (const RowKeys &row : rows) doubt |= !row.has_an_open_key(p, job);
    }
    const bool exhaustive = __any_sync(ALL_LANES, doubt);
    Range any = {p.keys - 1, 0}, all = {0, p.keys};
    UNROLL for (int i = 0; i < BLOCK_ROWS / 32; i++) {
      shared.rows[stage][32 * i + lane()] = rows[i];
      const Range own = exhaustive ? Range{0, rows[i].limit} : rows[i].range;
      any = {min(any.first, own.first), max(any.end, own.end)};
      all = {max(all.first, own.first), min(all.end, own.end)};
    }
    const int first = -warp_maximum(-any.first) / TILE_KEYS * TILE_KEYS;
    const Range keys = {first, max(warp_maximum(any.end), first + 1)};
    const JobPlan plan = {keys, {warp_maximum(all.first), -warp_maximum(-all.end)}, exhaustive};
    __syncwarp();
    if (lane() == 0) shared.plans[stage] = plan, shared.planned[stage].arrive();
  }
}

// Calls visit(job, first key, count of the tiles before) for each tile that this block goes through.
template <class Visit>
DEVICE void each_tile(const Prompt &p, Shared &shared, Visit visit) {
  for (unsigned n = 0, tile = 0;; n++) {
    const Job job(p, n);
    if (!job.exists) return;
    const Range keys = shared.await_plan(n).keys;
#pragma unroll 1
    for (int key = keys.first; key < keys.end; key += TILE_KEYS) visit(job, key, tile++);
  }
}

DEVICE void copy_mask(const Prompt &p, Shared &shared, const Job &job, int key, unsigned tile) {
  float values[TILE_KEYS / 32];
  bool acts = false;
  UNROLL for (int i = 0; i < TILE_KEYS / 32; i++)
    values[i] = mask_value(p, job, min(key + 32 * i + lane(), p.keys - 1));
  Signal &filled = shared.keys.await_room(tile);
  UNROLL for (int i = 0; i < TILE_KEYS / 32; i++)
    acts |= (shared.mask[tile % STAGES][32 * i + lane()] = values[i]) != 0;
  acts = __any_sync(ALL_LANES, acts);
  __syncwarp();
  if (lane() == 0) shared.mask_acts[tile % STAGES] = acts, filled.arrive();
}

DEVICE void feed(const Prompt &p, Shared &shared, int warp) {
  if (warp == 0) {
    plan_jobs(p, shared);
  } else if (warp == 1) {
    each_tile(p, shared, [&](const Job &job, int key, unsigned tile) {
      int matrix = job.batch * p.k_batch_heads + job.kv_head;
      copy_tile(shared.k[tile % STAGES], p.k, key, matrix, shared.keys.await_room(tile));
    });
  } else if (warp == 2) {
    each_tile(p, shared, [&](const Job &job, int key, unsigned tile) {
      int matrix = job.batch * p.v_batch_heads + job.kv_head;
      copy_tile(shared.v[tile % STAGES], p.v, key, matrix, shared.values.await_room(tile));
    });
  } else if (p.mask.data) {
    each_tile(p, shared, [&](const Job &job, int key, unsigned tile) { copy_mask(p, shared, job, key, tile); });
  }
}
