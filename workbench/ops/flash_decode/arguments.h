// What the launcher (C) hands to the kernels (CUDA C++), and the memory layout that both rely on.
#pragma once

enum {
  MAX_TERMS = 3,
  MAX_TEAMS = 8,
  MAX_STAGES = 3,
  WARP_ROWS = 16,      // the rows of one tensor-core instruction
  CHUNK = 16,          // bytes in one asynchronous copy
  RECORD_PADDING = 8,  // floats after a row's partial output; the first two are its maximum and its sum
  MERGE_THREADS = 128,
  MERGE_BATCH = 8,  // parts that a thread loads at once
};

// Between the rows of Q, K or V in shared memory.
#define ROW_PITCH(bytes) ((bytes) % 128 ? (bytes) + CHUNK : (bytes))

// Where K and V have 8 bits: the bytes after each row's codes, and those of a tile and of a row of Q in shared memory.
enum { ROW_TRAILER = 4 };
#define QUANTIZED_TILE_BYTES(keys, size) (((keys) * ((size) + ROW_TRAILER) + 255) / 128 * 128)
#define ROUNDED_QUERY_BYTES(size) (2 * (size) + CHUNK)

// Lone warps on 8 bits wait for their own arithmetic, so they take only the 8 rows that most decoders have.
#define ROWS_OF_BLOCK(warps, has_codes) ((warps) == 1 && (has_codes) ? WARP_ROWS / 2 : (warps) * WARP_ROWS)

enum TermKind { TERM_ADD, TERM_ADD_FLOAT, TERM_KEEP, TERM_LIMIT };

// For numbers below 2^31, number / value = number * multiplier >> shift.
typedef struct {
  int value;
  unsigned multiplier, shift;
} Divisor;

typedef struct {
  const char *data;
  long long batch_stride, head_stride, query_stride;  // in bytes; 0 where the term broadcasts
  int key_stride;
  int kind;
  int offset;        // of its rows inside a stage
  int pitch;         // between them; 0 where one serves all the rows of a block
  int staged_bytes;  // of each; 0 where the term is the same for every key
} Term;

// The query heads that share a KV head are folded into the rows: Q is read as [batch, kv_heads, rows, key_size].
typedef struct {
  const char *q, *k, *v;
  long long key_head_bytes, value_head_bytes;
  Divisor splits;  // blocks along the keys
  Divisor row_tiles, kv_heads, queries;
  int q_batch_heads, k_batch_heads, v_batch_heads;  // kv_heads, or 0 where the batch broadcasts
  int group, rows, keys, key_size, value_size;
  int regular;  // Q, K and V are aligned, and their heads are as large as the image's

  // Shared memory holds Q, then the cluster's inbox, then each team's stages.
  int teams, stages, stage_bytes, inbox_offset, stages_offset;

  float scale;  // already divided by the softcap, if there is one
  float softcap, fill;
  float hidden_below;  // scores this low suggest that the next keys are masked whatever K holds
  int zero_masked_rows;

  int clustered;         // the splits form a cluster, and merge through shared memory
  int merge_lanes_log2;  // threads that share the splits of one piece of output
  int output_rows;
  char *output, *log_sum_exp;
  float *records;      // [output row, split, record], where several splits form no cluster
  unsigned *arrivals;  // zeros, left as zeros; null where a second kernel merges the records

  int final_limits;  // a bit for each limit that no later term can undo
  int term_count;
  Term terms[MAX_TERMS];
  Term span;  // without one, `data` is null
  int spanned_term, span_adds;
} Arguments;
