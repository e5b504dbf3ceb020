// How the weights of product.cu come to a warp: through a ring in shared memory, with their scales beside it.
//
// A warp takes tiles of 16 columns, which the tensor cores see as rows. Each lane copies 16 bytes of a column at a
// time, so the weights need no packing of their own.
#pragma once
#include "weights.cuh"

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

// S::TILE_WARPS warps share the terms of S::WARP_TILES tiles.
template <class P, class S>
struct Ring {
  static constexpr int BLOCKS = P::DEPTH / P::BLOCK_SIZE, ZERO_BYTES = zero_point_bytes<P>(BLOCKS);
  static constexpr ProductLayout LAYOUT =
      product_layout(P::DEPTH, P::BITS, P::BLOCK_SIZE, ZERO_BYTES, {S::TILE_WARPS, S::WARP_TILES, S::STAGES, S::HOLDS});
  static constexpr int STEPS = LAYOUT.steps, STAGES = LAYOUT.stages, TILES = LAYOUT.tiles;
  static constexpr int SCALES_OFFSET = LAYOUT.scales_offset, ZERO_POINTS_OFFSET = LAYOUT.zero_points_offset;
  static constexpr int HALVES = 2 * S::WARP_TILES, HALF_BYTES = STAGE_BYTES / 2, BYTES = STAGES * HALVES * HALF_BYTES;
  static constexpr int COLUMN_BYTES = P::DEPTH * P::BITS / 8, STRIDE = S::TILE_WARPS * STEP_BYTES;
  static constexpr int EIGHTS = 16 / P::BITS;  // of terms, in a lane's share of a step

  // A lane's weights of one step, in float16, and where in a row the terms of each eight start.
  struct Step {
    unsigned weights[EIGHTS][HALVES][4];
    int terms[EIGHTS];
  };

  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const int own_tile = warp / S::TILE_WARPS * S::WARP_TILES, warp_byte = warp % S::TILE_WARPS * STEP_BYTES;
  const Table<P, 2 * BLOCKS> scales;
  const Table<P, ZERO_BYTES> zero_points;
  char *const start;
  char *oldest;                 // the lane's place in the stage that is filled next
  const char *columns[HALVES];  // past the last, that one is read again

  DEVICE Ring(const RegionArguments &a, char *shared, int first_tile)
      : scales{shared + SCALES_OFFSET, first_tile},
        zero_points{shared + ZERO_POINTS_OFFSET, first_tile},
        start(shared + REDUCTION_BYTES + warp * BYTES),
        oldest(start + lane * 16) {
    UNROLL for (int half = 0; half < HALVES; half++) {
      const int column = column_of<P>(first_tile + own_tile + half / 2, lane / 4 + half % 2 * 8);
      columns[half] = a.tensors[P::WEIGHTS] + (long long)min(column, P::COLUMNS - 1) * COLUMN_BYTES + own_byte(0);
    }
  }

  DEVICE int own_byte(int step) const { return step * STRIDE + warp_byte + lane % 4 * 16; }
  static DEVICE bool is_inside(int byte) { return COLUMN_BYTES % STRIDE == 0 || byte < COLUMN_BYTES; }

  // Past the end of a column, the weights or their scale are zeros. They meet the first terms, which adds nothing.
  static DEVICE int term_at(int byte) { return is_inside(byte) ? byte * EIGHTS / 2 : 0; }

  DEVICE unsigned scale_at(int half, int byte, int later_terms = 0) const {
    const unsigned block = unsigned(term_at(byte)) / P::BLOCK_SIZE + later_terms / P::BLOCK_SIZE;
    StoredScale<P> stored;
    stored.load(scales.column(2 * own_tile + half, lane / 4), zero_points.column(2 * own_tile + half, lane / 4), block);
    return is_inside(byte) ? stored.scale_and_zero(block) : 0;
  }

  // They arrive with the first step, and are the whole block's.
  DEVICE void fetch_tables(const RegionArguments &a) const {
    if constexpr (P::BITS < 16) scales.copy(a.tensors[P::SCALES], 2 * TILES);
    if constexpr (P::HAS_ZERO_POINTS) zero_points.copy(a.tensors[P::ZERO_POINTS], 2 * TILES);
  }

  DEVICE void fetch(unsigned step) {
    UNROLL for (int half = 0; half < HALVES; half++) {
      if (step < STEPS) stream_chunk(oldest + half * HALF_BYTES, columns[half], is_inside(own_byte(step)));
      columns[half] += STRIDE;
    }
    commit_copies();
    oldest += (step + 1) % STAGES ? BYTES / STAGES : BYTES / STAGES - BYTES;
  }

  // Takes a step out, and asks for the next that goes there. A lane reads only what it copied itself, so this needs
  // no barrier. Quantised weights are unpacked in the order that is quickest, which arrange_rows() gives the rows too.
  DEVICE Step take(unsigned step) {
    Step taken;
    Chunk chunks[HALVES];
    unsigned own_scales[HALVES][EIGHTS];
    await_copies<STAGES - 1>();
    UNROLL for (int half = 0; half < HALVES; half++) {
      chunks[half] = *(const Chunk *)(oldest + half * HALF_BYTES);
      UNROLL for (int eight = 0; eight < EIGHTS && P::BITS < 16; eight++)
        own_scales[half][eight] = scale_at(half, own_byte(step), 8 * eight);
    }
    fetch(step + STAGES);
    UNROLL for (int eight = 0; eight < EIGHTS; eight++) {
      taken.terms[eight] = term_at(own_byte(step)) + (8 * eight ^ (P::BITS == 4 && lane & 2 ? 16 : 0));
      UNROLL for (int half = 0; half < HALVES; half++)
        UNROLL for (int i = 0; i < 4; i++)
          taken.weights[eight][half][i] = quickest_pair<P>(chunks[half], eight, i, own_scales[half][eight]);
    }
    return taken;
  }

  // A quantised step of a ring that holds them all, in the order of dense weights. The copies must be visible.
  DEVICE Step unpack_in_order(int step) const {
    Step taken;
    UNROLL for (int eight = 0; eight < EIGHTS; eight++) {
      const int place = (4 * eight + lane % 4) * P::BITS, byte = step * STRIDE + warp_byte + place;
      taken.terms[eight] = term_at(byte);
      UNROLL for (int half = 0; half < HALVES; half++) {
        const char *column = start + (step * HALVES + half) * HALF_BYTES + lane / 4 * STEP_BYTES;
        const unsigned *words = (const unsigned *)(column + place), scale = scale_at(half, byte);
        UNROLL for (int i = 0; i < 4; i++)
          taken.weights[eight][half][i] = computed_here(neighbours_of<P>(words[0], words[P::BITS / 8], i, scale));
      }
    }
    return taken;
  }
};

// Brings the rows to shared memory, or rearranges them there, in the order of Ring::take(). At 4 bits, lanes read
// 64 bytes apart, so in every other 128 bytes the chunks also change places, for other banks.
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
      const Chunk arranged = in_quickest_order<P>(chunks[i]);
      if (chunk < row_count * ROW_CHUNKS)
        *(Chunk *)(to + chunk / ROW_CHUNKS * row_bytes + (byte ^ (P::BITS == 4 && byte & 128 ? 32 : 0))) = arranged;
    }
  }
}
