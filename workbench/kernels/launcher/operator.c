// Registers the operators of the build's table, and passes shapes to and from ONNX Runtime.
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>

#include "launcher.h"

#ifndef PROVIDER
#define PROVIDER "CUDAExecutionProvider"
#endif

Ort ort;

OrtStatus *input_shape(OrtShapeInferContext *context, size_t index, size_t wanted_rank, Shape *shape) {
  for (int axis = 0; axis < MAX_RANK; axis++) shape->sizes[axis] = -1, shape->names[axis] = "";
  OrtTensorTypeAndShapeInfo *info;
  size_t rank;
  TRY(ort.ShapeInferContext_GetInputTypeShape(context, index, &info));
  TRY(ort.GetTensorElementType(info, &shape->type));
  TRY(ort.GetDimensionsCount(info, &rank));
  if (rank != wanted_rank) return NULL;
  TRY(ort.GetDimensions(info, shape->sizes, rank));
  return ort.GetSymbolicDimensions(info, shape->names, rank);
}

OrtStatus *set_output_shape(OrtShapeInferContext *context, size_t index, int rank, Shape output) {
  // Every axis needs a size or a name. ONNX Runtime shares buffers between equal names, so these are all new.
  static atomic_uint unknowns;
  char new_names[MAX_RANK][32];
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

static const Operator *of(const OrtCustomOp *op) {
  return (const Operator *)((const char *)op - offsetof(Operator, callbacks));
}

static const char *name(const OrtCustomOp *op) { return of(op)->name; }
static const char *provider(const OrtCustomOp *op) { return PROVIDER; }
static size_t input_count(const OrtCustomOp *op) { return of(op)->input_count; }
static size_t output_count(const OrtCustomOp *op) { return of(op)->output_count; }
static int input_type(const OrtCustomOp *op, size_t index) { return of(op)->inputs[index].type; }
static int output_type(const OrtCustomOp *op, size_t index) { return of(op)->outputs[index].type; }
static int need(Slot slot) { return slot.optional ? ORT_OPTIONAL : ORT_REQUIRED; }
static int input_need(const OrtCustomOp *op, size_t index) { return need(of(op)->inputs[index]); }
static int output_need(const OrtCustomOp *op, size_t index) { return need(of(op)->outputs[index]); }
static int input_memory(const OrtCustomOp *op, size_t index) { return ORT_DEFAULT_MEMORY; }

static OrtStatus *infer(const OrtCustomOp *op, OrtShapeInferContext *context) {
  return of(op)->behaviour->infer(of(op), context);
}

static OrtStatus *create(const OrtCustomOp *op, const void *api, const OrtKernelInfo *info, void **node) {
  return create_node(of(op), info, node);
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
    .InferOutputShapeFn = infer,
    .CreateKernelV2 = create,
    .KernelComputeV2 = run_node,
    .KernelDestroy = destroy_node,
};

// Sessions point into the domain, so it lasts as long as the process, and the library is linked never to unload.
static OrtCustomOpDomain *domain;

static OrtStatus *create_domain(void *const *api) {
#define LOOK_UP(place, result, name, ...) ort.name = api[place];
  ORT_FUNCTIONS(LOOK_UP)
  OrtCustomOpDomain *created;
  TRY(ort.CreateCustomOpDomain(DOMAIN, &created));
  for (Operator *op = OPERATORS; op < OPERATORS + OPERATOR_COUNT; op++) {
    op->callbacks = CALLBACKS;
    TRY(ort.CustomOpDomain_Add(created, &op->callbacks));
  }
  domain = created;
  return NULL;
}

__attribute__((visibility("default"))) OrtStatus *RegisterCustomOps(OrtSessionOptions *options,
                                                                    const OrtApiBase *base) {
  void *const *api = base->GetApi(ORT_VERSION);
  if (!api) {
    OrtStatus *(*create_status)(int, const char *) = base->GetApi(1)[0];
    return create_status(ORT_FAIL, "The fused kernels need ONNX Runtime 1.18 or later.");
  }
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  pthread_mutex_lock(&lock);
  OrtStatus *status = domain ? NULL : create_domain(api);
  pthread_mutex_unlock(&lock);
  return status ? status : ort.AddCustomOpDomain(options, domain);
}
