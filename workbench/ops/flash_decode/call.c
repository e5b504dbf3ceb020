// Checks a call against the FlashDecode contract, and turns its shapes into strides.
#include <math.h>

#include "attention.h"

enum { MAX_HEAD_SIZE = 256, MAX_KEYS = 1 << 28, MAX_ROWS = 1 << 30 };  // the kernels count in 32 bits

Divisor divisor(int value) {
  unsigned shift = 31;
  while (1u << (shift - 31) < (unsigned)value) shift++;
  return (Divisor){value, value ? (((uint64_t)1 << shift) + value - 1) / value : 0, shift};
}

static bool read_term(const Tensor *tensor, int index, const int64_t scores[4], int type, Term *term, Error *error) {
  if (tensor->type == type) term->kind = TERM_ADD;
  else if (tensor->type == FLOAT) term->kind = TERM_ADD_FLOAT;
  else if (tensor->type == BOOL) term->kind = TERM_KEEP;
  else if (tensor->type == INT32) term->kind = TERM_LIMIT;
  else
    return fail(error, "input %d has ONNX type %d. A term has Q's type, or is float32, bool or int32.", index,
                tensor->type);
  if (tensor->rank > 4)
    return fail(error, "input %d has rank %d. A term has a rank of at most 4.", index, tensor->rank);
  if (term->kind == TERM_LIMIT && tensor->shape[3] != 1)
    return fail(error, "input %d is a limit of shape " SHAPE ". Its last dimension must be 1.", index,
                SIZES(tensor->shape));

  long long strides[4], bytes = type_bytes(tensor->type);
  for (int axis = 3; axis >= 0; axis--) {
    int64_t size = tensor->shape[axis];
    if (size != 1 && size != scores[axis])
      return fail(error, "input %d, of shape " SHAPE ", does not broadcast to the scores, " SHAPE ".", index,
                  SIZES(tensor->shape), SIZES(scores));
    strides[axis] = size == 1 ? 0 : bytes;
    bytes *= size;
  }
  term->data = tensor->data;
  term->batch_stride = strides[0];
  term->head_stride = strides[1];
  term->query_stride = strides[2];
  term->key_stride = strides[3];
  return true;
}

// A span's rows are found like a limit's, but are twice as long.
static bool read_span(const Tensor *inputs, int count, int64_t index, const int64_t scores[4], Arguments *a,
                      Error *error) {
  if (index < 4 || index >= count || inputs[index].type != INT32 || inputs[index].rank > 4 ||
      inputs[index].shape[3] != 2 || inputs[index - 1].type != BOOL || inputs[index - 1].shape[3] != scores[3])
    return fail(error, "input %lld is no span. A span is int32 [..., 2], and follows a bool mask of all the keys.",
                (long long)index);
  Tensor ends = inputs[index];
  ends.shape[3] = 1;
  if (!read_term(&ends, index, scores, 0, &a->span, error)) return false;
  a->span.batch_stride *= 2, a->span.head_stride *= 2, a->span.query_stride *= 2;
  a->spanned_term = index - 4;
  return true;
}

static bool read_terms(const Tensor *inputs, int count, int64_t span, const int64_t scores[4], Arguments *a,
                       Error *error) {
  if (span && !read_span(inputs, count, span, scores, a, error)) return false;
  bool adds = a->span_adds;
  for (int index = 3; index < count; index++) {
    if (index == span) continue;
    int t = a->term_count++;
    if (t == MAX_TERMS) return fail(error, "the kernel takes at most %d masks and biases.", MAX_TERMS);
    if (!read_term(&inputs[index], index, scores, inputs[0].type, &a->terms[t], error)) return false;
    if (index + 1 == span) a->terms[t].key_stride = 1;  // also where there is one key
    int kind = a->terms[t].kind;
    if (kind == TERM_LIMIT) a->final_limits |= 1 << t;
    if (kind == TERM_KEEP && a->fill != -INFINITY) a->final_limits = 0;  // the fill replaces a limit's -inf too
    adds |= kind == TERM_ADD || kind == TERM_ADD_FLOAT;
  }
  a->hidden_below = adds || a->fill < -1e25f ? -1e25f : a->fill;
  return true;
}

