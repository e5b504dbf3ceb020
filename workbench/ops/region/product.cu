// The product of up to 16 rows with a matrix of weights, together with the work before it and after it.
//
// Its time is that of reading the weights once, so the kernel's job is to keep them coming. They are constants, so
// a block asks for the first of them while the kernel before it still runs, and only then waits for its rows. A warp
// takes tiles of 16 columns, which the tensor cores see as rows. Each lane loads 16 bytes of a column at a time,
// and reads the rows in the same order, so the weights need no packing of their own.
#include "weights.cuh"

DEVICE void mma(Half, float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) { mma_float16(c, a, b0, b1); }
DEVICE void mma(Brain, float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) { mma_bfloat16(c, a, b0, b1); }

template <class P>
DEVICE int column_of(unsigned tile, unsigned slot) {
  constexpr int RUN = P::DISTANCE / 8;  // tiles whose first halves are neighbours
  return tile / RUN * 2 * P::DISTANCE + tile % RUN * 8 + slot % 8 + slot / 8 * P::DISTANCE;
}

// The scales or the zero points of a block's columns, in shared memory. Half a tile is one run of bytes.
template <class P, int COLUMN_BYTES>
struct Table {
  static constexpr int PITCH = table_pitch(COLUMN_BYTES), HALF_BYTES = half_table_bytes(COLUMN_BYTES);
  char *shared;
  int first_tile;

  DEVICE int start_of(int half) const { return column_of<P>(first_tile + half / 2, half % 2 * 8) * COLUMN_BYTES; }

  DEVICE void copy(const char *tensor, int halves) const {
    constexpr unsigned CHUNKS = blocks_for(8 * COLUMN_BYTES, 16);
#pragma unroll 1
    for (unsigned chunk = threadIdx.x; chunk < halves * CHUNKS; chunk += REGION_THREADS) {
      const unsigned half = chunk / CHUNKS, byte = chunk % CHUNKS * 16;
      const int from = (start_of(half) & -16) + byte, left = min(P::COLUMNS * COLUMN_BYTES - from, 16);
      char *to = shared + half * HALF_BYTES + byte + byte / COLUMN_BYTES * (PITCH - COLUMN_BYTES);
      copy_start_of_chunk(to, tensor + (left > 0 ? from : 0), left > 0 ? left : 0);
    }
  }

  DEVICE const char *column(int half, int slot) const {
    return shared + half * HALF_BYTES + (start_of(half) & 15) + slot * PITCH;
  }
};

// Brings the rows to shared memory, or rearranges them there. Unpacking gives quantised weights in another order,
// which the rows get too. And at 4 bits, lanes read 64 bytes apart, so in every other 128 bytes the chunks change
// places, for other banks.
template <class P, int AT_ONCE>
DEVICE void arrange_rows(char *to, int row_bytes, const char *from, int row_count) {
  constexpr unsigned ROW_CHUNKS = P::DEPTH / 8;
#pragma unroll 1
  for (unsigned first = 0; first < row_count * ROW_CHUNKS; first += AT_ONCE * REGION_THREADS) {
    Chunk chunks[AT_ONCE];
    UNROLL for (int i = 0; i < AT_ONCE; i++)
      if (unsigned chunk = first + i * REGION_THREADS + threadIdx.x; chunk < row_count * ROW_CHUNKS)
        chunks[i] = ((const Chunk *)from)[chunk];
    __syncwarp();
    UNROLL for (int i = 0; i < AT_ONCE; i++) {
      const unsigned chunk = first + i * REGION_THREADS + threadIdx.x, byte = chunk % ROW_CHUNKS * 16;
      Chunk arranged;
      UNROLL for (int j = 0; j < 4; j++) {
        const unsigned *words = chunks[i].words + (P::BITS == 4 ? j / 2 : j / 2 * 2);
        arranged.words[j] = __byte_perm(words[0], words[8 / P::BITS], j % 2 ? 0x7632 : 0x5410);
      }
      if (chunk < row_count * ROW_CHUNKS)
        *(Chunk *)(to + chunk / ROW_CHUNKS * row_bytes + (byte ^ (P::BITS == 4 && byte & 128 ? 32 : 0))) = arranged;
    }
  }
}

