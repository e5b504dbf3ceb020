// What the launcher (C) hands to the kernel (CUDA C++).
#pragma once

enum { SWIGLU_THREADS = 128, SWIGLU_EACH = 4 };  // elements of the output for each thread

typedef struct {
  const char *input;
  char *output;
  unsigned width, row_blocks;  // of the output
} SwigluArguments;
