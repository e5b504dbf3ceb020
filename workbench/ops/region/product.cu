// The product of up to 16 rows with a matrix of weights, together with the work before it and after it.
//
// Its time is that of reading the weights once, so the kernel's job is to keep them coming. They are constants, so
// a block asks for the first of them while the kernel before it still runs, and only then waits for its rows. A warp
// takes a tile of 16 columns, which the tensor cores see as rows. Each lane loads 16 bytes of two columns at a time,
// and reads the rows in the same order, so the weights need no packing of their own.
#include "rows.cu"

using Chunk = Words<16>;

template <class T>
constexpr bool IS_PACKED = false;
template <>
constexpr bool IS_PACKED<unsigned char> = true;

// The scale of one block in the low half, and in the high half what to subtract from its numbers.
// A whole zero point has 1024 added, as the numbers have when they are unpacked.
template <class P>
DEVICE unsigned scale_and_zero(const RegionArguments &a, long long column, int block) {
  constexpr int BLOCKS = P::DEPTH / P::BLOCK_SIZE;
  float zero = 1024 + (1 << (P::BITS - 1));
  if constexpr (P::ZERO_POINTS >= 0) {
    auto *stored = (const typename P::ZeroPoint *)a.tensors[P::ZERO_POINTS];
    if constexpr (IS_PACKED<typename P::ZeroPoint>) {
      int byte = stored[column * blocks_for(BLOCKS * P::BITS, 8) + block * P::BITS / 8];
      zero = 1024 + (byte >> block * P::BITS % 8 & ((1 << P::BITS) - 1));
    } else {
      zero = widened(stored[column * BLOCKS + block]);
    }
  }
  return ((const unsigned short *)a.tensors[P::SCALES])[column * BLOCKS + block] | pack_float16(0, zero);
}

// Two numbers, at bit SHIFT of each half, as float16 weights. 0x6400 is 1024, whose last bit is worth 1, and
// 0x5400 is 64, whose fifth is. So the numbers need no shift of their own, and no conversion.
template <class P, int SHIFT = 0>
DEVICE unsigned weights_of(unsigned numbers, unsigned scale_and_zero) {
  constexpr unsigned BASE = SHIFT ? 0x54005400 : 0x64006400, MASK = (P::BITS == 4 ? 0x000f000f : 0x00ff00ff) << SHIFT;
  unsigned pair = mask_and_flip(numbers, MASK, BASE), zero = __byte_perm(scale_and_zero, 0, 0x3232);
  if (!IS_PACKED<typename P::ZeroPoint>) pair = subtract_float16s(pair, BASE);
  else if (SHIFT) zero = subtract_float16s(zero, 0x63806380);  // 1024 - 64
  return multiply_float16s(subtract_float16s(pair, zero), __byte_perm(scale_and_zero, 0, 0x1010));
}

DEVICE void mma(Half, float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) { mma_float16(c, a, b0, b1); }
DEVICE void mma(Brain, float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) { mma_bfloat16(c, a, b0, b1); }

template <class P>
DEVICE int column_of(int tile, int slot) {
  constexpr int RUN = P::DISTANCE / 8;  // tiles whose first halves are neighbours
  return tile / RUN * 2 * P::DISTANCE + tile % RUN * 8 + slot % 8 + slot / 8 * P::DISTANCE;
}

// Eight terms of the sum, for two columns and for the lane's row of each group of eight.
// Unpacking gives quantised weights in another order, which the rows are then given too.
template <class P, int GROUPS>
DEVICE void add_terms(float (&sums)[2][4], const unsigned (&weights)[2][4], const char *const (&left)[2], int term) {
  UNROLL for (int group = 0; group < GROUPS; group++) {
    Chunk x = *(const Chunk *)(left[group] + 2 * term), y = x;
    constexpr int APART = P::BITS == 4 ? 2 : 1;
    UNROLL for (int i = 0; i < 4 && P::BITS < 16; i++) {
      int word = P::BITS == 4 ? i / 2 : i / 2 * 2;
      y.words[i] = __byte_perm(x.words[word], x.words[word + APART], i % 2 ? 0x7632 : 0x5410);
    }
    UNROLL for (int i = 0; i < 4; i += 2)
      mma(typename P::Element{}, sums[group], {weights[0][i], weights[1][i], weights[0][i + 1], weights[1][i + 1]},
          y.words[i], y.words[i + 1]);
  }
}

