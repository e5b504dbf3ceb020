// What prompt.c hands to prompt.cu.
#pragma once
#include "arguments.h"
#include "tensor_map.h"

enum {
  GROUP_THREADS = 128,  // four warps multiply together
  PANEL_COLUMNS = 64,
  PROMPT_SPARE_BYTES = 12 << 10,  // of shared memory, for all but Q, K and V
};

// A job is one tile of the rows of one KV head. As in `Arguments`, the query heads are folded into the rows.
typedef struct {
  TensorMap q, k, v;
  char *output, *log_sum_exp;
  int jobs;
  int paired;  // 1 where a block takes a late tile and an early one together, which evens out a causal mask
  Divisor row_tiles, kv_heads, queries;
  int q_batch_heads, k_batch_heads, v_batch_heads;
  int group, rows, keys, value_size;
  float scale, fill;
  int zero_masked_rows;

  Term mask, span, limit;  // `data` is null for one that is absent. The mask is the same for all the rows of a job
  int replaces;            // the mask's values take the place of scores, and are not added
} Prompt;
