// What every kind of node takes from its session, and how it reports to it.
#include <stdio.h>

#include "launcher.h"
#include "ort.h"

void ignore(OrtStatus *status) {
  if (status) ort.ReleaseStatus(status);
}

OrtStatus *report(int code, const char *name, const Error *error) {
  char text[sizeof error->text + 32];
  snprintf(text, sizeof text, "%s: %s", name, error->text);
  return ort.CreateStatus(code, text);
}

OrtStatus *find_card(const OrtKernelInfo *info, const char *name, Card *card) {
  OrtAllocator *allocator;
  const OrtMemoryInfo *memory;
  int ordinal = 0;
  TRY(ort.KernelInfoGetAllocator(info, ORT_DEFAULT_MEMORY, &allocator));
  OrtStatus *status = ort.AllocatorGetInfo(allocator, &memory);
  if (!status) status = ort.MemoryInfoGetId(memory, &ordinal);
  ort.ReleaseAllocator(allocator);
  Error error;
  return status || describe_card(ordinal, card, &error) ? status : report(ORT_FAIL, name, &error);
}

OrtStatus *read_tensor(const OrtValue *value, Tensor *tensor) {
  *tensor = (Tensor){.shape = {1, 1, 1, 1}};
  OrtTensorTypeAndShapeInfo *info;
  size_t rank = 0;
  TRY(ort.GetTensorMutableData(value, (void **)&tensor->data));
  TRY(ort.GetTensorTypeAndShape(value, &info));
  OrtStatus *status = ort.GetTensorElementType(info, &tensor->type);
  if (!status) status = ort.GetDimensionsCount(info, &rank);
  if (!status && rank <= 4) status = ort.GetDimensions(info, tensor->shape + 4 - rank, rank);
  tensor->rank = rank;
  ort.ReleaseTensorTypeAndShapeInfo(info);
  return status;
}

OrtStatus *make_output(OrtKernelContext *context, int index, const int64_t *shape, int rank, char **data) {
  OrtValue *value;
  TRY(ort.KernelContext_GetOutput(context, index, shape, rank, &value));
  return ort.GetTensorMutableData(value, (void **)data);
}