// Those of the block's columns, into shared memory.
template <class P, int COLUMNS, int PITCH>
DEVICE void load_scales(const RegionArguments &a, int first_tile, unsigned *scales) {
  constexpr int BLOCKS = P::DEPTH / P::BLOCK_SIZE, COUNT = COLUMNS * BLOCKS, EACH = blocks_for(COUNT, REGION_THREADS);
  unsigned found[EACH];  // all the loads start before any is needed
  UNROLL for (int i = 0; i < EACH; i++) {
    int item = min(i * REGION_THREADS + (int)threadIdx.x, COUNT - 1), slot = item / BLOCKS;
    int column = column_of<P>(first_tile + slot / TILE_COLUMNS, slot % TILE_COLUMNS);
    found[i] = scale_and_zero<P>(a, min(column, P::COLUMNS - 1), item % BLOCKS);
  }
  UNROLL for (int i = 0; i < EACH; i++)
    if (int item = i * REGION_THREADS + threadIdx.x; item < COUNT) scales[item / BLOCKS * PITCH + item % BLOCKS] = found[i];
  __syncthreads();
}

template <class P, bool IS_FEW>
DEVICE void multiply_rows(const RegionArguments &a) {
  constexpr int TILE_WARPS = IS_FEW ? P::FEW_ROWS_WARPS : P::MORE_ROWS_WARPS;
  constexpr int COLUMN_BYTES = P::DEPTH * P::BITS / 8, TILES = REGION_WARPS / TILE_WARPS;
  constexpr ProductLayout LAYOUT = product_layout(P::DEPTH, P::BITS, P::BLOCK_SIZE, TILE_WARPS, MOST_STAGES);
  constexpr int STEPS = LAYOUT.steps, RING = LAYOUT.stages, PITCH = LAYOUT.scale_pitch;
  constexpr int GROUPS = IS_FEW ? 1 : LAYOUT.most_rows / 8;  // of 8 rows
  char *const shared = shared_memory(), *const rows = shared + LAYOUT.left_offset;
  unsigned *const scales = (unsigned *)(shared + LAYOUT.scales_offset);
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32, own_tile = warp / TILE_WARPS;
  const int row_blocks = blocks_for(a.rows, a.block_rows), first_tile = blockIdx.x / row_blocks * TILES;
  const int first_row = blockIdx.x % row_blocks * a.block_rows, row_count = min(a.block_rows, a.rows - first_row);
  char *const ring = shared + REDUCTION_BYTES + warp * RING * STAGE_BYTES;
  const int first_byte = warp % TILE_WARPS * STEP_BYTES + lane % 4 * 16;

  // A lane reads back only what it copied itself, so the ring needs no barrier.
  const char *columns[2];
  bool exists[2];
  UNROLL for (int half = 0; half < 2; half++) {
    int column = column_of<P>(first_tile + own_tile, lane / 4 + 8 * half);
    exists[half] = column < P::COLUMNS;
    columns[half] = a.tensors[P::WEIGHTS] + (exists[half] ? (long long)column * COLUMN_BYTES : 0);
  }
  auto fetch = [&](int step, int stage) {
    int byte = first_byte + step * TILE_WARPS * STEP_BYTES;
    UNROLL for (int half = 0; half < 2 && step < STEPS; half++) {
      bool wanted = exists[half] && byte < COLUMN_BYTES;
      stream_chunk(ring + stage * STAGE_BYTES + (half * 32 + lane) * 16, columns[half] + (wanted ? byte : 0), wanted);
    }
    commit_copies();
  };

  start_next_kernel();
  if (!a.constant_weights) await_previous_kernel();
  UNROLL for (int step = 0; step < RING; step++) fetch(step, step);
  if constexpr (P::BITS < 16) load_scales<P, TILES * TILE_COLUMNS, PITCH>(a, first_tile, scales);

  // Takes a step's weights out of the ring, and asks for the next that go there.
  // Beyond the end, they are zeros. They then meet the first terms again, which adds nothing.
  constexpr int EIGHTS = 16 / P::BITS;
  unsigned weights[EIGHTS][2][4];
  int first_term;
  auto unpack = [&](int step) {
    await_copies<RING - 1>();
    const Chunk *const own = (const Chunk *)(ring + step % RING * STAGE_BYTES) + lane, chunks[2] = {own[0], own[32]};
    const int byte = first_byte + step * TILE_WARPS * STEP_BYTES;
    const bool is_inside = COLUMN_BYTES % (TILE_WARPS * STEP_BYTES) == 0 || byte < COLUMN_BYTES;
    first_term = is_inside ? byte * EIGHTS / 2 : 0;
    UNROLL for (int half = 0; half < 2; half++) {
      if constexpr (P::BITS == 16) {
        UNROLL for (int i = 0; i < 4; i++) weights[0][half][i] = chunks[half].words[i];
      } else {
        const unsigned *own_scales = scales + (own_tile * TILE_COLUMNS + lane / 4 + 8 * half) * PITCH;
        UNROLL for (int eight = 0; eight < EIGHTS; eight++) {
          unsigned scale = is_inside ? own_scales[(unsigned)first_term / P::BLOCK_SIZE + 8 * eight / P::BLOCK_SIZE] : 0;
          UNROLL for (int i = 0; i < 4; i++) {
            unsigned word = chunks[half].words[P::BITS == 4 ? eight : 2 * eight + i / 2];
            if (P::BITS == 4 && i % 2) weights[eight][half][i] = weights_of<P, 4>(word >> 8 * (i / 2), scale);
            else weights[eight][half][i] = weights_of<P>(word >> 8 * (P::BITS == 4 ? i / 2 : i % 2), scale);
          }
        }
      }
    }
    fetch(step + RING, step % RING);
  };
  unpack(0);
  await_previous_kernel();

  for (int block = 0; block < a.inner_blocks; block++) P::prepare(a, block, Targets{rows, blockIdx.x > 0});
  const bool is_prepared = !a.tensors[P::LEFT];
  const int row_bytes = is_prepared ? 2 * P::DEPTH : LAYOUT.row_bytes;
  if (!is_prepared) {
    const char *left = a.tensors[P::LEFT] + (long long)first_row * 2 * P::DEPTH;
    for (int chunk = threadIdx.x; chunk < row_count * (P::DEPTH / 8); chunk += REGION_THREADS) {
      const int row = (unsigned)chunk / (P::DEPTH / 8), byte = (unsigned)chunk % (P::DEPTH / 8) * 16;
      copy_chunk(rows + row * row_bytes + (byte ^ (P::BITS == 4 && byte & 128 ? 32 : 0)), left + chunk * 16, true);
    }
    commit_copies();
    await_copies<0>();
  }
  __syncthreads();

  const char *const left[2] = {rows + min(lane / 4, row_count - 1) * row_bytes,
                               rows + min(lane / 4 + 8, row_count - 1) * row_bytes};
  // At 4 bits, lanes read 64 bytes apart. So in every other 128 bytes the chunks have changed places, for other banks.
  const int swap = P::BITS == 4 && !is_prepared && lane & 2 ? 16 : 0;
  float sums[2][4] = {};
#pragma unroll 2
  for (int step = 0; step < STEPS; step++) {
    UNROLL for (int eight = 0; eight < EIGHTS; eight++)
      add_terms<P, GROUPS>(sums, weights[eight], left, first_term + (8 * eight ^ swap));
    if (step + 1 < STEPS) unpack(step + 1);
  }

  // Each warp leaves its sums in its ring, as [row][slot].
  await_copies<0>();
  __syncwarp();
  UNROLL for (int group = 0; group < GROUPS; group++)
    UNROLL for (int i = 0; i < 4; i++)
      ((float *)ring)[(8 * group + lane % 4 * 2 + i % 2) * TILE_COLUMNS + lane / 4 + 8 * (i / 2)] = sums[group][i];
  __syncthreads();
  for (int item = threadIdx.x; item < row_count * TILES * TILE_COLUMNS; item += REGION_THREADS) {
    const int row = item / (TILES * TILE_COLUMNS), tile = item / TILE_COLUMNS % TILES;
    const char *first = shared + REDUCTION_BYTES + tile * TILE_WARPS * RING * STAGE_BYTES;
    P::finish(a, first_row + row, column_of<P>(first_tile + tile, item % TILE_COLUMNS), [&](unsigned column) {
      const int slot = column % 8 + column / P::DISTANCE % 2 * 8;
      float sum = 0;
      UNROLL for (int part = 0; part < TILE_WARPS; part++)
        sum += ((const float *)(first + part * RING * STAGE_BYTES))[row * TILE_COLUMNS + slot];
      return sum;
    });
  }
}

