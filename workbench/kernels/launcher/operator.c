// Registers the operator under each of its names and types, and tells ONNX Runtime its output's shape.
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "launcher.h"
#include "ort.h"

#ifndef PROVIDER
#define PROVIDER "CUDAExecutionProvider"
#endif

// The build defines DOMAIN and KERNEL_NAMES.
static const char *const NAMES[] = {KERNEL_NAMES};
static const int TYPES[] = {FLOAT16, BFLOAT16, FLOAT};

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

// A size is known, or named, or neither.
typedef struct {
  int64_t sizes[4];
  const char *names[4];
  int type;
} Shape;

static OrtStatus *input_shape(OrtShapeInferContext *context, size_t index, Shape *shape) {
  *shape = (Shape){{-1, -1, -1, -1}, {"", "", "", ""}};
  OrtTensorTypeAndShapeInfo *info;
  size_t rank;
  TRY(ort.ShapeInferContext_GetInputTypeShape(context, index, &info));
  TRY(ort.GetTensorElementType(info, &shape->type));
  TRY(ort.GetDimensionsCount(info, &rank));
  if (rank != 4) return NULL;
  TRY(ort.GetDimensions(info, shape->sizes, 4));
  return ort.GetSymbolicDimensions(info, shape->names, 4);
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
  TRY(input_shape(context, 0, &output));
  TRY(input_shape(context, 1, &k));
  TRY(input_shape(context, 2, &v));
  broadcast_batch(&output, &k);
  broadcast_batch(&output, &v);
  copy_axis(&output, &v, 3);

  // Every axis needs a size or a name. ONNX Runtime shares buffers between equal names, so these are all new.
  static atomic_uint unknowns;
  char new_names[4][32];
  for (int axis = 0; axis < 4; axis++) {
    if (output.sizes[axis] >= 0 || *output.names[axis]) continue;
    snprintf(new_names[axis], sizeof new_names[axis], "flash_decode_%u", unknowns++);
    output.names[axis] = new_names[axis];
  }
  OrtTensorTypeAndShapeInfo *info;
  TRY(ort.CreateTensorTypeAndShapeInfo(&info));
  OrtStatus *status = ort.SetTensorElementType(info, output.type);
  if (!status) status = ort.SetDimensions(info, output.sizes, 4);
  if (!status) status = ort.SetSymbolicDimensions(info, output.names, 4);
  if (!status) status = ort.ShapeInferContext_SetOutputTypeShape(context, 0, info);
  ort.ReleaseTensorTypeAndShapeInfo(info);
  return status;
}

static const OrtCustomOp CALLBACKS = {
    .version = ORT_VERSION,
    .GetName = name,
    .GetExecutionProviderType = provider,
    .GetInputTypeCount = input_count,
    .GetInputType = input_type,
    .GetInputCharacteristic = input_need,
    .GetInputMemoryType = input_memory,
    .GetOutputTypeCount = output_count,
    .GetOutputType = output_type,
    .GetOutputCharacteristic = output_need,
    .InferOutputShapeFn = infer_shape,
    .CreateKernelV2 = create_node,
    .KernelComputeV2 = run_node,
    .KernelDestroy = destroy_node,
};

// Sessions point into the domain, so it lasts as long as the process, and the library is linked never to unload.
static OrtCustomOpDomain *domain;

static OrtStatus *create_domain(void *const *api) {
  static Operator operators[COUNT(NAMES) * COUNT(TYPES)];
#define LOOK_UP(place, result, name, ...) ort.name = api[place];
  ORT_FUNCTIONS(LOOK_UP)
  OrtCustomOpDomain *created;
  TRY(ort.CreateCustomOpDomain(DOMAIN, &created));
  for (int i = 0; i < COUNT(operators); i++) {
    operators[i] = (Operator){CALLBACKS, NAMES[i / COUNT(TYPES)], TYPES[i % COUNT(TYPES)]};
    TRY(ort.CustomOpDomain_Add(created, &operators[i].callbacks));
  }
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
