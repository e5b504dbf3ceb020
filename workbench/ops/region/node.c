// One region of a session. Its state says whether its product's weights are constants.
#include <stdio.h>

#include "region.h"

enum { BEFORE_SMALL, BEFORE_ANY, AFTER_SMALL, AFTER_ANY, MULTIPLY_FEW, MULTIPLY_MORE, DEQUANTISE };
enum { MOST_INNER_BLOCKS = 1 };  // more would take longer, one after another, than a launch of their own

static OrtStatus *infer(const Operator *op, OrtShapeInferContext *context) {
  const Region *region = op->data;
  for (int index = 0; index < op->output_count; index++) {
    const RegionOutput *output = &region->outputs[index];
    Shape shape = {.type = op->outputs[index].type}, source;
    for (int axis = 0; axis < output->rank; axis++) {
      int input = output->axes[axis].input;
      int64_t which = output->axes[axis].which;
      if (input >= 0) TRY(input_shape(context, input, region->ranks[input], &source));
      shape.sizes[axis] = input >= 0 ? source.sizes[which] : which;
      shape.names[axis] = input >= 0 ? source.names[which] : "";
    }
    TRY(set_output_shape(context, index, output->rank, shape));
  }
  return NULL;
}

static OrtStatus *create(Node *node, const OrtKernelInfo *info) {
  const RegionProduct *p = &((const Region *)node->op->data)->product;
  int constant = 1;
  const OrtValue *value;
  for (int i = 0; i < COUNT(p->stored) && p->columns && constant; i++)
    if (p->stored[i] >= 0) TRY(ort.KernelInfoGetConstantInput_tensor(info, p->stored[i], &constant, &value));
  *(int *)node->state = constant;
  return NULL;
}

static OrtStatus *refuse_shapes(Run *run) {
  char text[300] = "", *end = text + sizeof text - 32, *next = text;
  for (const Tensor *input = run->inputs; input < run->inputs + run->node->op->input_count && next < end; input++) {
    next += sprintf(next, next == text ? "[" : ", [");
    for (int axis = 0; axis < input->rank && axis < MAX_RANK && next < end; axis++)
      next += sprintf(next, axis ? ", %lld" : "%lld", (long long)input->sizes[axis]);
    next += sprintf(next, "]");
  }
  fail(&run->error, "its inputs have the shapes %s, which do not fit its operators.", text);
  return refused(run);
}

static Image *image_for(const Run *run) { return first_image(run, UNDEFINED); }

static bool start(Run *run, int entry, int64_t blocks, int shared_bytes, const RegionArguments *arguments) {
  if (blocks > INT32_MAX) return fail(&run->error, "its tensors are too large for one launch.");
  return launch(run, (Launch){image_for(run), entry, blocks, REGION_THREADS, shared_bytes, .overlaps = true}, arguments);
}

// The rows that one block of the product's own kernel takes, or 0 where they are too many for it.
static int rows_for_a_block(const Run *run, const RegionProduct *p, const ProductLayout *layout, int64_t rows) {
  int fit = (run->node->card.shared_bytes - layout->left_offset) / layout->row_bytes;
  int most = fit < layout->most_rows ? fit : layout->most_rows;
  if (rows <= most) return rows;
  // Quantised weights are worth reading twice, by two blocks that each take half of the rows.
  return p->bits < 16 && rows <= 2 * most ? blocks_for(rows, 2) : 0;
}

static OrtStatus *multiply_as_floats(Run *run, const RegionProduct *p, const RegionPlan *plan) {
  char *const *tensors = plan->arguments.tensors, *weights = tensors[p->stored[WEIGHTS]];
  if (p->bits < 16) {
    RegionArguments unpacking = plan->arguments;
    int64_t count = (int64_t)p->columns * p->depth;
    TRY(take_scratch(run, 2 * count, (void **)&weights));
    unpacking.tensors[p->left] = weights;
    if (!start(run, DEQUANTISE, blocks_for(count, 8 * REGION_THREADS), 0, &unpacking)) return failed(run);
  }
  return multiply_with_blas(run, p, plan->rows, tensors[p->left], weights, tensors[p->result]) ? NULL : failed(run);
}

