// One FlashDecode node of a session.
#include <math.h>
#include <pthread.h>
#include <string.h>

#include "attention.h"

enum { ATTEND, ATTEND_PLAIN, MERGE_ALL };
enum { MAX_STREAMS = 16 };
#define PER_THREAD_STREAM ((void *)2)  // one handle for a different stream in each thread

typedef struct {
  Attributes attributes;

  // Launches on one stream follow each other, so they can share the counters that each leaves at zero.
  pthread_mutex_t lock;
  unsigned *counters;
  void *streams[MAX_STREAMS];
  int stream_count;
} State;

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

// The log-sum-exp gets no shape: this interface does not say whether the node has that output.
static OrtStatus *infer(const Operator *op, OrtShapeInferContext *context) {
  Shape output, k, v;
  TRY(input_shape(context, 0, 4, &output));
  TRY(input_shape(context, 1, 4, &k));
  TRY(input_shape(context, 2, 4, &v));
  broadcast_batch(&output, &k);
  broadcast_batch(&output, &v);
  copy_axis(&output, &v, 3);
  if (v.type == INT8) output.sizes[3] = v.sizes[3] < ROW_TRAILER ? -1 : v.sizes[3] - ROW_TRAILER, output.names[3] = "";
  return set_output_shape(context, 0, 4, output);
}

static OrtStatus *create(Node *node, const OrtKernelInfo *info) {
  State *state = node->state;
  Attributes *attributes = &state->attributes;
  *state = (State){{.scale = 1, .fill = -INFINITY}, PTHREAD_MUTEX_INITIALIZER};  // an absent attribute does nothing
  ignore(ort.KernelInfoGetAttribute_float(info, "scale", &attributes->scale));
  ignore(ort.KernelInfoGetAttribute_float(info, "softcap", &attributes->softcap));
  ignore(ort.KernelInfoGetAttribute_float(info, "fill", &attributes->fill));
  ignore(ort.KernelInfoGetAttribute_int64(info, "zero_masked_rows", &attributes->zero_masked_rows));
  ignore(ort.KernelInfoGetAttribute_int64(info, "splits", &attributes->splits));
  ignore(ort.KernelInfoGetAttribute_int64(info, "span", &attributes->span));
  ignore(ort.KernelInfoGetAttribute_int64(info, "span_adds", &attributes->span_adds));
  return ort.AllocatorAlloc(node->allocator, MAX_STREAMS * ARRIVAL_COUNTERS * sizeof(unsigned),
                            (void **)&state->counters);
}

static void destroy(Node *node) {
  State *state = node->state;
  if (state->counters) ignore(ort.AllocatorFree(node->allocator, state->counters));
}

// The stream's counters, zeroed on first use. Without any, a second kernel merges, to the same bits.
static unsigned *counters_of(Run *run) {
  State *state = run->node->state;
  pthread_mutex_lock(&state->lock);
  int slot = 0;
  while (slot < state->stream_count && state->streams[slot] != run->stream) slot++;
  unsigned *counters = state->counters + slot * ARRIVAL_COUNTERS;
  if (slot == state->stream_count) {
    if (slot < MAX_STREAMS && run->stream != PER_THREAD_STREAM && !is_capturing(run) &&
        zero_words(run, counters, ARRIVAL_COUNTERS))
      state->streams[state->stream_count++] = run->stream;
    else counters = NULL;
  }
  pthread_mutex_unlock(&state->lock);
  return counters;
}

static OrtStatus *make_outputs(Run *run, Call *call) {
  Arguments *a = &call->arguments;
  int64_t shape[] = {call->batch, a->kv_heads.value * a->group, a->queries.value, a->value_size};
  TRY(make_output(run, 0, shape, 4, &a->output));
  shape[3] = 1;
  return make_output(run, 1, shape, 4, &a->log_sum_exp);
}

static OrtStatus *attend(Run *run) {
  const State *state = run->node->state;
  Tensor inputs[3 + MAX_TERMS + 1];
  int count = 0;
  for (int slot = 0; slot < COUNT(inputs); slot++)
    if (run->inputs[slot].type) inputs[count++] = run->inputs[slot];
  Call call;
  if (!read_call(inputs, count, &state->attributes, &call, &run->error)) return refused(run);
  call.precise = call.type == FLOAT && (run->node->card.architecture < 80 || !allows_tf32(run));  // Turing has no TF32
  TRY(make_outputs(run, &call));
  if (!call.arguments.output_rows) return NULL;

  Image *prompt = prompt_image(&call, run->node);
  if (prompt) return launch_prompt(run, &call, prompt) ? NULL : failed(run);

  Plan plan;
  Arguments *a = &plan.arguments;
  if (!plan_call(&call, run->node, &plan, &run->error)) return failed(run);
  if (plan.last_block_merges) a->arrivals = counters_of(run);
  TRY(take_scratch(run, plan.record_bytes, (void **)&a->records));
  Launch parts = {plan.image, plan.plain ? ATTEND_PLAIN : ATTEND, plan.blocks, plan.threads, plan.shared_bytes,
                  .cluster = a->clustered ? a->splits.value : 0, .overlaps = true};
  Launch merge = {plan.image, MERGE_ALL, a->arrivals ? 0 : plan.merge_blocks, MERGE_THREADS, .overlaps = true};
  return launch(run, parts, a) && launch(run, merge, a) ? NULL : failed(run);
}

const Behaviour FlashDecode_behaviour = {infer, attend, sizeof(State), create, destroy};
