// Hopper's product of many rows with quantised weights, which become float16 only in the registers.
//
// Each group of four warps takes 64 columns, which the tensor cores see as rows, and unpacks their next piece of 16
// terms while the last is multiplied. A block's columns share its rows in shared memory. Those are first arranged so
// that a lane needs only whole words of the weights, with scales of its own.
#include "hopper.cuh"
#include "weights.cuh"

DEVICE void store_pair(float2 &to, float first, float second) { to = {first, second}; }
DEVICE void store_pair(unsigned &to, float first, float second) { to = pack_float16(first, second); }

// Where a byte lies in a panel whose rows have this length.
template <int ROW_BYTES>
DEVICE unsigned permuted(unsigned place) {
  return place ^ (place / 8 & (ROW_BYTES - 16));
}

// A lane has two neighbouring columns, in two of every eight rows.
template <class Pair, int EIGHTS>
DEVICE void store_sums(Pair *to, const float (&sums)[EIGHTS][4], int rows, int pitch, bool is_swapped) {
  UNROLL for (int i = 0; i < 2 * EIGHTS; i++)
    if (const int row = i / 2 * 8 + i % 2; row < rows) {
      const float first = sums[i / 2][i % 2], second = sums[i / 2][2 + i % 2];
      store_pair(to[row * pitch], is_swapped ? second : first, is_swapped ? first : second);
    }
}

template <class F, int ROWS>
DEVICE void multiply_wide(const WideArguments &a) {
  constexpr unsigned STAGES = wide_stages(ROWS, F::BITS), STAGE = wide_stage_bytes(ROWS, F::BITS);
  constexpr int PANEL = ROWS * PANEL_ROW_BYTES;
  constexpr int PIECES = WIDE_TERMS / 16, CHUNK_PIECES = 32 / F::BITS, COLUMN_BYTES = WIDE_TERMS * F::BITS / 8;
  constexpr int LANE_SCALES = F::BLOCK_SIZE < 32 ? 2 : 1;  // lane t of each four takes the terms from 32 t on
  constexpr int FETCHING_PIECE = STAGES > 2 ? 6 : 0;       // by which the other warps have left the stage before
  char *const unaligned = shared_memory(), *const shared = unaligned + (-shared_address(unaligned) % PANEL_ALIGNMENT);
  Signal *const filled = (Signal *)(shared + STAGES * STAGE), *const emptied = filled + STAGES;
  const unsigned thread = threadIdx.x, lane = thread % 32;
  const bool is_swapped = lane & 4;  // it takes its second column first, so that two fours read different banks
  const int row_tiles = blocks_for(a.rows, ROWS), split = blockIdx.x / row_tiles % a.splits;
  const int first_row = blockIdx.x % row_tiles * ROWS, first_column = blockIdx.x / row_tiles / a.splits * WIDE_COLUMNS;
  const int column = first_column + thread / 4 * 2;  // the first of the lane's two
  const int all_steps = blocks_for(a.depth, WIDE_TERMS), blocks = (unsigned)a.depth / F::BLOCK_SIZE;
  const int first_step = all_steps * split / a.splits, steps = all_steps * (split + 1) / a.splits - first_step;

  // One thread fetches a step, once all have left its stage.
  auto fetch_weights = [&](unsigned step) {
    Signal &signal = filled[step % STAGES];
    emptied[step % STAGES].await(~(step / STAGES) % 2);
    signal.arrive_expecting(STAGE);
    char *to = shared + step % STAGES * STAGE + 2 * PANEL;
    copy_panel(to, &a.weights, (first_step + step) * COLUMN_BYTES / 2, first_column, 0, signal);
  };
  auto fetch_rows = [&](unsigned step) {
    UNROLL for (int panel = 0; panel < 2; panel++) {
      char *to = shared + step % STAGES * STAGE + panel * PANEL;
      copy_panel(to, &a.left, (first_step + step) * WIDE_TERMS + 64 * panel, first_row, 0, filled[step % STAGES]);
    }
  };

  struct Scales {
    StoredScale<F> of_column[2][LANE_SCALES];
  };
  auto block_of = [&](int step, int i) {
    return min(int(((first_step + step) * 4 + lane % 4) * 2 + i) / (F::BLOCK_SIZE / 16), blocks - 1);
  };
  auto load_scales = [&](int step) {
    Scales scales;
    const unsigned read_column = min(column, a.columns - 2);
    UNROLL for (int i = 0; i < 2 * LANE_SCALES; i++) {
      const unsigned own = (read_column + is_swapped) ^ i % 2;
      const char *zero_points = a.zero_points + own * zero_point_bytes<F>(blocks);
      scales.of_column[i % 2][i / 2].load(a.scales + own * 2 * blocks, zero_points, block_of(step, i / 2));
    }
    return scales;
  };

  if (thread == 0) {
    prefetch_map(&a.weights);
    prefetch_map(&a.left);
    UNROLL for (int stage = 0; stage < STAGES; stage++) filled[stage].open(1), emptied[stage].open(WIDE_THREADS / 32);
  }
  __syncthreads();
  start_next_kernel();
  if (!a.constant_weights) await_previous_kernel();
  Scales next = load_scales(0);
  UNROLL for (int step = 0; step < STAGES - 1; step++)
    if (thread == 0 && step < steps) fetch_weights(step);
  await_previous_kernel();
  UNROLL for (int step = 0; step < STAGES - 1; step++)
    if (thread == 0 && step < steps) fetch_rows(step);

  float sums[ROWS / 8][4] = {};
  pin(sums);
#pragma unroll 1
  for (unsigned step = 0; step < steps; step++) {
    const char *stage = shared + step % STAGES * STAGE;
    unsigned scales[2][LANE_SCALES];
    UNROLL for (int i = 0; i < 2 * LANE_SCALES; i++)
      scales[i % 2][i / 2] = next.of_column[i % 2][i / 2].scale_and_zero(block_of(step, i / 2));
    filled[step % STAGES].await(step / STAGES % 2);
    __syncwarp();
    const Panels rows(stage, PANEL);
    Chunk stored[2];
    UNROLL for (int piece = 0; piece < PIECES; piece++) {
      unsigned weights[4];
      UNROLL for (int half = 0; half < 2; half++) {
        const unsigned start = (thread / 4 * 2 + (half ^ is_swapped)) * COLUMN_BYTES + lane % 4 * COLUMN_BYTES / 4;
        const unsigned place = permuted<COLUMN_BYTES>(start) ^ piece / CHUNK_PIECES * 16;
        if (piece % CHUNK_PIECES == 0) stored[half] = *(const Chunk *)(stage + 2 * PANEL + place);
        UNROLL for (int i = 0; i < 2; i++) {
          const int pair = 2 * (piece % CHUNK_PIECES) + i;
          const unsigned scale = scales[half][piece * LANE_SCALES / PIECES];
          weights[2 * i + half] = quickest_pair<F>(stored[half], pair / 4, pair % 4, scale);
        }
      }
      begin_products();
      multiply<ROWS, true>(sums, weights, rows.at(piece / 4 * PANEL + piece % 4 * 32), 1);
      commit_products();
      if (piece == 2) next = load_scales(step + 1);  // any sooner, the tallest tile would run out of registers
      await_products<1>();
      if (piece == 0 && step) {
        __syncwarp();
        if (lane == 0) emptied[(step - 1) % STAGES].arrive();
      }
      if (const unsigned ahead = step + STAGES - 1; piece == FETCHING_PIECE) {
        // The warps take turns, so that none falls behind.
        if (thread == step * 32 % WIDE_THREADS && ahead < steps) fetch_weights(ahead), fetch_rows(ahead);
        __syncwarp();
      }
    }
  }
  await_products<0>();
  pin(sums);

  if (column >= a.columns) return;
  const int own_row = first_row + lane % 4 * 2, first = (split * a.rows + own_row) * a.columns + column;
  if (a.parts) store_sums((float2 *)a.parts + first / 2, sums, a.rows - own_row, a.columns / 2, is_swapped);
  else store_sums((unsigned *)a.result + first / 2, sums, a.rows - own_row, a.columns / 2, is_swapped);
}

