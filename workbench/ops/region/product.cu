// The product of up to 16 rows with a matrix of weights, together with the work before it and after it.
//
// Its time is that of reading the weights once, so the kernel's job is to keep them coming. They are constants, so
// a block asks for the first of them while the kernel before it still runs, and only then waits for its rows.
// A small quantised layer is even unpacked before that wait, and held in registers.
#include "ring.cuh"

DEVICE void mma(Half, float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) { mma_float16(c, a, b0, b1); }
DEVICE void mma(Brain, float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) { mma_bfloat16(c, a, b0, b1); }

// The fields of ProductShares.
template <int TILE_WARPS_, int WARP_TILES_, int STAGES_, bool HOLDS_, bool IS_LATE_>
struct Shares {
  static constexpr int TILE_WARPS = TILE_WARPS_, WARP_TILES = WARP_TILES_, STAGES = STAGES_;
  static constexpr bool HOLDS = HOLDS_, IS_LATE = IS_LATE_;
};

// A warp's sums for GROUPS of 8 rows.
template <class P, int TILES, int GROUPS>
struct Sums {
  static constexpr int CHAINS = GROUPS * TILES > 1 ? 1 : 2;  // of products, each of which waits for the one before
  float of_tile[TILES][GROUPS][CHAINS][4] = {};

  template <int EIGHTS>
  DEVICE void add(const unsigned (&weights)[EIGHTS][2 * TILES][4], const int (&terms)[EIGHTS],
                  const char *const *rows) {
    UNROLL for (int eight = 0; eight < EIGHTS; eight++)
      UNROLL for (int group = 0; group < GROUPS; group++) {
        const Chunk x = *(const Chunk *)(rows[group] + 2 * terms[eight]);
        UNROLL for (int n = 0; n < 2 * TILES; n++) {
          const int tile = n / 2, i = n % 2 * 2;
          const unsigned *upper = weights[eight][2 * tile] + i, *lower = weights[eight][2 * tile + 1] + i;
          mma(typename P::Element{}, of_tile[tile][group][n % CHAINS], {upper[0], lower[0], upper[1], lower[1]},
              x.words[i], x.words[i + 1]);
        }
      }
  }

  // As [tile][row][slot].
  DEVICE void store(char *to, int lane) const {
    UNROLL for (int tile = 0; tile < TILES; tile++)
      UNROLL for (int i = 0; i < 4 * GROUPS; i++) {
        const float(&own)[CHAINS][4] = of_tile[tile][i / 4];
        const int row = i / 4 * 8 + lane % 4 * 2 + i % 2, slot = lane / 4 + i / 2 % 2 * 8;
        ((float *)(to + tile * STAGE_BYTES))[row * TILE_COLUMNS + slot] =
            CHAINS > 1 ? own[0][i % 4] + own[CHAINS - 1][i % 4] : own[0][i % 4];
      }
  }
};