// For many rows, cuBLAS gets the weights as float16. They go where the left operand would be.
template <class P>
DEVICE void dequantise_weights(const RegionArguments &a) {
  await_previous_kernel();
  if constexpr (P::BITS < 16) {
    const long long eight = blockIdx.x * (long long)REGION_THREADS + threadIdx.x, column = eight / (P::DEPTH / 8);
    if (column >= P::COLUMNS) return;
    const unsigned scale = scale_and_zero<P>(a, column, eight % (P::DEPTH / 8) * 8 / P::BLOCK_SIZE);
    const unsigned char *bytes = (const unsigned char *)a.tensors[P::WEIGHTS] + eight * P::BITS;
    Chunk chunk;
    UNROLL for (int i = 0; i < 4; i++) {
      unsigned numbers = P::BITS == 4 ? bytes[i] | bytes[i] << 12 : bytes[2 * i] | bytes[2 * i + 1] << 16;
      chunk.words[i] = weights_of<P>(numbers, scale);
    }
    ((Chunk *)a.tensors[P::LEFT])[eight] = chunk;
  }
}

#define PRODUCT_KERNEL(name, ...) \
  SHARING_KERNEL(REGION_THREADS) void NAMED(name)(PARAMETER(RegionArguments) a) { __VA_ARGS__(a); }
#define PRODUCT_KERNELS(P) \
  PRODUCT_KERNEL(multiply_few, multiply_rows<P, true>) \
  PRODUCT_KERNEL(multiply_more, multiply_rows<P, false>) \
  PRODUCT_KERNEL(dequantise, dequantise_weights<P>)
