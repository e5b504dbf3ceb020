// One SwiGLU node of a session, which is just its card.
#include <stdlib.h>

#include "launcher.h"
#include "ort.h"

OrtStatus *create_swiglu_node(const OrtCustomOp *op, const void *api, const OrtKernelInfo *info, void **created) {
  Card card;
  TRY(find_card(info, "SwiGLU", &card));
  if (!(*created = malloc(sizeof card))) return ort.CreateStatus(ORT_FAIL, "SwiGLU: out of memory.");
  *(Card *)*created = card;
  return NULL;
}

OrtStatus *run_swiglu_node(void *card, OrtKernelContext *context) {
  const OrtValue *value;
  Tensor input;
  Error error;
  TRY(ort.KernelContext_GetInput(context, 0, &value));
  TRY(read_tensor(value, &input));
  int64_t shape[] = {input.shape[1], input.shape[2], input.shape[3] / 2}, each = SWIGLU_THREADS * SWIGLU_EACH;
  int64_t row_blocks = (shape[2] + each - 1) / each, blocks = shape[0] * shape[1] * row_blocks;
  if (input.rank != 3 || input.shape[3] % 2 || shape[2] > INT32_MAX || blocks > INT32_MAX) {
    fail(&error, "the input is " SHAPE ". It must have rank 3 and an even width, and fit one launch.",
         SIZES(input.shape));
    return report(ORT_INVALID_ARGUMENT, "SwiGLU", &error);
  }
  SwigluArguments a = {.input = input.data, .width = shape[2], .row_blocks = row_blocks};
  void *stream;
  TRY(make_output(context, 0, shape, 3, &a.output));
  TRY(ort.KernelContext_GetGPUComputeStream(context, &stream));
  Grid grid = {SWIGLU, input.type, blocks, SWIGLU_THREADS};
  return launch_grid(grid, &a, card, stream, &error) ? NULL : report(ORT_FAIL, "SwiGLU", &error);
}
