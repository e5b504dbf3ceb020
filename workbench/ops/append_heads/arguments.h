// What the launcher (C) hands to the kernel (CUDA C++).
#pragma once

enum { APPEND_THREADS = 128 };

// AppendHeads. Each thread moves two elements of one head.
typedef struct {
  const char *qkv, *cos, *sin;  // the tables are null where nothing is rotated
  const long long *places, *positions;
  char *q, *k, *v;
  long long capacity, table_rows;
  unsigned length, query_heads, kv_heads, head_size, token_blocks;
  int interleaved;
  int counts_on;  // only the first token's position is given
} AppendArguments;
