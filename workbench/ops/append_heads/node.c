// One AppendHeads node of a session. Its state is the attribute `interleaved`.
#include <string.h>

#include "arguments.h"
#include "launcher.h"

enum { QKV, PAST_KEY, PAST_VALUE, PLACES, COS, SIN, POSITIONS };
enum { MAX_WIDTH = 1 << 30 };

static OrtStatus *infer(const Operator *op, OrtShapeInferContext *context) {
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

static OrtStatus *create(Node *node, const OrtKernelInfo *info) {
  ignore(ort.KernelInfoGetAttribute_int64(info, "interleaved", node->state));
  return NULL;
}

static bool has_shape(const Tensor *tensor, const int64_t shape[4]) {
  return tensor->rank <= 4 && !memcmp(tensor->shape, shape, sizeof tensor->shape);
}

static bool read_heads(const Tensor *inputs, AppendArguments *a, Error *error) {
  const int64_t *qkv = inputs[QKV].shape, *past = inputs[PAST_KEY].shape;
  int64_t batch = qkv[1], length = qkv[2], width = qkv[3], kv_heads = past[1], size = past[3];
  const char *fault = NULL;
  if (inputs[QKV].rank != 3 || inputs[PAST_KEY].rank != 4 || inputs[PAST_VALUE].rank != 4)
    fault = "QKV must have rank 3, and the pasts rank 4";
  else if (!has_shape(&inputs[PAST_VALUE], past) || past[0] < batch)
    fault = "the pasts must be alike, and hold the batch";
  else if (!size || size % 2 || !kv_heads || width % size || width / size <= 2 * kv_heads)
    fault = "QKV must hold whole heads of an even size for Q, K and V";
  else if (!has_shape(&inputs[PLACES], (int64_t[]){batch, kv_heads, length, size}))
    fault = "the places must have the shape of the new keys";
  else if (width > MAX_WIDTH || (double)batch * length * (width / (2 * APPEND_THREADS) + 1) > INT32_MAX)
    fault = "QKV is too large for one launch";
  if (fault) return fail(error, "QKV is " SHAPE " and past K " SHAPE ": %s.", SIZES(qkv), SIZES(past), fault);
  *a = (AppendArguments){.qkv = inputs[QKV].data,
                         .places = (const long long *)inputs[PLACES].data,
                         .capacity = past[2],
                         .length = length,
                         .query_heads = width / size - 2 * kv_heads,
                         .kv_heads = kv_heads,
                         .head_size = size,
                         .token_blocks = (width / 2 + APPEND_THREADS - 1) / APPEND_THREADS};
  return true;
}

static bool read_tables(const Tensor *inputs, AppendArguments *a, Error *error) {
  const Tensor *cos = &inputs[COS], *sin = &inputs[SIN], *positions = &inputs[POSITIONS];
  if (!cos->type && !sin->type && !positions->type) return true;
  int64_t batch = inputs[QKV].shape[1], half = a->head_size / 2;
  int64_t table[] = {1, positions->type ? 1 : batch, positions->type ? cos->shape[2] : a->length, half};
  if (!has_shape(cos, table) || !has_shape(sin, table))
    return fail(error, "cos is " SHAPE " and sin " SHAPE ". Both must be " SHAPE ".", SIZES(cos->shape),
                SIZES(sin->shape), SIZES(table));
  a->counts_on = positions->rank < 2 && positions->shape[3] == 1;
  if (positions->type && !a->counts_on && !has_shape(positions, (int64_t[]){1, 1, batch, a->length}))
    return fail(error, "the positions are " SHAPE ". There must be one, or one for each token.",
                SIZES(positions->shape));
  a->cos = cos->data;
  a->sin = sin->data;
  a->positions = (const long long *)positions->data;
  a->table_rows = table[1] * table[2];
  return true;
}

static OrtStatus *append(Run *run) {
  const Tensor *inputs = run->inputs;
  AppendArguments a;
  if (!read_heads(inputs, &a, &run->error) || !read_tables(inputs, &a, &run->error)) return refused(run);
  a.interleaved = *(int64_t *)run->node->state != 0;

  int64_t batch = inputs[QKV].shape[1], blocks = batch * a.length * a.token_blocks;
  TRY(make_output(run, 0, (int64_t[]){batch, a.query_heads, a.length, a.head_size}, 4, &a.q));
  TRY(make_output(run, 1, inputs[PAST_KEY].shape, 4, &a.k));
  TRY(make_output(run, 2, inputs[PAST_VALUE].shape, 4, &a.v));
  bool done = carry_over(run, &inputs[PAST_KEY], a.k) && carry_over(run, &inputs[PAST_VALUE], a.v) &&
              launch(run, (Launch){.blocks = blocks, .threads = APPEND_THREADS}, &a);
  return done ? NULL : failed(run);
}

const Behaviour AppendHeads_behaviour = {infer, append, sizeof(int64_t), create};
