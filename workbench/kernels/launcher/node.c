// One FlashDecode node of a session. Several threads may run it at once, each on a stream of its own.
#include <math.h>
#include <pthread.h>
#include <stdlib.h>

#include "launcher.h"
#include "ort.h"

enum { MAX_STREAMS = 16 };
#define PER_THREAD_STREAM ((void *)2)  // one handle for a different stream in each thread

typedef struct {
  Attributes attributes;
  Card card;
  OrtAllocator *allocator;
  const OrtMemoryInfo *memory;

  // Launches on one stream follow each other, so they can share the counters that each leaves at zero.
  pthread_mutex_t lock;
  unsigned *counters;
  void *streams[MAX_STREAMS];
  int stream_count;
} Node;

static OrtStatus *set_up(Node *node, const OrtKernelInfo *info) {
  Attributes *attributes = &node->attributes;
  *attributes = (Attributes){.scale = 1, .fill = -INFINITY};  // an absent attribute does nothing
  ignore(ort.KernelInfoGetAttribute_float(info, "scale", &attributes->scale));
  ignore(ort.KernelInfoGetAttribute_float(info, "softcap", &attributes->softcap));
  ignore(ort.KernelInfoGetAttribute_float(info, "fill", &attributes->fill));
  ignore(ort.KernelInfoGetAttribute_int64(info, "zero_masked_rows", &attributes->zero_masked_rows));
  ignore(ort.KernelInfoGetAttribute_int64(info, "splits", &attributes->splits));

  TRY(find_card(info, "FlashDecode", &node->card));
  TRY(ort.KernelInfoGetAllocator(info, ORT_DEFAULT_MEMORY, &node->allocator));
  TRY(ort.AllocatorGetInfo(node->allocator, &node->memory));
  return ort.AllocatorAlloc(node->allocator, MAX_STREAMS * ARRIVAL_COUNTERS * sizeof(unsigned),
                            (void **)&node->counters);
}

OrtStatus *create_node(const OrtCustomOp *op, const void *api, const OrtKernelInfo *info, void **created) {
  Node *node = calloc(1, sizeof *node);
  if (!node) return ort.CreateStatus(ORT_FAIL, "FlashDecode: out of memory.");
  pthread_mutex_init(&node->lock, NULL);
  OrtStatus *status = set_up(node, info);
  if (status) destroy_node(node);
  else *created = node;
  return status;
}

void destroy_node(void *pointer) {
  Node *node = pointer;
  if (node->counters) ignore(ort.AllocatorFree(node->allocator, node->counters));
  if (node->allocator) ort.ReleaseAllocator(node->allocator);
  pthread_mutex_destroy(&node->lock);
  free(node);
}

// The stream's counters, zeroed on first use. Without any, a second kernel merges, to the same bits.
static unsigned *counters_of(Node *node, void *stream) {
  pthread_mutex_lock(&node->lock);
  int slot = 0;
  while (slot < node->stream_count && node->streams[slot] != stream) slot++;
  unsigned *counters = node->counters + slot * ARRIVAL_COUNTERS;
  if (slot == node->stream_count) {
    Error error;
    if (slot < MAX_STREAMS && stream != PER_THREAD_STREAM && !is_capturing(stream) &&
        zero_counters(counters, stream, &error))
      node->streams[node->stream_count++] = stream;
    else counters = NULL;
  }
  pthread_mutex_unlock(&node->lock);
  return counters;
}

static OrtStatus *read_inputs(const Node *node, OrtKernelContext *context, Call *call) {
  Tensor inputs[3 + MAX_TERMS];
  size_t slots;
  int count = 0;
  TRY(ort.KernelContext_GetInputCount(context, &slots));
  for (size_t slot = 0; slot < slots && count < COUNT(inputs); slot++) {
    const OrtValue *value;
    TRY(ort.KernelContext_GetInput(context, slot, &value));
    if (value) TRY(read_tensor(value, &inputs[count++]));
  }
  Error error;
  if (!read_call(inputs, count, &node->attributes, call, &error))
    return report(ORT_INVALID_ARGUMENT, "FlashDecode", &error);
  if (call->type == FLOAT) {
    void *use_tf32 = NULL;
    ignore(ort.KernelContext_GetResource(context, CUDA_RESOURCE_VERSION, CUDA_RESOURCE_USE_TF32, &use_tf32));
    call->precise = !use_tf32;
  }
  return NULL;
}

static OrtStatus *make_outputs(OrtKernelContext *context, Call *call) {
  Arguments *a = &call->arguments;
  char **pointers[] = {&a->output, &a->log_sum_exp};
  size_t count;
  TRY(ort.KernelContext_GetOutputCount(context, &count));
  for (size_t index = 0; index < count && index < 2; index++) {
    int64_t shape[] = {call->batch, a->kv_heads.value * a->group, a->queries.value, index ? 1 : a->value_size};
    OrtValue *value;
    TRY(ort.KernelContext_GetOutput(context, index, shape, 4, &value));
    if (value) TRY(ort.GetTensorMutableData(value, (void **)pointers[index]));
  }
  return NULL;
}

OrtStatus *run_node(void *pointer, OrtKernelContext *context) {
  Node *node = pointer;
  Call call;
  TRY(read_inputs(node, context, &call));
  TRY(make_outputs(context, &call));
  if (!call.arguments.output_rows) return NULL;

  Plan plan;
  Error error;
  void *stream;
  if (!plan_call(&call, &node->card, &plan, &error)) return report(ORT_FAIL, "FlashDecode", &error);
  TRY(ort.KernelContext_GetGPUComputeStream(context, &stream));
  if (plan.last_block_merges) plan.arguments.arrivals = counters_of(node, stream);

  // The provider's arena knows the stream, so the records can go back to it while the kernel is still queued.
  float **records = &plan.arguments.records;
  if (plan.record_bytes)
    TRY(ort.KernelContext_GetScratchBuffer(context, node->memory, plan.record_bytes, (void **)records));
  bool launched = launch(&plan, &node->card, stream, &error);
  if (*records) ignore(ort.AllocatorFree(node->allocator, *records));
  return launched ? NULL : report(ORT_FAIL, "FlashDecode", &error);
}