template <class P, bool IS_FEW, class S>
DEVICE void multiply_rows(const RegionArguments &a) {
  using R = Ring<P, S>;
  constexpr ProductLayout LAYOUT = R::LAYOUT;
  constexpr int MOST_ROWS = IS_FEW ? FEW_ROWS : LAYOUT.most_rows, ROW_CHUNKS = P::DEPTH / 8;
  constexpr bool ARRANGES = P::BITS < 16 && !S::HOLDS;
  // Unpacking takes time, so it should start early. Behind a whole ring of weights, the rows would come late.
  constexpr int EARLY = ARRANGES && R::STAGES > 2 ? 2 : R::STAGES;
  char *const shared = shared_memory(), *const rows = shared + LAYOUT.left_offset;
  const bool is_halved = a.block_rows < a.rows;
  const int first_tile = (blockIdx.x >> is_halved) * R::TILES;
  const int first_row = (blockIdx.x & is_halved) * a.block_rows, row_count = min(a.block_rows, a.rows - first_row);
  R ring(a, shared, first_tile);

  if (!S::IS_LATE) start_next_kernel();
  if (!a.constant_weights) await_previous_kernel();
  ring.fetch_tables(a);
  UNROLL for (int step = 0; step < EARLY; step++) ring.fetch(step);
  typename R::Step held[S::HOLDS ? R::STEPS : 1];
  if constexpr (S::HOLDS) {
    await_copies<0>();
    __syncthreads();
    UNROLL for (int step = 0; step < R::STEPS; step++) held[step] = ring.unpack_in_order(step);
  }
  await_previous_kernel();
  if (S::IS_LATE) start_next_kernel();

  for (int block = 0; block < a.inner_blocks; block++) P::prepare(a, block, Targets{rows, blockIdx.x > 0});
  const bool is_prepared = !a.tensors[P::LEFT];
  const int row_bytes = is_prepared ? 2 * P::DEPTH : LAYOUT.row_bytes;
  const char *const left = is_prepared ? rows : a.tensors[P::LEFT] + (long long)first_row * 2 * P::DEPTH;
  if constexpr (ARRANGES) {
    constexpr int ALL = blocks_for(MOST_ROWS * ROW_CHUNKS, REGION_THREADS), SOME = !IS_FEW ? 16 : ALL > 8 ? 8 : 4;
    if (is_prepared) __syncthreads();
    arrange_rows<P, (ALL < SOME ? ALL : SOME)>(rows, row_bytes, left, row_count);
    UNROLL for (int step = EARLY; step < R::STAGES; step++) ring.fetch(step);
    await_copies<R::STAGES - 1>();
  } else if (!is_prepared) {
    for (unsigned chunk = threadIdx.x; chunk < row_count * ROW_CHUNKS; chunk += REGION_THREADS)
      copy_chunk(rows + chunk / ROW_CHUNKS * row_bytes + chunk % ROW_CHUNKS * 16, left + chunk * 16, true);
    commit_copies();
    await_copies<0>();
  }
  __syncthreads();

  const char *const own_rows[2] = {rows + min(ring.lane / 4, row_count - 1) * row_bytes,
                                   rows + min(ring.lane / 4 + 8, row_count - 1) * row_bytes};
  Sums<P, S::WARP_TILES, blocks_for(MOST_ROWS, 8)> sums;
  if constexpr (S::HOLDS) {
    UNROLL for (int step = 0; step < R::STEPS; step++) sums.add(held[step].weights, held[step].terms, own_rows);
  } else {
#pragma unroll 2
    for (int step = 0; step < R::STEPS; step++) {
      const auto taken = ring.take(step);
      sums.add(taken.weights, taken.terms, own_rows);
    }
  }

  await_copies<0>();
  __syncwarp();
  sums.store(ring.start, ring.lane);
  __syncthreads();
  for (unsigned item = threadIdx.x; item < row_count * R::TILES * TILE_COLUMNS; item += REGION_THREADS) {
    const int row = item / (R::TILES * TILE_COLUMNS), tile = item / TILE_COLUMNS % R::TILES;
    const int first_warp = tile / S::WARP_TILES * S::TILE_WARPS;
    const char *first = shared + REDUCTION_BYTES + first_warp * R::BYTES + tile % S::WARP_TILES * STAGE_BYTES;
    P::finish(a, first_row + row, column_of<P>(first_tile + tile, item % TILE_COLUMNS), [&](unsigned column) {
      const int slot = column % 8 + column / P::DISTANCE % 2 * 8;
      float sum = 0;
      UNROLL for (int part = 0; part < S::TILE_WARPS; part++)
        sum += ((const float *)(first + part * R::BYTES))[row * TILE_COLUMNS + slot];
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

#define SHARES(rows) Shares<rows##_TILE_WARPS, rows##_WARP_TILES, rows##_STAGES, rows##_HOLDS, rows##_IS_LATE>
#define PRODUCT_KERNEL(name, ...) \
  SHARING_KERNEL(REGION_THREADS) void NAMED(name)(PARAMETER(RegionArguments) a) { __VA_ARGS__(a); }
#define PRODUCT_KERNELS(P) \
  PRODUCT_KERNEL(multiply_few, multiply_rows<P, true, SHARES(FEW)>) \
  PRODUCT_KERNEL(multiply_more, multiply_rows<P, false, SHARES(MORE)>) \
  PRODUCT_KERNEL(dequantise, dequantise_weights<P>)
