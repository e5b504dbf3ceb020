// A FlashDecode call on the host: call.c checks it against the contract, plan.c divides the work for the card, and
// node.c launches it.
#pragma once
#include "arguments.h"
#include "launcher.h"

typedef struct {
  float scale, softcap, fill;
  int64_t zero_masked_rows, splits, span, span_adds;
} Attributes;

typedef struct {
  Arguments arguments;  // as far as they follow from the tensors and attributes
  int type;
  int64_t batch, splits;
  bool precise;    // float32 may not be rounded to TF32
  bool quantized;  // K and V have 8 bits
} Call;

bool read_call(const Tensor *inputs, int count, const Attributes *attributes, Call *call, Error *error);
Divisor divisor(int value);

// The settings of an image.
typedef struct {
  int key_size, value_size, team_warps, tile_keys, precise, key_codes, value_codes;
} Tiling;

enum { ARRIVAL_COUNTERS = 1024 };

typedef struct {
  Arguments arguments;
  Image *image;
  const Tiling *tiling;
  bool plain;     // the image's shorter kernel can run it
  bool clusters;  // the card and the image have them
  int blocks, threads, shared_bytes;
  size_t record_bytes;
  bool last_block_merges;  // the records, given ARRIVAL_COUNTERS zeros
  int merge_blocks;        // of the second kernel, which merges them otherwise
} Plan;

bool plan_call(const Call *call, const Node *node, Plan *plan, Error *error);

// prompt.c: Hopper's kernel for many rows.
bool is_prompt_image(const Image *image);
Image *prompt_image(const Call *call, const Node *node);  // null for a call that it does not take
bool launch_prompt(Run *run, const Call *call, Image *image);
