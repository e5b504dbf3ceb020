// One SwiGLU node of a session.
#include "arguments.h"
#include "launcher.h"

static OrtStatus *infer(const Operator *op, OrtShapeInferContext *context) {
  Shape shape;
  TRY(input_shape(context, 0, 3, &shape));
  if (shape.sizes[2] > 0) shape.sizes[2] /= 2;
  shape.names[2] = "";
  return set_output_shape(context, 0, 3, shape);
}

static OrtStatus *gate(Run *run) {
  const Tensor *input = run->inputs;
  int64_t shape[] = {input->shape[1], input->shape[2], input->shape[3] / 2}, each = SWIGLU_THREADS * SWIGLU_EACH;
  int64_t row_blocks = (shape[2] + each - 1) / each, blocks = shape[0] * shape[1] * row_blocks;
  if (input->rank != 3 || input->shape[3] % 2 || shape[2] > INT32_MAX || blocks > INT32_MAX) {
    fail(&run->error, "the input is " SHAPE ". It must have rank 3 and an even width, and fit one launch.",
         SIZES(input->shape));
    return refused(run);
  }
  SwigluArguments a = {.input = input->data, .width = shape[2], .row_blocks = row_blocks};
  TRY(make_output(run, 0, shape, 3, &a.output));
  return launch(run, (Launch){.blocks = blocks, .threads = SWIGLU_THREADS}, &a) ? NULL : failed(run);
}

const Behaviour SwiGLU_behaviour = {infer, gate};
