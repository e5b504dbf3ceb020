// The constants of one compiled image. The build defines:
//   ELEMENT               the ONNX number of the element type
//   KEY_SIZE, VALUE_SIZE  head sizes, multiples of 16; smaller heads are padded with zeros
//   TEAM_WARPS            warps that share each tile of K and V, and take up to 16 rows each
//   TILE_KEYS             keys in a tile
//   PRECISE               1 where float32 keeps its full precision, 0 where it is rounded to TF32
//   KEY_CODES, VALUE_CODES  where K and V have 8 bits, their exact head sizes, and else 0
#pragma once
#include "arguments.h"
#include "ptx.cuh"

constexpr bool IS_FLOAT = ELEMENT == 1, IS_FLOAT16 = ELEMENT == 10;
constexpr int ELEMENT_BYTES = IS_FLOAT ? 4 : 2;

constexpr int TEAM_THREADS = 32 * TEAM_WARPS;
constexpr int BLOCK_ROWS = ROWS_OF_BLOCK(TEAM_WARPS, KEY_CODES);
constexpr int LANE_ROWS = BLOCK_ROWS / TEAM_WARPS / 8;  // 2, or 1 where a warp leaves its lower 8 rows empty
// A block is several teams of one warp, which take different keys, or one team of several warps.
constexpr bool LONE_WARPS = TEAM_WARPS == 1;
constexpr int MAX_THREADS = LONE_WARPS ? 32 * MAX_TEAMS : TEAM_THREADS;

constexpr int KEY_BYTES = KEY_SIZE * ELEMENT_BYTES, VALUE_BYTES = VALUE_SIZE * ELEMENT_BYTES;
// A stage holds K, then V, then the terms.
constexpr int VALUES_OFFSET = KEY_CODES ? QUANTIZED_TILE_BYTES(TILE_KEYS, KEY_SIZE) : TILE_KEYS * ROW_PITCH(KEY_BYTES);
constexpr int RECORD = VALUE_SIZE + RECORD_PADDING;

constexpr unsigned ALL_LANES = 0xffffffff;
#define MINUS_INFINITY __uint_as_float(0xff800000)

// A warp holds 16 rows by 8 * PIECES columns as the tensor cores do: element i of piece p is in
// row upper_row() + 8 * (i / 2) and column 8 * p + first_column() + i % 2.
using Scores = float[TILE_KEYS / 8][4];
using Outputs = float[VALUE_SIZE / 8][4];

DEVICE int lane() { return threadIdx.x % 32; }
DEVICE int team_thread() { return threadIdx.x % TEAM_THREADS; }
DEVICE int warp_row() { return team_thread() / 32 * WARP_ROWS; }
DEVICE int upper_row() { return warp_row() + lane() / 4; }
DEVICE int first_column() { return lane() % 4 * 2; }

// Where a piece of the outputs starts. From 8-bit values, a lane gets one quarter of the row.
DEVICE int output_column(int piece) {
  return VALUE_CODES ? lane() % 4 * (VALUE_SIZE / 4) + 2 * piece : 8 * piece + first_column();
}

// A lane's place in a tile whose rows are WIDTH bytes. The same column of eight rows must fall in different banks:
// padded rows see to that by themselves, and the others have their chunks permuted by the row's number.
template <int WIDTH>
struct TilePosition {
  static constexpr int PITCH = ROW_PITCH(WIDTH);
  int row_start, column;

  DEVICE TilePosition(int row, int byte)
      : row_start(row * PITCH), column(PITCH == WIDTH ? byte ^ (row & 7) * CHUNK : byte) {}

  // Moved by a multiple of 8 rows and, from the first 32 bytes, by a multiple of 32 bytes.
  DEVICE int offset(int rows = 0, int bytes = 0) const {
    if (PITCH == WIDTH) return row_start + (column ^ bytes % 128) + (rows * PITCH + bytes / 128 * 128);
    return row_start + column + (rows * PITCH + bytes);
  }
};

template <class Visit>
DEVICE void each_score(Scores &scores, Visit visit) {  // visit(score, 0 or 1 for the row, column - first_column())
#pragma unroll
  for (int piece = 0; piece < TILE_KEYS / 8; piece++)
#pragma unroll
    for (int i = 0; i < 2 * LANE_ROWS; i++) visit(scores[piece][i], i / 2, 8 * piece + i % 2);
}

DEVICE void team_sync() { LONE_WARPS ? __syncwarp() : __syncthreads(); }

// Synchronises the team. `vote` is the same throughout a warp.
DEVICE bool team_any(bool vote) { return LONE_WARPS ? (__syncwarp(), vote) : __syncthreads_or(vote); }

DEVICE unsigned pack(float low, float high) { return IS_FLOAT16 ? pack_float16(low, high) : pack_bfloat16(low, high); }

DEVICE unsigned element_bits(const char *from) {
  return IS_FLOAT ? *(const unsigned *)from : *(const unsigned short *)from;
}

DEVICE float widen_element(unsigned bits) {
  return IS_FLOAT16 ? widen_float16(bits) : __uint_as_float(IS_FLOAT ? bits : bits << 16);
}

DEVICE float load_element(const char *from) { return widen_element(element_bits(from)); }

DEVICE void store_element(char *to, float value) {
  if (IS_FLOAT) *(float *)to = value;
  else *(unsigned short *)to = pack(value, 0);
}

// exp(score - top). Subtracting first keeps a mask of -3.4e38 from overflowing under the factor.
DEVICE float weight(float score, float top) { return power_of_two((score - top) * 1.44269504089f); }

// The maximum to subtract: a row with nothing but -inf so far gets weights of 0, not NaN.
DEVICE float finite_top(float top) { return top == MINUS_INFINITY ? 0 : top; }

DEVICE int divide(unsigned number, const Divisor &by) { return (unsigned long long)number * by.multiplier >> by.shift; }

// The share of the work that falls to this block.
struct Block {
  int split, index;  // `index` counts the blocks of one split
  int batch, kv_head, first_row, rows, output_row;

  DEVICE Block(const Arguments &a) {
    index = divide(blockIdx.x, a.splits);
    split = blockIdx.x - index * a.splits.value;
    int head = divide(index, a.row_tiles);
    // Last rows first: under a causal mask they take longest.
    first_row = ((head + 1) * a.row_tiles.value - 1 - index) * BLOCK_ROWS;
    rows = min(BLOCK_ROWS, a.rows - first_row);
    batch = divide(head, a.kv_heads);
    kv_head = head - batch * a.kv_heads.value;
    output_row = head * a.rows + first_row;
  }

  DEVICE long long head(int batch_heads) const { return batch * batch_heads + kv_head; }
};
