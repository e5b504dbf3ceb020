// SwiGLU: SiLU of the first half of each row, times the second.
#include "arguments.h"
#include "elements.cuh"

KERNEL(SWIGLU_THREADS) void swiglu(PARAMETER(SwigluArguments) a) {
  constexpr float LOG2_OF_E = 1.44269504f;
  long long row = blockIdx.x / a.row_blocks;
  unsigned first = blockIdx.x % a.row_blocks * SWIGLU_THREADS * SWIGLU_EACH + threadIdx.x;
  float gates[SWIGLU_EACH], ups[SWIGLU_EACH];
  for (int i = 0; i < SWIGLU_EACH; i++) {  // all the loads start before any is needed
    unsigned column = first + i * SWIGLU_THREADS;
    column = column < a.width ? column : 0;
    gates[i] = read_element(a.input, 2 * row * a.width + column);
    ups[i] = read_element(a.input, (2 * row + 1) * a.width + column);
  }
  for (int i = 0; i < SWIGLU_EACH; i++) {
    unsigned column = first + i * SWIGLU_THREADS;
    float silu = __fdividef(gates[i], 1 + power_of_two(-LOG2_OF_E * gates[i]));
    if (column < a.width) write_element(a.output, row * a.width + column, silu * ups[i]);
  }
}