// Eight of a column's weights, out of its chunk.
template <class P>
DEVICE void unpack(unsigned (&weights)[4], const Chunk &chunk, int eight, unsigned scale) {
  UNROLL for (int i = 0; i < 4; i++) {
    const unsigned word = chunk.words[P::BITS == 4 ? eight : P::BITS == 8 ? 2 * eight + i / 2 : i];
    if constexpr (P::BITS == 16) weights[i] = word;
    else if (P::BITS == 4 && i % 2) weights[i] = weights_of<P, 4>(word >> 8 * (i / 2), scale);
    else weights[i] = weights_of<P>(word >> 8 * (P::BITS == 4 ? i / 2 : i % 2), scale);
  }
}

// TILE_WARPS warps share the terms of WARP_TILES tiles.
template <class P, bool IS_FEW, int TILE_WARPS, int WARP_TILES, int MOST_STAGES>
DEVICE void multiply_rows(const RegionArguments &a) {
  constexpr bool IS_QUANTISED = P::BITS < 16;
  constexpr int COLUMN_BYTES = P::DEPTH * P::BITS / 8, BLOCKS = P::DEPTH / P::BLOCK_SIZE;
  constexpr int ZERO_BYTES = zero_point_bytes<P>(BLOCKS), HALVES = 2 * WARP_TILES;
  constexpr ProductLayout LAYOUT =
      product_layout(P::DEPTH, P::BITS, P::BLOCK_SIZE, ZERO_BYTES, {TILE_WARPS, WARP_TILES, MOST_STAGES});
  constexpr int STEPS = LAYOUT.steps, RING = LAYOUT.stages, TILES = LAYOUT.tiles, STRIDE = TILE_WARPS * STEP_BYTES;
  constexpr int GROUPS = IS_FEW ? 1 : LAYOUT.most_rows / 8;  // of 8 rows
  constexpr int RING_BYTES = RING * WARP_TILES * STAGE_BYTES;
  // Unpacking takes time, so it should start early. Behind a whole ring of weights, the rows would come late.
  constexpr int EARLY = IS_QUANTISED && RING > 2 ? 2 : RING;
  char *const shared = shared_memory(), *const rows = shared + LAYOUT.left_offset;
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32, own_tile = warp / TILE_WARPS * WARP_TILES;
  const bool is_halved = a.block_rows < a.rows;
  const int first_tile = (blockIdx.x >> is_halved) * TILES;
  const int first_row = (blockIdx.x & is_halved) * a.block_rows, row_count = min(a.block_rows, a.rows - first_row);
  char *const ring = shared + REDUCTION_BYTES + warp * RING_BYTES;
  const int first_byte = warp % TILE_WARPS * STEP_BYTES + lane % 4 * 16;
  const Table<P, 2 * BLOCKS> scales{shared + LAYOUT.scales_offset, first_tile};
  const Table<P, ZERO_BYTES> zero_points{shared + LAYOUT.zero_points_offset, first_tile};

  // A lane reads back only what it copied itself, so the ring needs no barrier.
  const char *columns[HALVES];  // past the last, that one is read again
  UNROLL for (int half = 0; half < HALVES; half++) {
    const int column = column_of<P>(first_tile + own_tile + half / 2, lane / 4 + half % 2 * 8);
    columns[half] = a.tensors[P::WEIGHTS] + (long long)min(column, P::COLUMNS - 1) * COLUMN_BYTES + first_byte;
  }
  auto is_inside = [&](int step) { return COLUMN_BYTES % STRIDE == 0 || first_byte + step * STRIDE < COLUMN_BYTES; };
  auto byte_of = [&](int step) { return is_inside(step) ? first_byte + step * STRIDE : 0; };
  char *stage = ring + lane * 16;  // the oldest, and so the next to be filled
  auto fetch = [&](unsigned step) {
    UNROLL for (int half = 0; half < HALVES; half++) {
      if (step < STEPS) stream_chunk(stage + half * STAGE_BYTES / 2, columns[half], is_inside(step));
      columns[half] += STRIDE;
    }
    commit_copies();
    stage += (step + 1) % RING ? RING_BYTES / RING : RING_BYTES / RING - RING_BYTES;
  };

  // Takes a step's weights out of the ring, and asks for the next that go there.
  // Beyond the end, they or their scales are zeros. They then meet the first terms again, which adds nothing.
  constexpr int EIGHTS = 16 / P::BITS, CHUNK_BLOCKS = IS_QUANTISED ? blocks_for(8 * EIGHTS, P::BLOCK_SIZE) : 0;
  struct Step {
    Chunk chunks[HALVES];
    unsigned scales[HALVES][2];
  };
  auto take = [&](unsigned step) {
    Step taken;
    await_copies<RING - 1>();
    UNROLL for (int half = 0; half < HALVES; half++) {
      taken.chunks[half] = *(const Chunk *)(stage + half * STAGE_BYTES / 2);
      UNROLL for (int i = 0; i < CHUNK_BLOCKS; i++) {
        const unsigned block = (unsigned)byte_of(step) / (P::BLOCK_SIZE * P::BITS / 8) + i, own = 2 * own_tile + half;
        StoredScale<P> stored;
        stored.load(scales.column(own, lane / 4), zero_points.column(own, lane / 4), block);
        taken.scales[half][i] = is_inside(step) ? stored.scale_and_zero(block) : 0;
      }
    }
    fetch(step + RING);
    return taken;
  };

  start_next_kernel();
  if (!a.constant_weights) await_previous_kernel();
  if constexpr (IS_QUANTISED) scales.copy(a.tensors[P::SCALES], 2 * TILES);
  if constexpr (P::HAS_ZERO_POINTS) zero_points.copy(a.tensors[P::ZERO_POINTS], 2 * TILES);
  UNROLL for (int step = 0; step < EARLY; step++) fetch(step);
  await_previous_kernel();

  for (int block = 0; block < a.inner_blocks; block++) P::prepare(a, block, Targets{rows, blockIdx.x > 0});
  const bool is_prepared = !a.tensors[P::LEFT];
  const int row_bytes = is_prepared ? 2 * P::DEPTH : LAYOUT.row_bytes;
  const char *const left = is_prepared ? rows : a.tensors[P::LEFT] + (long long)first_row * 2 * P::DEPTH;
  if constexpr (IS_QUANTISED) {
    if (is_prepared) __syncthreads();
    constexpr int AT_ONCE = !IS_FEW ? 16 : P::DEPTH > 4096 ? 8 : 4;
    arrange_rows<P, AT_ONCE>(rows, row_bytes, left, row_count);
    UNROLL for (int step = EARLY; step < RING; step++) fetch(step);
    await_copies<RING - 1>();
  } else if (!is_prepared) {
    for (unsigned chunk = threadIdx.x; chunk < row_count * (P::DEPTH / 8); chunk += REGION_THREADS)
      copy_chunk(rows + chunk / (P::DEPTH / 8) * row_bytes + chunk % (P::DEPTH / 8) * 16, left + chunk * 16, true);
    commit_copies();
    await_copies<0>();
  }
  __syncthreads();

  const char *const own_rows[2] = {rows + min(lane / 4, row_count - 1) * row_bytes,
                                   rows + min(lane / 4 + 8, row_count - 1) * row_bytes};
  const int swap = P::BITS == 4 && lane & 2 ? 32 : 0;
  constexpr int CHAINS = GROUPS * WARP_TILES > 1 ? 1 : 2;  // of products, each of which waits for the one before
  float sums[WARP_TILES][GROUPS][CHAINS][4] = {};
  auto add_terms = [&](const Step &taken, int step) {
    UNROLL for (int eight = 0; eight < EIGHTS; eight++) {
      unsigned w[HALVES][4];
      UNROLL for (int half = 0; half < HALVES; half++)
        unpack<P>(w[half], taken.chunks[half], eight, taken.scales[half][8 * eight / P::BLOCK_SIZE]);
      UNROLL for (int group = 0; group < GROUPS; group++) {
        const Chunk x = *(const Chunk *)(own_rows[group] + byte_of(step) * EIGHTS + (16 * eight ^ swap));
        UNROLL for (int half = 0; half < HALVES; half += 2)
          UNROLL for (int i = 0; i < 4; i += 2)
            mma(typename P::Element{}, sums[half / 2][group][i / 2 % CHAINS],
                {w[half][i], w[half + 1][i], w[half][i + 1], w[half + 1][i + 1]}, x.words[i], x.words[i + 1]);
      }
    }
  };
#pragma unroll 2
  for (int step = 0; step < STEPS; step++) add_terms(take(step), step);

  // Each warp leaves its sums in its ring, as [tile][row][slot].
  await_copies<0>();
  __syncwarp();
  UNROLL for (int tile = 0; tile < WARP_TILES; tile++)
    UNROLL for (int i = 0; i < 4 * GROUPS; i++) {
      const float(&own)[CHAINS][4] = sums[tile][i / 4];
      const int row = i / 4 * 8 + lane % 4 * 2 + i % 2, slot = lane / 4 + i / 2 % 2 * 8;
      ((float *)(ring + tile * STAGE_BYTES))[row * TILE_COLUMNS + slot] =
          CHAINS > 1 ? own[0][i % 4] + own[CHAINS - 1][i % 4] : own[0][i % 4];
    }
  __syncthreads();
  for (unsigned item = threadIdx.x; item < row_count * TILES * TILE_COLUMNS; item += REGION_THREADS) {
    const int row = item / (TILES * TILE_COLUMNS), tile = item / TILE_COLUMNS % TILES;
    const int first_warp = tile / WARP_TILES * TILE_WARPS;
    const char *first = shared + REDUCTION_BYTES + first_warp * RING_BYTES + tile % WARP_TILES * STAGE_BYTES;
    P::finish(a, first_row + row, column_of<P>(first_tile + tile, item % TILE_COLUMNS), [&](unsigned column) {
      const int slot = column % 8 + column / P::DISTANCE % 2 * 8;
      float sum = 0;
      UNROLL for (int part = 0; part < TILE_WARPS; part++)
        sum += ((const float *)(first + part * RING_BYTES))[row * TILE_COLUMNS + slot];
      return sum;
    });
  }
}

