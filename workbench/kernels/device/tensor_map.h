// What map_panels() of the launcher writes, and copy_panel() of hopper.cuh reads.
#pragma once

enum { PANEL_ROW_BYTES = 128 };  // as the tensor cores read them; other panels may have half

typedef struct __attribute__((aligned(64))) {
  char bytes[128];
} TensorMap;
