// What map_panels() of the launcher writes, and copy_panel() of hopper.cuh reads.
#pragma once

typedef struct __attribute__((aligned(64))) {
  char bytes[128];
} TensorMap;
