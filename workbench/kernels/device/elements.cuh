// Single elements, for the small kernels round the attention. They are never launched for bfloat16.
#pragma once
#include "layout.cuh"

DEVICE float read_element(const char *tensor, long long index) {
  if (IS_FLOAT) return ((const float *)tensor)[index];
  return widen_float16(((const unsigned short *)tensor)[index]);
}

DEVICE void write_element(char *tensor, long long index, float value) {
  if (IS_FLOAT) ((float *)tensor)[index] = value;
  else ((unsigned short *)tensor)[index] = pack_float16(value, 0);
}
