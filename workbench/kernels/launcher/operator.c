// Registers the operators under each of their names and types, and tells ONNX Runtime their outputs' shapes.
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "launcher.h"
#include "ort.h"

#ifndef PROVIDER
#define PROVIDER "CUDAExecutionProvider"
#endif

// The build defines DOMAIN, KERNEL_NAMES, APPEND_NAMES and SWIGLU_NAME.
static const char *const NAMES[] = {KERNEL_NAMES};
static const int TYPES[] = {FLOAT16, BFLOAT16, FLOAT};
static const char *const APPENDS[] = {APPEND_NAMES};
static const int SMALL_TYPES[] = {FLOAT16, FLOAT};

typedef struct {
  OrtCustomOp callbacks;
  const char *name;
  int type;
} Operator;

Ort ort;

static const char *name(const OrtCustomOp *op) { return ((const Operator *)op)->name; }
static const char *provider(const OrtCustomOp *op) { return PROVIDER; }
static size_t input_count(const OrtCustomOp *op) { return 3 + MAX_TERMS; }
static size_t output_count(const OrtCustomOp *op) { return 2; }
static int output_type(const OrtCustomOp *op, size_t index) { return ((const Operator *)op)->type; }
static int input_type(const OrtCustomOp *op, size_t index) { return index < 3 ? output_type(op, 0) : ORT_ANY_TYPE; }
static int input_need(const OrtCustomOp *op, size_t index) { return index < 3 ? ORT_REQUIRED : ORT_OPTIONAL; }
static int output_need(const OrtCustomOp *op, size_t index) { return index < 1 ? ORT_REQUIRED : ORT_OPTIONAL; }
static int input_memory(const OrtCustomOp *op, size_t index) { return ORT_DEFAULT_MEMORY; }

#define COMMON_CALLBACKS                                                                                            \
  .version = ORT_VERSION, .GetName = name, .GetExecutionProviderType = provider, .GetInputMemoryType = input_memory, \
  .GetOutputType = output_type

// A size is known, or named, or neither.
typedef struct {
  int64_t sizes[4];
  const char *names[4];
  int type;
} Shape;

static OrtStatus *input_shape(OrtShapeInferContext *context, size_t index, size_t wanted_rank, Shape *shape) {
  *shape = (Shape){{-1, -1, -1, -1}, {"", "", "", ""}};
  OrtTensorTypeAndShapeInfo *info;
  size_t rank;
  TRY(ort.ShapeInferContext_GetInputTypeShape(context, index, &info));
  TRY(ort.GetTensorElementType(info, &shape->type));
  TRY(ort.GetDimensionsCount(info, &rank));
  if (rank != wanted_rank) return NULL;
  TRY(ort.GetDimensions(info, shape->sizes, rank));
  return ort.GetSymbolicDimensions(info, shape->names, rank);
}

static OrtStatus *set_output_shape(OrtShapeInferContext *context, size_t index, int rank, Shape output) {
  // Every axis needs a size or a name. ONNX Runtime shares buffers between equal names, so these are all new.
  static atomic_uint unknowns;
  char new_names[4][32];
  for (int axis = 0; axis < rank; axis++) {
    if (output.sizes[axis] >= 0 || *output.names[axis]) continue;
    snprintf(new_names[axis], sizeof new_names[axis], "workbench_%u", unknowns++);
    output.names[axis] = new_names[axis];
  }
  OrtTensorTypeAndShapeInfo *info;
  TRY(ort.CreateTensorTypeAndShapeInfo(&info));
  OrtStatus *status = ort.SetTensorElementType(info, output.type);
  if (!status) status = ort.SetDimensions(info, output.sizes, rank);
  if (!status) status = ort.SetSymbolicDimensions(info, output.names, rank);
  if (!status) status = ort.ShapeInferContext_SetOutputTypeShape(context, index, info);
  ort.ReleaseTensorTypeAndShapeInfo(info);
  return status;
}

static void copy_axis(Shape *to, const Shape *from, int axis) {
  to->sizes[axis] = from->sizes[axis];
  to->names[axis] = from->names[axis];
}

static void broadcast_batch(Shape *output, const Shape *input) {
  if (output->sizes[0] == 1 || input->sizes[0] > 1) {
    copy_axis(output, input, 0);
  } else if (output->sizes[0] < 0 && input->sizes[0] != 1 && strcmp(output->names[0], input->names[0])) {
    output->names[0] = "";  // either may turn out to be 1
  }
}

// `op` is the first of its name, whatever the node's type.
// The log-sum-exp gets no shape: this interface does not say whether the node has that output.
static OrtStatus *infer_shape(const OrtCustomOp *op, OrtShapeInferContext *context) {
  Shape output, k, v;
  TRY(input_shape(context, 0, 4, &output));
  TRY(input_shape(context, 1, 4, &k));
  TRY(input_shape(context, 2, 4, &v));
  broadcast_batch(&output, &k);
  broadcast_batch(&output, &v);
  copy_axis(&output, &v, 3);
  return set_output_shape(context, 0, 4, output);
}

static const OrtCustomOp CALLBACKS = {
    COMMON_CALLBACKS,
    .GetInputTypeCount = input_count,
    .GetInputType = input_type,
    .GetInputCharacteristic = input_need,
    .GetOutputTypeCount = output_count,
    .GetOutputCharacteristic = output_need,
    .InferOutputShapeFn = infer_shape,
    .CreateKernelV2 = create_node,
    .KernelComputeV2 = run_node,
    .KernelDestroy = destroy_node,
};