// Gives the rows the order in which the lanes take the terms, and fills their last step with zeros.
template <class F>
DEVICE void arrange_wide(const WideArguments &a) {
  start_next_kernel();
  await_previous_kernel();
  const unsigned item = blockIdx.x * REGION_THREADS + threadIdx.x, row_items = wide_depth(a.depth) / 32;
  const unsigned row = item / row_items, first_term = item % row_items / 4 * WIDE_TERMS + item % 4 * 8;
  if (row >= a.rows) return;
  Chunk of_lane[4] = {};
  UNROLL for (int lane = 0; lane < 4; lane++)
    if (const unsigned term = first_term + 32 * lane; term < a.depth)
      of_lane[lane] = in_quickest_order<F>(((const Chunk *)a.given)[(row * a.depth + term) / 8]);
  UNROLL for (int pair = 0; pair < 4; pair++) {
    Chunk chunk;
    UNROLL for (int lane = 0; lane < 4; lane++) chunk.words[lane] = of_lane[lane].words[pair];
    ((Chunk *)a.arranged)[4 * item + pair] = chunk;
  }
}

// Adds the splits, in a fixed order.
DEVICE void add_parts(const WideArguments &a) {
  start_next_kernel();
  await_previous_kernel();
  const int pairs = a.rows * a.columns / 2, pair = blockIdx.x * REGION_THREADS + threadIdx.x;
  if (pair >= pairs) return;
  float2 sum = {0, 0};
  UNROLL_SOME for (int split = 0; split < a.splits; split++) {
    const float2 part = ((const float2 *)a.parts)[split * pairs + pair];
    sum = {sum.x + part.x, sum.y + part.y};
  }
  ((unsigned *)a.result)[pair] = pack_float16(sum.x, sum.y);
}

#define WIDE_KERNEL(F, rows) \
  KERNEL(WIDE_THREADS) void wide_##rows(PARAMETER(WideArguments) a) { multiply_wide<F, rows>(a); }
#define WIDE_KERNELS(F)                                                                             \
  WIDE_KERNEL(F, 64) WIDE_KERNEL(F, 96) WIDE_KERNEL(F, 128) WIDE_KERNEL(F, 160) WIDE_KERNEL(F, 192) \
  KERNEL(REGION_THREADS) void wide_arrange(PARAMETER(WideArguments) a) { arrange_wide<F>(a); }     \
  KERNEL(REGION_THREADS) void wide_sum(PARAMETER(WideArguments) a) { add_parts(a); }
