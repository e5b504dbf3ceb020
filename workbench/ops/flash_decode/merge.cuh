// Merging partial results: first a block's teams, then the splits, in a cluster or through global memory.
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
// and each has MERGE_BATCH loads under way at once.
template <class Deliver>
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
    for (int part = first_part; part < records.parts; part += MERGE_BATCH << lanes_log2) {
      float4 values[MERGE_BATCH];
      float2 totals[MERGE_BATCH];
      float top = piece.top;
#pragma unroll
      for (int i = 0; i < MERGE_BATCH; i++) {
        int at = part + (i << lanes_log2);  // past the end, the last part is read again and given no weight
        const float *record =
            records.first + (row * records.row_stride + min(at, records.parts - 1) * records.part_stride);
        values[i] = *(const float4 *)(record + column);
        totals[i] = *(const float2 *)(record + VALUE_SIZE);
        if (at >= records.parts) totals[i].x = MINUS_INFINITY;
      }
#pragma unroll
      for (int i = 0; i < MERGE_BATCH; i++) top = maximum(top, totals[i].x);
      piece.rescale(top);
#pragma unroll
      for (int i = 0; i < MERGE_BATCH; i++) piece.add(values[i], totals[i].y, weight(totals[i].x, finite_top(top)));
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
DEVICE float normaliser(const Arguments &a, float sum) {
  return sum == 0 && a.zero_masked_rows ? 0 : __fdividef(1, sum);
}

DEVICE void write_pair(const Arguments &a, int row, int column, float left, float right) {
  char *to = a.output + ((long long)row * a.value_size + column) * ELEMENT_BYTES;
  if (column + 1 < a.value_size && (unsigned long long)to % (2 * ELEMENT_BYTES) == 0) {
    if (IS_FLOAT) *(float2 *)to = {left, right};
    else *(unsigned *)to = pack(left, right);
    return;
  }
  if (column < a.value_size) store_element(to, left);
  if (column + 1 < a.value_size) store_element(to + ELEMENT_BYTES, right);
}

DEVICE void write_log_sum_exp(const Arguments &a, int row, float top, float sum) {
  if (a.log_sum_exp) store_element(a.log_sum_exp + (long long)row * ELEMENT_BYTES, top + logf(sum));
}

DEVICE void write_output(const Arguments &a, const Piece &piece, int row, int column) {
  float factor = normaliser(a, piece.sum);
  write_pair(a, row, column, piece.values.x * factor, piece.values.y * factor);
  write_pair(a, row, column + 2, piece.values.z * factor, piece.values.w * factor);
  if (column == 0) write_log_sum_exp(a, row, piece.top, piece.sum);
}

// The lane's share of the warp's rows, straight from its registers.
DEVICE void write_outputs(const Arguments &a, const Block &block, const Softmax &softmax) {
#pragma unroll
  for (int half = 0; half < LANE_ROWS; half++) {
    int row = upper_row() + 8 * half;
    if (row >= block.rows) continue;
    float factor = normaliser(a, softmax.sum[half]);
#pragma unroll
    for (int piece = 0; piece < VALUE_SIZE / 8; piece++)
      write_pair(a, block.output_row + row, output_column(piece), softmax.outputs[piece][2 * half] * factor,
                 softmax.outputs[piece][2 * half + 1] * factor);
    if (first_column() == 0) write_log_sum_exp(a, block.output_row + row, softmax.top[half], softmax.sum[half]);
  }
}

DEVICE void write_records(float *first, int row_stride, const Block &block, const Softmax &softmax) {
#pragma unroll
  for (int half = 0; half < LANE_ROWS; half++) {
    int row = upper_row() + 8 * half;
    if (row >= block.rows) continue;
    float *record = first + row * row_stride;
#pragma unroll
    for (int piece = 0; piece < VALUE_SIZE / 8; piece++)
      *(float2 *)(record + output_column(piece)) = {softmax.outputs[piece][2 * half],
                                                    softmax.outputs[piece][2 * half + 1]};
    if (first_column() == 0) *(float2 *)(record + VALUE_SIZE) = {softmax.top[half], softmax.sum[half]};
  }
}

DEVICE float *global_record(const Arguments &a, int row, int split) {
  return a.records + (row * a.splits.value + split) * RECORD;
}

// Merges the splits of some rows from global memory into the output.
DEVICE void merge_splits(const Arguments &a, int first_row, int rows, int thread, int threads) {
  Records records = {global_record(a, first_row, 0), rows, a.splits.value * RECORD, a.splits.value, RECORD};
  merge(records, a.merge_lanes_log2, thread, threads,
        [&](const Piece &piece, int row, int column) { write_output(a, piece, first_row + row, column); });
}

DEVICE void join_cluster(const Arguments &a, char *shared) {
  if (threadIdx.x == 0) open_inbox(shared + a.inbox_offset);
  cluster_arrive();
}

DEVICE void merge_teams(const Arguments &a, const Block &block, const Softmax &softmax, char *shared) {
  // Each team leaves its records in its own stages, which it has finished with.
  char *inbox = shared + a.inbox_offset;
  float *stages = (float *)(shared + a.stages_offset), *received = (float *)(inbox + CHUNK);
  int team_stride = a.stages * a.stage_bytes / 4, splits = a.splits.value;
  write_records(stages + threadIdx.x / 32 * team_stride, RECORD, block, softmax);
  if (a.clustered) cluster_wait();  // for every inbox to be open
  __syncthreads();

  // In a cluster, split s answers for rows s, s + splits, and so on. It sends the other rows' records to
  // their splits, then goes round again to merge those that it received.
  Records records = {stages, block.rows, RECORD, a.teams, team_stride};
#pragma unroll 1
  for (bool sending = a.clustered;; sending = false) {
    merge(records, 0, threadIdx.x, blockDim.x, [&](const Piece &piece, int row, int column) {
      if (sending) {
        float *record = received + ((row & -splits) + block.split) * RECORD;
        int owner = row & (splits - 1);
        send(inbox, owner, record + column, piece.values);
        if (column == 0) send(inbox, owner, record + VALUE_SIZE, {piece.top, piece.sum, 0, 0});
      } else if (a.records) {
        piece.store(global_record(a, block.output_row + row, block.split), column);
      } else {
        write_output(a, piece, block.output_row + block.split + row * splits, column);
      }
    });
    if (!sending) return;
    records = {received, divide(block.rows - block.split + splits - 1, a.splits), splits * RECORD, splits, RECORD};
    if (threadIdx.x == 0) expect_in_inbox(inbox, records.rows * splits * (VALUE_SIZE + 4) * sizeof(float));
    await_inbox(inbox);
  }
}

// Takes a block from its warps' running softmaxes to the output, or as far towards it as this kernel goes.
DEVICE void finish(const Arguments &a, const Block &block, Softmax &softmax, char *shared) {
  softmax.total_sums();
  if constexpr (LONE_WARPS) {
    merge_teams(a, block, softmax, shared);
    if (!a.arrivals) return;
    __syncthreads();
    bool last = threadIdx.x == 0 && arrive(a.arrivals + block.index, a.splits.value) == a.splits.value - 1u;
    if (__syncthreads_or(last)) merge_splits(a, block.output_row, block.rows, threadIdx.x, blockDim.x);
  } else if (a.records) {
    write_records(global_record(a, block.output_row, block.split), a.splits.value * RECORD, block, softmax);
  } else {
    write_outputs(a, block, softmax);
  }
}
