// What the C of a fused operator gets from the launcher, which names no operator itself:
//   operator.c  registers the operators with ONNX Runtime, and passes shapes to and from it
//   node.c      takes a node's tensors, stream and memory from it
//   driver.c    loads and launches kernels through libcuda
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "ort.h"

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

// The element types, as ONNX numbers them.
enum { UNDEFINED, FLOAT = 1, INT8 = 3, INT32 = 6, INT64 = 7, BOOL = 9, FLOAT16 = 10, BFLOAT16 = 16 };
enum { MAX_RANK = 8, MAX_INPUTS = 32, MAX_ENTRIES = 8, MAX_SCRATCH = 4 };

typedef struct {
  char text[400];
} Error;

// Writes the message and returns false.
__attribute__((format(printf, 2, 3))) bool fail(Error *error, const char *format, ...);

typedef struct {
  const char *data;
  int type, rank;           // the type of an input that is left out is 0
  int64_t sizes[MAX_RANK];  // not filled in above that rank
  int64_t shape[4];         // the same, padded with ones on the left; not filled in above rank 4
} Tensor;

#define SHAPE "[%lld, %lld, %lld, %lld]"
#define SIZES(shape) (long long)(shape)[0], (long long)(shape)[1], (long long)(shape)[2], (long long)(shape)[3]

int type_bytes(int type);  // 0 for a type whose elements are not whole bytes
size_t tensor_bytes(const Tensor *tensor);

typedef struct {
  int ordinal, architecture, multiprocessors, shared_bytes;  // shared memory that one block may have
} Card;

// One compiled CUDA file. The build writes the first five fields, and driver.c the rest.
typedef struct {
  int architecture, type;
  const void *settings;  // ints, in the order that the operator declared them
  const char *const *entries;
  const unsigned char *cubin;
  void *library, *kernels[MAX_ENTRIES];  // they belong to no context: the driver takes the stream's
  uint64_t ready_cards, roomy_cards[MAX_ENTRIES];
} Image;

bool runs_on(const Image *image, const Card *card);

typedef struct Operator Operator;

// One node of a session. Several threads may run it at once, each on a stream of its own.
typedef struct {
  const Operator *op;
  Card card;
  OrtAllocator *allocator;
  const OrtMemoryInfo *memory;
  void *state;  // `state_bytes` zeros at first
} Node;

// One run of a node.
typedef struct {
  Node *node;
  OrtKernelContext *context;
  void *stream;
  Tensor inputs[MAX_INPUTS];
  void *scratch[MAX_SCRATCH];
  int scratch_count;
  Error error;
} Run;

// What an operator's folder supplies. `create` and `destroy` may be null.
typedef struct {
  OrtStatus *(*infer)(const Operator *op, OrtShapeInferContext *context);  // `op` is the first of its name
  OrtStatus *(*run)(Run *run);
  size_t state_bytes;
  OrtStatus *(*create)(Node *node, const OrtKernelInfo *info);
  void (*destroy)(Node *node);
} Behaviour;

typedef struct {
  int type, optional;
} Slot;

// The build writes the table of these, from the declarations.
struct Operator {
  const char *name, *family;
  const Behaviour *behaviour;
  int input_count;
  const Slot *inputs;
  int output_count;
  const Slot *outputs;
  Image *const *images;  // ends with null
  const void *data;
  OrtCustomOp callbacks;
};
extern Operator OPERATORS[];
extern const int OPERATOR_COUNT;

// A shape before any run. A size is known, or named, or neither: -1 and "".
typedef struct {
  int64_t sizes[MAX_RANK];
  const char *names[MAX_RANK];
  int type;
} Shape;

OrtStatus *input_shape(OrtShapeInferContext *context, size_t index, size_t wanted_rank, Shape *shape);
OrtStatus *set_output_shape(OrtShapeInferContext *context, size_t index, int rank, Shape output);

OrtStatus *create_node(const Operator *op, const OrtKernelInfo *info, void **created);
OrtStatus *run_node(void *node, OrtKernelContext *context);
void destroy_node(void *node);

void ignore(OrtStatus *status);
OrtStatus *refused(const Run *run);  // `run->error` as the caller's fault
OrtStatus *failed(const Run *run);   // and as any other
OrtStatus *make_output(Run *run, int index, const int64_t *shape, int rank, char **data);  // null if left out
OrtStatus *take_scratch(Run *run, size_t bytes, void **data);                              // for this run alone
bool allows_tf32(const Run *run);

typedef struct {
  Image *image;  // null for the first that has the first input's type
  int entry;
  unsigned blocks, threads, shared_bytes;
  unsigned cluster;  // blocks in each; 0 for no clusters
  bool overlaps;     // from Hopper on it starts early, so it must call await_previous_kernel()
} Launch;

Image *first_image(const Run *run, int type);  // of the operator's that run on the card, or null

// These write `run->error` where they return false.
bool launch(Run *run, Launch launch, const void *arguments);
bool carry_over(Run *run, const Tensor *from, char *to);  // copies, unless the two are one buffer
// For copy_panel() of hopper.cuh: a tensor of 16-bit elements, with its last axis first in `sizes`.
bool map_panels(Run *run, void *map, const char *data, const uint64_t sizes[3], unsigned rows, unsigned row_bytes);
bool zero_words(Run *run, unsigned *words, size_t count);
bool is_capturing(const Run *run);
bool describe_card(int ordinal, Card *card, Error *error);
