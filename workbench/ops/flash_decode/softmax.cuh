// The online softmax of a warp's rows.
#pragma once
#include "layout.cuh"

// For each of the lane's rows: a score near the highest so far, the sum of exp(score - top), and the values
// under the same weights.
struct Softmax {
  float top[2] = {MINUS_INFINITY, MINUS_INFINITY};
  float sum[2] = {};  // over this lane's columns only, until total_sums()
  Outputs outputs = {};

  // Whether any score of the tile would get a weight above zero. The same throughout the warp.
  DEVICE bool is_moved_by(const float (&tile_top)[2]) const {
    constexpr float UNDERFLOW = 104;  // exp(-104) is 0 in float32
    bool moved = false;
#pragma unroll
    for (int row = 0; row < LANE_ROWS; row++)
      moved |= tile_top[row] != MINUS_INFINITY && !(tile_top[row] < top[row] - UNDERFLOW);
    return __any_sync(ALL_LANES, moved);
  }

  // Turns the scores into weights. Any `top` near the maximum serves, so it is raised only when it falls well short.
  DEVICE void weigh(Scores &scores, const float (&tile_top)[2]) {
    constexpr float SLACK = 4;
    auto is_near = [&](int row) { return tile_top[row] <= top[row] + SLACK; };
    if (__any_sync(ALL_LANES, !(is_near(0) && is_near(LANE_ROWS - 1)))) raise_top(tile_top);
    each_score(scores, [&](float &score, int row, int) { sum[row] += score = weight(score, finite_top(top[row])); });
  }

  DEVICE void raise_top(const float (&tile_top)[2]) {
    float shrink[2];
#pragma unroll
    for (int row = 0; row < LANE_ROWS; row++) {
      float highest = maximum(top[row], tile_top[row]);
      highest = maximum(highest, __shfl_xor_sync(ALL_LANES, highest, 1));
      highest = maximum(highest, __shfl_xor_sync(ALL_LANES, highest, 2));
      shrink[row] = weight(top[row], finite_top(highest));
      top[row] = highest;
      sum[row] *= shrink[row];
    }
#pragma unroll
    for (int piece = 0; piece < VALUE_SIZE / 8; piece++)
#pragma unroll
      for (int i = 0; i < 2 * LANE_ROWS; i++) outputs[piece][i] *= shrink[i / 2];
  }

  DEVICE void total_sums() {
#pragma unroll
    for (int row = 0; row < LANE_ROWS; row++) {
      sum[row] += __shfl_xor_sync(ALL_LANES, sum[row], 1);
      sum[row] += __shfl_xor_sync(ALL_LANES, sum[row], 2);
    }
  }
};
