// Single elements of float32 or float16. The build defines ELEMENT, the ONNX number of the type.
#pragma once
#include "ptx.cuh"

DEVICE float read_element(const char *tensor, long long index) {
  if (ELEMENT == 1) return ((const float *)tensor)[index];
  return widen_float16(((const unsigned short *)tensor)[index]);
}

DEVICE void write_element(char *tensor, long long index, float value) {
  if (ELEMENT == 1) ((float *)tensor)[index] = value;
  else ((unsigned short *)tensor)[index] = pack_float16(value, 0);
}
