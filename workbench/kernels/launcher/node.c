// What every kind of node takes from its session, and how it reports to it.
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "launcher.h"

bool fail(Error *error, const char *format, ...) {
  va_list values;
  va_start(values, format);
  vsnprintf(error->text, sizeof error->text, format, values);
  va_end(values);
  return false;
}

int type_bytes(int type) {
  static const int BYTES[] = {0, 4, 1, 1, 2, 2, 4, 8, 0, 1, 2, 8, 4, 8, 8, 16, 2, 1, 1, 1, 1};
  return type >= 0 && type < COUNT(BYTES) ? BYTES[type] : 0;
}

size_t tensor_bytes(const Tensor *tensor) {
  size_t bytes = type_bytes(tensor->type);
  for (int axis = 0; axis < tensor->rank && axis < MAX_RANK; axis++) bytes *= tensor->sizes[axis];
  return bytes;
}

void ignore(OrtStatus *status) {
  if (status) ort.ReleaseStatus(status);
}

static OrtStatus *report(int code, const Operator *op, const Error *error) {
  char text[sizeof error->text + 64];
  snprintf(text, sizeof text, "%s: %s", op->family, error->text);
  return ort.CreateStatus(code, text);
}

OrtStatus *refused(const Run *run) { return report(ORT_INVALID_ARGUMENT, run->node->op, &run->error); }
OrtStatus *failed(const Run *run) { return report(ORT_FAIL, run->node->op, &run->error); }

static OrtStatus *set_up(Node *node, const OrtKernelInfo *info) {
  int ordinal = 0;
  Error error;
  TRY(ort.KernelInfoGetAllocator(info, ORT_DEFAULT_MEMORY, &node->allocator));
  TRY(ort.AllocatorGetInfo(node->allocator, &node->memory));
  TRY(ort.MemoryInfoGetId(node->memory, &ordinal));
  if (!describe_card(ordinal, &node->card, &error)) return report(ORT_FAIL, node->op, &error);
  return node->op->behaviour->create ? node->op->behaviour->create(node, info) : NULL;
}

OrtStatus *create_node(const Operator *op, const OrtKernelInfo *info, void **created) {
  Node *node = calloc(1, sizeof *node + op->behaviour->state_bytes);
  if (!node) return report(ORT_FAIL, op, &(Error){"out of memory."});
  *node = (Node){.op = op, .state = node + 1};
  OrtStatus *status = set_up(node, info);
  if (status) destroy_node(node);
  else *created = node;
  return status;
}

void destroy_node(void *pointer) {
  Node *node = pointer;
  if (node->op->behaviour->destroy) node->op->behaviour->destroy(node);
  if (node->allocator) ort.ReleaseAllocator(node->allocator);
  free(node);
}

static OrtStatus *read_tensor(const OrtValue *value, Tensor *tensor) {
  OrtTensorTypeAndShapeInfo *info;
  size_t rank = 0;
  TRY(ort.GetTensorMutableData(value, (void **)&tensor->data));
  TRY(ort.GetTensorTypeAndShape(value, &info));
  OrtStatus *status = ort.GetTensorElementType(info, &tensor->type);
  if (!status) status = ort.GetDimensionsCount(info, &rank);
  if (!status && rank <= MAX_RANK) status = ort.GetDimensions(info, tensor->sizes, rank);
  if (rank <= 4) memcpy(tensor->shape + 4 - rank, tensor->sizes, rank * sizeof *tensor->sizes);
  tensor->rank = rank;
  ort.ReleaseTensorTypeAndShapeInfo(info);
  return status;
}

OrtStatus *run_node(void *pointer, OrtKernelContext *context) {
  Run run;
  Node *node = run.node = pointer;
  run.context = context;
  run.scratch_count = 0;
  size_t count;
  TRY(ort.KernelContext_GetInputCount(context, &count));
  for (int slot = 0; slot < node->op->input_count; slot++) {
    const OrtValue *value = NULL;
    run.inputs[slot] = (Tensor){.shape = {1, 1, 1, 1}};
    if ((size_t)slot < count) TRY(ort.KernelContext_GetInput(context, slot, &value));
    if (value) TRY(read_tensor(value, &run.inputs[slot]));
  }
  TRY(ort.KernelContext_GetGPUComputeStream(context, &run.stream));
  OrtStatus *status = node->op->behaviour->run(&run);
  // The provider's arena knows the stream, so scratch can go back to it while a kernel is still queued.
  while (run.scratch_count) ignore(ort.AllocatorFree(node->allocator, run.scratch[--run.scratch_count]));
  return status;
}

OrtStatus *make_output(Run *run, int index, const int64_t *shape, int rank, char **data) {
  size_t count;
  OrtValue *value = NULL;
  *data = NULL;
  TRY(ort.KernelContext_GetOutputCount(run->context, &count));
  if ((size_t)index < count) TRY(ort.KernelContext_GetOutput(run->context, index, shape, rank, &value));
  return value ? ort.GetTensorMutableData(value, (void **)data) : NULL;
}

OrtStatus *take_scratch(Run *run, size_t bytes, void **data) {
  *data = NULL;
  if (bytes) TRY(ort.KernelContext_GetScratchBuffer(run->context, run->node->memory, bytes, data));
  if (*data) run->scratch[run->scratch_count++] = *data;
  return NULL;
}

bool allows_tf32(const Run *run) {
  void *use_tf32 = NULL;
  ignore(ort.KernelContext_GetResource(run->context, CUDA_RESOURCE_VERSION, CUDA_RESOURCE_USE_TF32, &use_tf32));
  return use_tf32;
}
