// What the launcher (C) hands to the kernels (CUDA C++), and the memory layout that both rely on.
#pragma once

enum {
  MAX_TERMS = 3,
  MAX_TEAMS = 8,
  MAX_STAGES = 6,
  WARP_ROWS = 16,      // the rows of one tensor-core instruction
  CHUNK = 16,          // bytes in one asynchronous copy
  ROW_PADDING = 16,    // bytes after each row of Q, K and V in shared memory, against bank conflicts
  RECORD_PADDING = 8,  // floats after a row's partial output; the first two are its maximum and its sum
  MERGE_THREADS = 128,
  MERGE_BATCH = 8,  // parts that a thread loads at once
};

enum TermKind { TERM_ADD, TERM_ADD_FLOAT, TERM_KEEP, TERM_LIMIT };

typedef struct {
  const char *data, *end;
  long long batch_stride, head_stride, query_stride;  // in bytes; 0 where the term broadcasts
  int key_stride;
  int kind;
  int staged_rows;  // 1 where all the rows of a block read the same values, 0 for a limit
  int chunks;       // in each staged row
  int offset;       // of the staged rows inside a stage
} Term;

// The query heads that share a KV head are folded into the rows: Q is read as [batch, kv_heads, rows, key_size].
typedef struct {
  const char *q, *k, *v;
  char *output, *log_sum_exp;
  float *records;      // [output row, part, record], where there are several parts
  unsigned *arrivals;  // zeros, left as zeros; null where a second kernel merges the parts
  int q_batch_heads, k_batch_heads, v_batch_heads;  // kv_heads, or 0 where the batch broadcasts
  int kv_heads, group, queries, rows, row_tiles, keys, key_size, value_size;

  int splits;   // blocks along the keys: parts * cluster
  int cluster;  // blocks that merge through shared memory, into one part
  int parts;
  int merge_lanes_log2;  // threads that share the parts of one piece of output
  int output_rows;

  int stages, stage_bytes;
  int q_offset, inbox_offset, stages_offset;  // in shared memory, which starts with the terms' row table

  float scale;  // already divided by the softcap, if there is one
  float softcap, fill;
  float hidden_below;  // scores this low suggest that the next keys are masked whatever K holds
  int zero_masked_rows;
  int final_limits;  // a bit for each limit that no later term can undo
  int term_count;
  Term terms[MAX_TERMS];
} Arguments;
