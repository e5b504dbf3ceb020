"""Which operators can run in float16, which of their operands change, and what they do to a value's range."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import onnx
import onnx_ir as ir

from workbench import ops
from workbench.graph import runtime_tables, walk
from workbench.graph.facts import Facts


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


MOVES = _names(
    "Compress Concat DepthToSpace Dropout Expand Flatten Gather GatherElements GatherND Identity Pad Reshape "
    "ReverseSequence Scatter ScatterElements ScatterND Slice SpaceToDepth Split Squeeze TensorScatter Tile "
    "Transpose Trilu Unsqueeze Where"
)
# These cost about as much as a Cast, and their results can be as large as their operands.
CHEAP = MOVES | _names(
    "Abs Add AveragePool CastLike Ceil Clip CumSum Div Exp Floor GlobalAveragePool GlobalMaxPool LeakyRelu "
    "Max MaxPool Min Mod Mul Neg Pow Reciprocal ReduceL1 ReduceL2 ReduceMax ReduceMean ReduceMin ReduceProd "
    "ReduceSum ReduceSumSquare Relu Resize Round Sqrt Sub Sum TopK Upsample"
)
# These give results of a modest size, whatever they are given.
BOUNDED = _names(
    "BatchNormalization Cos Erf GroupNorm HardSigmoid InstanceNormalization LayerNormalization Log "
    "LpNormalization RMSNormalization ReduceLogSum Sigmoid Sign SimplifiedLayerNormalization Sin "
    "SkipLayerNormalization SkipSimplifiedLayerNormalization Softmax Softsign Tanh"
)

# The operators with a float16 kernel in the CUDA provider of ONNX Runtime 1.30, and the opset it starts at.
# Random and quantising ones are left out: their results would change by more than rounding.
STANDARD = {
    **dict.fromkeys(CHEAP | BOUNDED, 1),
    **dict.fromkeys(
        _names(
            "ArgMax ArgMin Attention ConstantOfShape Conv ConvTranspose DeformConv Einsum Elu Equal GRU "
            "Gelu Gemm Greater GreaterOrEqual HardSwish IsNaN LRN LSTM Less LessOrEqual LogSoftmax "
            "MatMul NonZero PRelu RNN RotaryEmbedding Selu Shrink Softplus ThresholdedRelu"
        ),
        1,
    ),
    "Clip": 12,
    "CumSum": 14,
    "DequantizeLinear": 19,
    "IsInf": 20,
}
_CONTRIB = _names(
    "Attention BiasGelu EmbedLayerNormalization FastGelu FusedMatMul GatherBlockQuantized Gelu "
    "GroupQueryAttention MatMulNBits MultiHeadAttention QuickGelu RotaryEmbedding SkipLayerNormalization "
    "SkipSimplifiedLayerNormalization"
)
_DROPPED = ("Cast", "Dropout", "Identity")  # ONNX Runtime removes these, or looks through them
# Inputs that the schema would let change, but that are coordinates or rates.
_STAY = {"Dropout": (1,), "Resize": (1, 2), "Upsample": (1,)}


class Slots(NamedTuple):
    """The positions of the inputs and outputs that become float16."""

    inputs: Sequence[int]
    outputs: Sequence[int]


def slots(node: ir.Node, facts: Facts, opset: int) -> Slots | str:
    """What changes if the node runs in float16, or why it cannot."""
    if node.op_type in ("Loop", "Scan"):
        return "The values that a loop carries stay float32, because they may be sums. Its body is converted."
    if walk.is_op(node, "InstanceNormalization"):
        return "On CUDA its float16 kernel keeps the variance in float16, where it overflows."
    if "Sequence" in node.op_type and node.op_type != "ReverseSequence":
        return "Sequences stay float32."
    if any(value is not None and facts.dtype(value) is None for value in node.inputs):
        return "The type of one of its inputs is unknown."
    if node.op_type.startswith("Scatter") and node.attributes.get_string("reduction", "none") != "none":
        return "ONNX Runtime's CPU provider cannot scatter float16 with a reduction."
    if _moves_batch_for_layer(node, facts):
        return "ONNX Runtime crashes on loading a float16 Transpose of the first axis before a layer."
    if op := ops.op_of(node):
        inputs = [
            index
            for index, (slot, value) in enumerate(zip(op.inputs, node.inputs, strict=False))
            if slot.type == "element"
            or (slot.type == "stored" and value and facts.dtype(value) == ir.DataType.FLOAT)
        ]
        return Slots(
            inputs, [i for i, slot in enumerate(op.outputs[: len(node.outputs)]) if slot.type == "element"]
        )
    if node.domain == "com.microsoft":
        supported = node.op_type in _CONTRIB
    else:
        supported = not node.domain and STANDARD.get(node.op_type, opset + 1) <= opset
    halves = _takes_half(node.domain, node.op_type, opset) if supported else None
    if halves is None:
        if node.op_type.startswith(("Random", "Quantize", "DynamicQuantize", "Dequantize")):
            return "In float16 it would give other random numbers, or quantise to other levels."
        return "The operator has no float16 form in this opset, or no float16 kernel on CUDA."
    if any(value.name and value.uses() and facts.dtype(value) is None for value in node.outputs):
        return "The type of one of its outputs is unknown."
    inputs, outputs = (
        [
            index
            for index, value in enumerate(values)
            if value is not None
            and facts.dtype(value) == ir.DataType.FLOAT
            and takes[min(index, len(takes) - 1)]
        ]
        for values, takes in zip((node.inputs, node.outputs), halves, strict=True)
    )
    inputs = [index for index in inputs if index not in _STAY.get(node.op_type, ())]
    return Slots(inputs, outputs) if inputs or outputs else "The operator has no float16 form in this opset."


def _moves_batch_for_layer(node: ir.Node, facts: Facts) -> bool:
    """Whether ONNX Runtime would fold this Transpose, with those just before it, into a batched product."""
    if not walk.is_op(node, "Transpose") or not _feeds_layer(node.outputs[0], facts):
        return False
    perm: list[int] | None = None
    step: ir.Node | None = node
    while step is not None:
        if order := step.attributes.get_ints("perm"):
            perm = list(order) if perm is None else [order[axis] for axis in perm]
            if len(perm) > 2 and perm[:-2] == list(range(1, len(perm) - 1)):
                return True
        step = walk.made_by(step.inputs[0], "Transpose", *_DROPPED)
    return False


def _feeds_layer(value: ir.Value, facts: Facts) -> bool:
    """Whether a product with a weight reads it, perhaps after nodes that ONNX Runtime removes or folds in."""
    pending = [value]
    while pending:
        for reader in pending.pop().consumers():
            has_constant = any(facts.is_constant(one) for one in reader.inputs if one is not None)
            if reader.op_type in ("MatMul", "FusedMatMul") and has_constant:
                return True
            if walk.is_op(reader, *_DROPPED) or (walk.is_op(reader, "Div", "Mul") and has_constant):
                pending.append(reader.outputs[0])
    return False


@functools.cache
def _takes_half(domain: str, op_type: str, opset: int) -> tuple[list[bool], list[bool]] | None:
    """For each formal input and output, whether it may be float16. The last one may be variadic."""
    schema: Any
    try:
        schema = onnx.defs.get_schema(op_type, opset, domain)
    except onnx.defs.SchemaError:
        schema = runtime_tables.newest_schema(domain, op_type)
    if schema is None:
        return None
    inputs, outputs = (
        ["tensor(float16)" in p.types for p in side] for side in (schema.inputs, schema.outputs)
    )
    return inputs, outputs