// Where wide.cu does not take many rows, cuBLAS gets the weights as float16, in the left operand's slot.
template <class P>
DEVICE void dequantise_weights(const RegionArguments &a) {
  await_previous_kernel();
  if constexpr (P::BITS < 16) {
    constexpr int BLOCKS = P::DEPTH / P::BLOCK_SIZE;
    const long long eight = blockIdx.x * (long long)REGION_THREADS + threadIdx.x, column = eight / (P::DEPTH / 8);
    if (column >= P::COLUMNS) return;
    const int block = eight % (P::DEPTH / 8) * 8 / P::BLOCK_SIZE;
    const char *zero_points = P::HAS_ZERO_POINTS ? a.tensors[P::ZERO_POINTS] : nullptr;
    StoredScale<P> stored;
    stored.load(a.tensors[P::SCALES] + column * 2 * BLOCKS, zero_points + column * zero_point_bytes<P>(BLOCKS), block);
    const unsigned char *bytes = (const unsigned char *)a.tensors[P::WEIGHTS] + eight * P::BITS;
    Chunk chunk;
    UNROLL for (int i = 0; i < 4; i++) {
      const unsigned pair = P::BITS == 4 ? bytes[i] : bytes[2 * i] | bytes[2 * i + 1] << 8;
      chunk.words[i] = neighbours_of<P>(pair, 0, 0, stored.scale_and_zero(block));
    }
    ((Chunk *)a.tensors[P::LEFT])[eight] = chunk;
  }
}

#define PRODUCT_KERNEL(name, ...) \
  SHARING_KERNEL(REGION_THREADS) void NAMED(name)(PARAMETER(RegionArguments) a) { __VA_ARGS__(a); }
#define PRODUCT_KERNELS(P) \
  PRODUCT_KERNEL(multiply_few, multiply_rows<P, true, FEW_TILE_WARPS, FEW_WARP_TILES, FEW_STAGES>) \
  PRODUCT_KERNEL(multiply_more, multiply_rows<P, false, MORE_TILE_WARPS, MORE_WARP_TILES, MORE_STAGES>) \
  PRODUCT_KERNEL(dequantise, dequantise_weights<P>)