static OrtStatus *multiply(Run *run, RegionPlan *plan, bool is_small) {
  const RegionProduct *p = &((const Region *)run->node->op->data)->product;
  RegionArguments *a = &plan->arguments;
  int scratch = run->node->op->input_count + run->node->op->output_count, any = !is_small;
  int more = plan->rows > FEW_ROWS;
  const ProductShares *shares = image_for(run)->settings;
  ProductLayout layout = product_layout(p->depth, p->bits, p->block_size, p->zero_point_bytes, shares[more]);
  a->rows = plan->rows;
  a->block_rows = is_small ? rows_for_a_block(run, p, &layout, plan->rows) : 0;
  a->constant_weights = *(int *)run->node->state;
  if (a->block_rows && a->block_rows == a->rows && plan->blocks_before <= MOST_INNER_BLOCKS) {
    a->inner_blocks = plan->blocks_before;
  } else {
    if (p->left == scratch && plan->blocks_before)
      TRY(take_scratch(run, 2 * plan->rows * p->depth, (void **)&a->tensors[p->left]));
    if (!start(run, BEFORE_SMALL + any, plan->blocks_before, REDUCTION_BYTES, a)) return failed(run);
  }
  if (a->block_rows) {
    int64_t blocks = blocks_for(p->columns, layout.tiles * TILE_COLUMNS) * blocks_for(a->rows, a->block_rows);
    int bytes = layout.left_offset + a->block_rows * layout.row_bytes;
    return start(run, MULTIPLY_FEW + more, blocks, bytes, a) ? NULL : failed(run);
  }
  if (!plan->rows) return NULL;

  if (p->result > scratch) TRY(take_scratch(run, 2 * plan->rows * p->columns, (void **)&a->tensors[p->result]));
  WideTiling wide = is_small ? wide_tiling(run, p, plan->rows) : (WideTiling){0};
  TRY(wide.blocks ? multiply_wide(run, p, wide, a) : multiply_as_floats(run, p, plan));
  return start(run, AFTER_SMALL + any, plan->blocks_after, REDUCTION_BYTES, a) ? NULL : failed(run);
}

static OrtStatus *compute(Run *run) {
  const Operator *op = run->node->op;
  const Region *region = op->data;
  RegionPlan plan = {0};
  char **tensors = plan.arguments.tensors;
  if (!image_for(run)) {
    fail(&run->error, "this library has no kernel for sm_%d. Build it for this card.", run->node->card.architecture);
    return failed(run);
  }
  for (int slot = 0; slot < op->input_count; slot++) {
    if (run->inputs[slot].rank != region->ranks[slot]) return refuse_shapes(run);
    tensors[slot] = (char *)run->inputs[slot].data;
  }
  if (!region->plan(run->inputs, &plan)) return refuse_shapes(run);
  for (int index = 0; index < op->output_count; index++) {
    const RegionOutput *output = &region->outputs[index];
    char **data = &tensors[op->input_count + index];
    TRY(make_output(run, index, plan.shapes[index], output->rank, data));
    if (output->target >= 0 && !carry_over(run, &run->inputs[output->target], *data)) return failed(run);
  }
  bool is_small = !plan.is_large;
  for (int slot = 0; slot < REGION_TENSORS; slot++) is_small &= (uintptr_t)tensors[slot] % 16 == 0;
  if (region->product.columns) return multiply(run, &plan, is_small);
  int entry = is_small ? BEFORE_SMALL : BEFORE_ANY;
  return start(run, entry, plan.blocks_before, REDUCTION_BYTES, &plan.arguments) ? NULL : failed(run);
}

const Behaviour Region_behaviour = {infer, compute, sizeof(int), create};
