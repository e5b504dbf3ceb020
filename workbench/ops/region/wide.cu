// Hopper's product of many rows with quantised weights, which become float16 only in the registers.
//
// The tensor cores set the pace. Each group of four warps takes 64 columns, which the tensor cores see as rows, and
// unpacks their next 32 terms while the last are multiplied. A block's columns share its rows in shared memory.
#include "hopper.cuh"
#include "weights.cuh"

DEVICE void store_pair(float2 &to, float first, float second) { to = {first, second}; }
DEVICE void store_pair(unsigned &to, float first, float second) { to = pack_float16(first, second); }

// A lane has two neighbouring columns, in two of every eight rows.
template <class Pair, int EIGHTS>
DEVICE void store_sums(Pair *to, const float (&sums)[EIGHTS][4], int rows, int pitch) {
  UNROLL for (int i = 0; i < 2 * EIGHTS; i++)
    if (const int row = i / 2 * 8 + i % 2; row < rows)
      store_pair(to[row * pitch], sums[i / 2][i % 2], sums[i / 2][2 + i % 2]);
}

template <class F, int ROWS>
DEVICE void multiply_wide(const WideArguments &a) {
  constexpr int STAGES = wide_stages(F::BITS), STAGE = wide_stage_bytes(ROWS, F::BITS), PANEL = ROWS * 128;
  constexpr int COLUMN_BYTES = WIDE_TERMS * F::BITS / 8, COLUMN_CHUNKS = COLUMN_BYTES / 16;
  constexpr int LANE_SCALES = F::BLOCK_SIZE < 32 ? 2 : 1;  // lane t of each four loads those of terms 32 t and on
  char *const unaligned = shared_memory(), *const shared = unaligned + (-shared_address(unaligned) % PANEL_ALIGNMENT);
  Signal *const filled = (Signal *)(shared + STAGES * STAGE);
  const unsigned thread = threadIdx.x, lane = thread % 32, slot = lane / 4;
  const int row_tiles = blocks_for(a.rows, ROWS), split = blockIdx.x / row_tiles % a.splits;
  const int first_row = blockIdx.x % row_tiles * ROWS;
  const int column = blockIdx.x / row_tiles / a.splits * WIDE_COLUMNS + thread / 4 * 2;  // the first of the lane's two
  const int all_steps = blocks_for(a.depth, WIDE_TERMS), blocks = (unsigned)a.depth / F::BLOCK_SIZE;
  const int first_step = all_steps * split / a.splits, steps = all_steps * (split + 1) / a.splits - first_step;
  const int read_column = min(column, a.columns - 2), stored_bytes = a.depth * F::BITS / 8;

  // Four lanes read the same chunk, so neighbouring fours keep theirs in different banks.
  auto chunk_at = [&](char *stage, int half, unsigned chunk) {
    char *own = stage + 2 * PANEL + (thread / 32 * 16 + 8 * half + slot) * COLUMN_BYTES;
    return own + (chunk ^ (F::BITS == 4 ? slot & 2 : slot % 4 * 2)) * 16;
  };
  // Past the end of the terms, the rows are zeros.
  auto fetch = [&](int step) {
    char *stage = shared + (unsigned)step % STAGES * STAGE;
    if (step < steps) {
      UNROLL for (int i = 0; i < COLUMN_CHUNKS / 2; i++) {
        const int chunk = i / 2 * 4 + lane % 4, byte = (first_step + step) * COLUMN_BYTES + chunk * 16;
        const char *from = a.weights + (read_column + i % 2) * stored_bytes + min(byte, stored_bytes - 16);
        stream_chunk(chunk_at(stage, i % 2, chunk), from, true);
      }
      if (Signal &signal = filled[(unsigned)step % STAGES]; thread == 0) {
        const int first_term = (first_step + step) * WIDE_TERMS;
        signal.arrive_expecting(2 * PANEL);
        UNROLL for (int panel = 0; panel < 2; panel++)
          copy_panel(stage + panel * PANEL, &a.left, first_term + 64 * panel, first_row, 0, signal);
      }
    }
    commit_copies();
  };

  struct Scales {
    StoredScale<F> of_column[2][LANE_SCALES];
  };
  auto block_of = [&](int step, int i) {
    return min(int(((first_step + step) * WIDE_TERMS + lane % 4 * 32 + 16 * i) / F::BLOCK_SIZE), blocks - 1);
  };
  auto load_scales = [&](int step) {
    Scales scales;
    UNROLL for (int i = 0; i < 2 * LANE_SCALES; i++) {
      const int own = read_column + i % 2;
      const char *zero_points = a.zero_points + own * zero_point_bytes<F>(blocks);
      scales.of_column[i % 2][i / 2].load(a.scales + own * 2 * blocks, zero_points, block_of(step, i / 2));
    }
    return scales;
  };

  if (thread == 0) {
    prefetch_map(&a.left);
    UNROLL for (int stage = 0; stage < STAGES; stage++) filled[stage].open(1);
  }
  __syncthreads();
  start_next_kernel();
  await_previous_kernel();
  Scales next = load_scales(0);
#pragma unroll 1
  for (int i = 0; i < STAGES - 1; i++) fetch(i);

  float sums[ROWS / 8][4] = {};
  pin(sums);
#pragma unroll 1
  for (int step = 0; step < steps; step++) {
    char *stage = shared + (unsigned)step % STAGES * STAGE;
    unsigned scales[2][LANE_SCALES];
    UNROLL for (int i = 0; i < 2 * LANE_SCALES; i++)
      scales[i % 2][i / 2] = next.of_column[i % 2][i / 2].scale_and_zero(block_of(step, i / 2));
    await_copies<STAGES - 2>();
    filled[(unsigned)step % STAGES].await((unsigned)step / STAGES % 2);
    __syncwarp();
    const Panels rows(stage, PANEL);
    UNROLL for (int quarter = 0; quarter < 4; quarter++) {
      unsigned weights[2][4];
      UNROLL for (int i = 0; i < 2; i++)
        UNROLL for (int half = 0; half < 2; half++) {
          const unsigned scale = __shfl_sync(0xffffffff, scales[half][i % LANE_SCALES], slot * 4 + quarter);
          const Chunk chunk = *(const Chunk *)chunk_at(stage, half, (2 * quarter + i) * F::BITS / 8);
          UNROLL for (int eight = 0; eight < 2; eight++) {
            const unsigned *words = chunk.words + (F::BITS == 4 ? 2 * i + eight : 2 * eight);
            weights[i][2 * eight + half] = neighbours_of<F>(words[0], words[F::BITS / 8], lane % 4, scale);
          }
        }
      begin_products();
      UNROLL for (int i = 0; i < 2; i++)
        multiply<ROWS, true>(sums, weights[i], rows.at(quarter / 2 * PANEL + quarter % 2 * 64 + 32 * i), 1);
      commit_products();
      if (quarter == 0) next = load_scales(step + 1);
      await_products<1>();
      if (quarter == 1) {
        __syncthreads();  // all have finished with the stage before
        fetch(step + STAGES - 1);
      }
    }
  }
  await_products<0>();
  pin(sums);

  if (column >= a.columns) return;
  const int own_row = first_row + lane % 4 * 2, first = (split * a.rows + own_row) * a.columns + column;
  if (a.parts) store_sums((float2 *)a.parts + first / 2, sums, a.rows - own_row, a.columns / 2);
  else store_sums((unsigned *)a.result + first / 2, sums, a.rows - own_row, a.columns / 2);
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

#define WIDE_KERNELS(F)                                                                        \
  KERNEL(WIDE_THREADS) void wide_64(PARAMETER(WideArguments) a) { multiply_wide<F, 64>(a); }   \
  KERNEL(WIDE_THREADS) void wide_128(PARAMETER(WideArguments) a) { multiply_wide<F, 128>(a); } \
  KERNEL(REGION_THREADS) void wide_sum(PARAMETER(WideArguments) a) { add_parts(a); }
