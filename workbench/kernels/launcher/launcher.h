// The launcher's parts, in the order that a call passes through them:
//   operator.c  registers the operators with ONNX Runtime
//   node.c      takes a node's tensors, stream and memory from it
//   call.c      checks the call against the contract
//   plan.c      divides the work for the card
//   driver.c    launches it through libcuda
// The other operators have append.c or swiglu.c in place of the middle three. session.c serves every kind of node.
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "arguments.h"

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

enum { FLOAT = 1, INT32 = 6, INT64 = 7, BOOL = 9, FLOAT16 = 10, BFLOAT16 = 16 };  // as ONNX numbers them

typedef struct {
  char text[400];
} Error;

// Writes the message and returns false.
__attribute__((format(printf, 2, 3))) bool fail(Error *error, const char *format, ...);

typedef struct {
  const char *data;
  int type, rank;
  int64_t shape[4];  // padded with ones on the left; not filled in above rank 4
} Tensor;

#define SHAPE "[%lld, %lld, %lld, %lld]"
#define SIZES(shape) (long long)(shape)[0], (long long)(shape)[1], (long long)(shape)[2], (long long)(shape)[3]

typedef struct {
  float scale, softcap, fill;
  int64_t zero_masked_rows, splits;
} Attributes;

typedef struct {
  Arguments arguments;  // as far as they follow from the tensors and attributes
  int type;
  int64_t batch, splits;
  bool precise;  // float32 may not be rounded to TF32
} Call;

bool read_call(const Tensor *inputs, int count, const Attributes *attributes, Call *call, Error *error);
int type_bytes(int type);
Divisor divisor(int value);

// One compiled form of the kernels. The build writes the table, smallest heads first.
typedef struct {
  int architecture, type, key_size, value_size, team_warps, tile_keys, precise;
  const unsigned char *cubin;
} Image;
extern const Image IMAGES[];
extern const int IMAGE_COUNT;

typedef struct {
  int ordinal, architecture, multiprocessors, shared_bytes;  // shared memory that one block may have
} Card;

bool runs_on(const Image *image, const Card *card);

enum { ARRIVAL_COUNTERS = 1024 };

typedef struct {
  Arguments arguments;
  const Image *image;
  bool plain;     // the image's shorter kernel can run it
  bool clusters;  // the card and the image have them
  int blocks, threads, shared_bytes;
  size_t record_bytes;
  bool last_block_merges;  // the records, given ARRIVAL_COUNTERS zeros
  int merge_blocks;        // of the second kernel, which merges them otherwise
} Plan;

bool plan_call(const Call *call, const Card *card, Plan *plan, Error *error);

enum Entry { ATTEND, ATTEND_PLAIN, MERGE_ALL, APPEND_HEADS, SWIGLU };  // the kernels of an image

// A launch of a kernel that is the same in every image of a type.
typedef struct {
  enum Entry entry;
  int type, blocks, threads;
} Grid;

bool describe_card(int ordinal, Card *card, Error *error);
bool launch(Plan *plan, const Card *card, void *stream, Error *error);
bool launch_grid(Grid grid, void *arguments, const Card *card, void *stream, Error *error);
bool copy_on_card(void *to, const void *from, size_t bytes, void *stream, Error *error);
bool is_capturing(void *stream);
bool zero_counters(unsigned *counters, void *stream, Error *error);