static size_t append_input_count(const OrtCustomOp *op) { return APPEND_INPUTS; }
static size_t append_output_count(const OrtCustomOp *op) { return 3; }
static int append_input_type(const OrtCustomOp *op, size_t index) {
  return index == 3 || index == 6 ? INT64 : output_type(op, 0);
}
static int append_input_need(const OrtCustomOp *op, size_t index) { return index < 4 ? ORT_REQUIRED : ORT_OPTIONAL; }
static int always_needed(const OrtCustomOp *op, size_t index) { return ORT_REQUIRED; }

static OrtStatus *infer_append_shapes(const OrtCustomOp *op, OrtShapeInferContext *context) {
  Shape qkv, k, v;
  TRY(input_shape(context, 0, 3, &qkv));
  TRY(input_shape(context, 1, 4, &k));
  TRY(input_shape(context, 2, 4, &v));
  bool known = qkv.sizes[2] > 0 && k.sizes[1] > 0 && k.sizes[3] > 0;
  int64_t heads = known ? qkv.sizes[2] / k.sizes[3] - 2 * k.sizes[1] : -1;
  Shape q = {{qkv.sizes[0], heads, qkv.sizes[1], k.sizes[3]}, {qkv.names[0], "", qkv.names[1], k.names[3]}, qkv.type};
  TRY(set_output_shape(context, 0, 4, q));
  TRY(set_output_shape(context, 1, 4, k));
  return set_output_shape(context, 2, 4, v);
}

static const OrtCustomOp APPEND_CALLBACKS = {
    COMMON_CALLBACKS,
    .GetInputTypeCount = append_input_count,
    .GetInputType = append_input_type,
    .GetInputCharacteristic = append_input_need,
    .GetOutputTypeCount = append_output_count,
    .GetOutputCharacteristic = always_needed,
    .InferOutputShapeFn = infer_append_shapes,
    .CreateKernelV2 = create_append_node,
    .KernelComputeV2 = run_append_node,
    .KernelDestroy = free,
};

static size_t just_one(const OrtCustomOp *op) { return 1; }

static OrtStatus *infer_swiglu_shape(const OrtCustomOp *op, OrtShapeInferContext *context) {
  Shape shape;
  TRY(input_shape(context, 0, 3, &shape));
  if (shape.sizes[2] > 0) shape.sizes[2] /= 2;
  shape.names[2] = "";
  return set_output_shape(context, 0, 3, shape);
}

static const OrtCustomOp SWIGLU_CALLBACKS = {
    COMMON_CALLBACKS,
    .GetInputTypeCount = just_one,
    .GetInputType = output_type,
    .GetInputCharacteristic = always_needed,
    .GetOutputTypeCount = just_one,
    .GetOutputCharacteristic = always_needed,
    .InferOutputShapeFn = infer_swiglu_shape,
    .CreateKernelV2 = create_swiglu_node,
    .KernelComputeV2 = run_swiglu_node,
    .KernelDestroy = free,
};

// Sessions point into the domain, so it lasts as long as the process, and the library is linked never to unload.
static OrtCustomOpDomain *domain;

static OrtStatus *create_domain(void *const *api) {
  static Operator operators[COUNT(NAMES) * COUNT(TYPES) + (COUNT(APPENDS) + 1) * COUNT(SMALL_TYPES)];
  Operator *next = operators;
  for (int i = 0; i < COUNT(NAMES); i++)
    for (int t = 0; t < COUNT(TYPES); t++) *next++ = (Operator){CALLBACKS, NAMES[i], TYPES[t]};
  for (int i = 0; i < COUNT(APPENDS); i++)
    for (int t = 0; t < COUNT(SMALL_TYPES); t++) *next++ = (Operator){APPEND_CALLBACKS, APPENDS[i], SMALL_TYPES[t]};
  for (int t = 0; t < COUNT(SMALL_TYPES); t++) *next++ = (Operator){SWIGLU_CALLBACKS, SWIGLU_NAME, SMALL_TYPES[t]};
#define LOOK_UP(place, result, name, ...) ort.name = api[place];
  ORT_FUNCTIONS(LOOK_UP)
  OrtCustomOpDomain *created;
  TRY(ort.CreateCustomOpDomain(DOMAIN, &created));
  for (int i = 0; i < COUNT(operators); i++) TRY(ort.CustomOpDomain_Add(created, &operators[i].callbacks));
  domain = created;
  return NULL;
}

__attribute__((visibility("default"))) OrtStatus *RegisterCustomOps(OrtSessionOptions *options,
                                                                    const OrtApiBase *base) {
  void *const *api = base->GetApi(ORT_VERSION);
  if (!api) {
    OrtStatus *(*create_status)(int, const char *) = base->GetApi(1)[0];
    return create_status(ORT_FAIL, "FlashDecode needs ONNX Runtime 1.18 or later.");
  }
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  pthread_mutex_lock(&lock);
  OrtStatus *status = domain ? NULL : create_domain(api);
  pthread_mutex_unlock(&lock);
  return status ? status : ort.AddCustomOpDomain(options, domain);
}
