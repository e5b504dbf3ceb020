// Merging partial results: a block's teams, then a cluster's blocks, then the parts in global memory.
// Each level adds in a fixed order, so the result does not depend on which block finishes first.
//
// A partial result is a record of one row: its weighted values, not yet divided, its maximum and its sum.
// These two stay apart, since a log-sum-exp near -3.4e38 would swallow the sum.
#pragma once
#include "softmax.cuh"

// Four columns of a record.
struct Piece {
  float4 values;
  float top, sum;

  DEVICE void store(float *record, int column) const {
    *(float4 *)(record + column) = values;
    if (column == 0) *(float2 *)(record + VALUE_SIZE) = {top, sum};
  }

  DEVICE void rescale(float new_top) {
    float factor = weight(top, finite_top(new_top));
    values = {values.x * factor, values.y * factor, values.z * factor, values.w * factor};
    sum *= factor;
    top = new_top;
  }

  DEVICE void add(float4 other, float other_sum, float factor) {
    values = {values.x + other.x * factor, values.y + other.y * factor, values.z + other.z * factor,
              values.w + other.w * factor};
    sum += other_sum * factor;
  }
};

struct Records {
  const float *first;
  int rows, row_stride, parts, part_stride;
};

// Merges the parts of each row, and calls deliver(piece, row, column). 2^lanes_log2 lanes share a piece,
// and each has BATCH loads under way at once.
template <int BATCH, class Deliver>
DEVICE void merge(Records records, int lanes_log2, int thread, int threads, Deliver deliver) {
  constexpr unsigned ROW_PIECES = VALUE_SIZE / 4;
  int pieces = records.rows * ROW_PIECES, warp_pieces = 32 >> lanes_log2;
  int first_part = lane() >> (5 - lanes_log2);
#pragma unroll 1
  for (int first = thread / 32 * warp_pieces; first < pieces; first += threads >> lanes_log2) {
    int wanted = first + (lane() & (warp_pieces - 1));
    int row = min(wanted, pieces - 1) / ROW_PIECES, column = wanted % ROW_PIECES * 4;
    Piece piece = {{0, 0, 0, 0}, MINUS_INFINITY, 0};
#pragma unroll 1
    for (int part = first_part; part < records.parts; part += BATCH << lanes_log2) {
      float4 values[BATCH];
      float2 totals[BATCH];
      float top = piece.top;
#pragma unroll
      for (int i = 0; i < BATCH; i++) {
        int at = part + (i << lanes_log2);
        const float *record = records.first + row * records.row_stride + at * records.part_stride;
        values[i] = at < records.parts ? *(const float4 *)(record + column) : float4{0, 0, 0, 0};
        totals[i] = at < records.parts ? *(const float2 *)(record + VALUE_SIZE) : float2{MINUS_INFINITY, 0};
      }
#pragma unroll
      for (int i = 0; i < BATCH; i++) top = maximum(top, totals[i].x);
      piece.rescale(top);
#pragma unroll
      for (int i = 0; i < BATCH; i++) piece.add(values[i], totals[i].y, weight(totals[i].x, finite_top(top)));
    }
#pragma unroll 1
    for (int distance = warp_pieces; distance < 32; distance *= 2) {
      auto other = [&](float value) { return __shfl_xor_sync(ALL_LANES, value, distance); };
      piece.rescale(maximum(piece.top, other(piece.top)));
      const float4 &own = piece.values;
      piece.add({other(own.x), other(own.y), other(own.z), other(own.w)}, other(piece.sum), 1);
    }
    if (wanted < pieces && first_part == 0) deliver(piece, row, column);
  }
}

// A sum of 0 is a row of nothing but -inf, and 0 * (1 / 0) is the NaN that Softmax gives it.
DEVICE float normaliser(const Arguments &a, float sum) { return sum == 0 && a.zero_masked_rows ? 0 : __fdividef(1, sum); }

DEVICE void write_pair(const Arguments &a, long long row, int column, float left, float right) {
  char *to = a.output + (row * a.value_size + column) * ELEMENT_BYTES;
  if (column + 1 < a.value_size && (unsigned long long)to % (2 * ELEMENT_BYTES) == 0) {
    if (IS_FLOAT) *(float2 *)to = {left, right};
    else *(unsigned *)to = pack(left, right);
    return;
  }
  if (column < a.value_size) store_element(to, left);
  if (column + 1 < a.value_size) store_element(to + ELEMENT_BYTES, right);
}

DEVICE void write_log_sum_exp(const Arguments &a, long long row, float top, float sum) {
  if (a.log_sum_exp) store_element(a.log_sum_exp + row * ELEMENT_BYTES, top + logf(sum));
}