bool read_call(const Tensor *inputs, int count, const Attributes *attributes, Call *call, Error *error) {
  int64_t batch = 1;
  for (int i = 0; i < 3; i++) {
    if (inputs[i].rank != 4) return fail(error, "%c has rank %d. It must have rank 4.", "QKV"[i], inputs[i].rank);
    if (inputs[i].shape[0] != 1) batch = inputs[i].shape[0];
  }
  const int64_t *q = inputs[0].shape, *k = inputs[1].shape, *v = inputs[2].shape;
  bool quantized = inputs[1].type == INT8;
  if (inputs[1].type != inputs[2].type || (!quantized && inputs[1].type != inputs[0].type))
    return fail(error, "K and V have the ONNX types %d and %d. Both must have Q's type, or both be int8.",
                inputs[1].type, inputs[2].type);
  int64_t key_size = k[3] - quantized * ROW_TRAILER, value_size = v[3] - quantized * ROW_TRAILER;
  const char *fault = NULL;
  if ((q[0] != 1 && q[0] != batch) || (k[0] != 1 && k[0] != batch)) fault = "their batches must be equal or 1";
  else if (k[1] != v[1] || k[2] != v[2]) fault = "K and V must have the same heads and length";
  else if (k[1] ? q[1] % k[1] : q[1]) fault = "Q's heads must be a multiple of K's";
  else if (q[3] != key_size) fault = "Q and K must have the same head size";
  else if (quantized && (key_size < 1 || value_size < 1 ||
                         (k[3] | v[3] | (uintptr_t)inputs[1].data | (uintptr_t)inputs[2].data) % 4))
    fault = "each 8-bit row must hold codes, and start at a multiple of 4 bytes";
  else if (key_size > MAX_HEAD_SIZE || value_size > MAX_HEAD_SIZE) fault = "the kernel takes head sizes up to 256";
  else if (k[2] > MAX_KEYS || (double)batch * q[1] * q[2] > MAX_ROWS)
    fault = "the kernel takes up to 2^28 keys and 2^30 rows";
  if (fault)
    return fail(error, "Q is " SHAPE ", K " SHAPE " and V " SHAPE ": %s.", SIZES(q), SIZES(k), SIZES(v), fault);
  if (attributes->splits < 0)
    return fail(error, "splits is %lld. It must be 0 or more.", (long long)attributes->splits);

  int group = k[1] ? q[1] / k[1] : 0, element = type_bytes(inputs[1].type);
  *call = (Call){.type = inputs[0].type,
                 .quantized = quantized,
                 .batch = batch,
                 .splits = attributes->splits,
                 .arguments = {
                     .q = inputs[0].data,
                     .q_batch_heads = q[0] == 1 ? 0 : k[1],
                     .k = inputs[1].data,
                     .k_batch_heads = k[0] == 1 ? 0 : k[1],
                     .v = inputs[2].data,
                     .v_batch_heads = v[0] == 1 ? 0 : k[1],
                     .kv_heads = divisor(k[1]),
                     .group = group,
                     .queries = divisor(q[2]),
                     .rows = group * q[2],
                     .output_rows = batch * q[1] * q[2],
                     .keys = k[2],
                     .key_size = key_size,
                     .value_size = value_size,
                     .key_head_bytes = k[2] * k[3] * element,
                     .value_head_bytes = v[2] * v[3] * element,
                     .scale = attributes->softcap != 0 ? attributes->scale / attributes->softcap : attributes->scale,
                     .softcap = attributes->softcap,
                     .fill = attributes->fill,
                     .zero_masked_rows = attributes->zero_masked_rows || k[2] == 0,  // a sum over no keys is 0
                     .span_adds = attributes->span && attributes->span_adds,
                 }};
  return read_terms(inputs, count, attributes->span, (int64_t[]){batch, q[1], q[2], k[2]}, &call->arguments, error);
}