DEVICE void write_output(const Arguments &a, const Piece &piece, long long row, int column) {
  float factor = normaliser(a, piece.sum);
  write_pair(a, row, column, piece.values.x * factor, piece.values.y * factor);
  write_pair(a, row, column + 2, piece.values.z * factor, piece.values.w * factor);
  if (column == 0) write_log_sum_exp(a, row, piece.top, piece.sum);
}

// The lane's share of the warp's rows, straight from its registers.
DEVICE void write_outputs(const Arguments &a, const Block &block, const Softmax &softmax) {
#pragma unroll
  for (int half = 0; half < 2; half++) {
    int row = upper_row() + 8 * half;
    if (row >= block.rows) continue;
    float factor = normaliser(a, softmax.sum[half]);
#pragma unroll
    for (int piece = 0; piece < VALUE_SIZE / 8; piece++)
      write_pair(a, block.output_row + row, 8 * piece + first_column(), softmax.outputs[piece][2 * half] * factor,
                 softmax.outputs[piece][2 * half + 1] * factor);
    if (first_column() == 0) write_log_sum_exp(a, block.output_row + row, softmax.top[half], softmax.sum[half]);
  }
}

DEVICE void write_records(float *first, int row_stride, const Block &block, const Softmax &softmax) {
#pragma unroll
  for (int half = 0; half < 2; half++) {
    int row = upper_row() + 8 * half;
    if (row >= block.rows) continue;
    float *record = first + row * row_stride;
#pragma unroll
    for (int piece = 0; piece < VALUE_SIZE / 8; piece++)
      *(float2 *)(record + 8 * piece + first_column()) = {softmax.outputs[piece][2 * half],
                                                          softmax.outputs[piece][2 * half + 1]};
    if (first_column() == 0) *(float2 *)(record + VALUE_SIZE) = {softmax.top[half], softmax.sum[half]};
  }
}

DEVICE float *global_record(const Arguments &a, long long row, int part) {
  return a.records + (row * a.parts + part) * RECORD;
}

// Takes a block from its warps' running softmaxes to the output, or as far towards it as this kernel goes.
DEVICE void finish(const Arguments &a, const Block &block, Softmax &softmax) {
  softmax.total_sums();
  // Block `rank` of a cluster answers for rows rank, rank + cluster, and so on.
  int cluster = LONE_WARPS ? a.cluster : 1, cluster_log2 = __ffs(cluster) - 1;
  int rank = block.split & (cluster - 1), part = block.split >> cluster_log2;
  int own_rows = (block.rows - rank + cluster - 1) >> cluster_log2;
  auto own_row = [&](int i) { return block.output_row + rank + i * cluster; };

  if constexpr (LONE_WARPS) {
    auto hand_on = [&](const Piece &piece, int row, int column) {
      if (a.parts == 1) write_output(a, piece, own_row(row), column);
      else piece.store(global_record(a, own_row(row), part), column);
    };
    // Each team leaves its records in its own stages, which it has finished with.
    float *stages = (float *)(shared_memory() + a.stages_offset), *inbox = (float *)(shared_memory() + a.inbox_offset);
    int team_stride = a.stages * a.stage_bytes / 4;
    write_records(stages + threadIdx.x / 32 * team_stride, RECORD, block, softmax);
    __syncthreads();
    if (cluster > 1) cluster_wait();  // for the other blocks to have started
    Records teams = {stages, block.rows, RECORD, (int)blockDim.x / 32, team_stride};
    merge<4>(teams, 0, threadIdx.x, blockDim.x, [&](const Piece &piece, int row, int column) {
      if (cluster == 1) return hand_on(piece, row, column);
      piece.store(in_block(inbox + ((row & -cluster) + rank) * RECORD, row & (cluster - 1)), column);
    });
    if (cluster > 1) {
      cluster_publish();
      cluster_wait();
      merge<4>({inbox, own_rows, cluster * RECORD, cluster, RECORD}, 0, threadIdx.x, blockDim.x, hand_on);
    }
  } else if (a.parts == 1) {
    write_outputs(a, block, softmax);
  } else {
    write_records(global_record(a, block.output_row, part), a.parts * RECORD, block, softmax);
  }
  if (!LONE_WARPS || !a.arrivals || own_rows == 0) return;

  __syncthreads();
  bool last = threadIdx.x == 0 && arrive(a.arrivals + block.index * cluster + rank, a.parts) == a.parts - 1u;
  if (!__syncthreads_or(last)) return;
  Records parts = {global_record(a, own_row(0), 0), own_rows, cluster * a.parts * RECORD, a.parts, RECORD};
  merge<MERGE_BATCH>(parts, a.merge_lanes_log2, threadIdx.x, blockDim.x,
           [&](const Piece &piece, int row, int column) { write_output(a, piece, own_row(row), column); });
}
