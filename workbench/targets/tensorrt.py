"""What NVIDIA's TensorRT takes."""

import onnx_ir as ir

from workbench.graph import walk
from workbench.graph.summary import type_name
from workbench.targets import limits
from workbench.targets.compiler import Compiler, names, types_named
from workbench.targets.findings import Objection
from workbench.targets.inlined import Inlined
from workbench.targets.limits import attribute, constant_input, no_input, no_output, rank

# The published table lists only floats for Clip, CumSum and NonZero, and no bool for Equal. Its parser
# takes more, and ordinary exports rely on that.
_ON_FLOATS = """
    Acos Acosh Asin Asinh Atan Atanh Attention AveragePool BatchNormalization Ceil Celu Conv ConvTranspose
    Cos Cosh DeformConv Dropout Elu Erf Exp Floor GRU Gemm GlobalAveragePool GlobalLpPool GlobalMaxPool
    GridSample GroupNormalization HardSigmoid HardSwish Hardmax ImageScaler InstanceNormalization IsInf LRN
    LSTM LayerNormalization LeakyRelu Log LogSoftmax LpNormalization LpPool MatMul MaxPool
    MeanVarianceNormalization Mish NonMaxSuppression PRelu ParametricSoftplus QuantizeLinear
    RMSNormalization RNN Reciprocal Resize RoiAlign RotaryEmbedding Round STFT ScaledTanh Selu Sigmoid Sin
    Sinh Softmax Softplus Softsign Sqrt Tan Tanh ThresholdedRelu Upsample
"""
_ON_NUMBERS = """
    Abs Add ArgMax ArgMin Clip CumSum DepthToSpace Div Gelu Greater GreaterOrEqual IsNaN Less LessOrEqual
    Max Mean Min Mod Mul Neg Pad Pow Range ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax
    ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Relu Scatter ScatterElements ScatterND Shrink
    Sign SpaceToDepth Sub Sum TensorScatter TopK
"""
_OTHERS = """
    And BlackmanWindow Cast CastLike Concat Constant ConstantOfShape DequantizeLinear Einsum Equal Expand
    EyeLike Flatten Gather GatherElements GatherND HammingWindow HannWindow Identity If Loop NonZero Not
    OneHot Or RandomNormal RandomNormalLike RandomUniform RandomUniformLike Reshape ReverseSequence Scan
    Shape Size Slice Split Squeeze Tile Transpose Trilu Unsqueeze Where Xor
"""
_TABLE = "onnx-tensorrt 10.15, docs/operators.md"
_BOTH_DIRECTIONS = "only with the same activations in both directions"
_QUANTIZED = types_named("int8 int4 float8e4m3fn float4e2m1")
_REDUCTIONS = " ".join(name for name in _ON_NUMBERS.split() if name.startswith("Reduce"))


def _floats(node: ir.Node, model: Inlined) -> Objection | None:
    dtype = model.dtype(walk.optional_input(node, 0))
    is_float = (
        dtype is None or dtype.is_floating_point() or (node.op_type, dtype.name) == ("Attention", "INT8")
    )
    return None if is_float or not dtype else Objection("type", f"only on floats, not {type_name(dtype)}")


def _numbers(node: ir.Node, model: Inlined) -> Objection | None:
    is_bool = model.dtype(walk.optional_input(node, 0)) == ir.DataType.BOOL
    return Objection("type", "only on numbers, not bool") if is_bool else None


def _uint8_at_the_edge(node: ir.Node, model: Inlined) -> Objection | None:
    """A uint8 tensor may come in or go out, through a Cast."""
    inner = any(model.dtype(v) == ir.DataType.UINT8 and not v.is_graph_output() for v in node.outputs)
    reads = ir.DataType.UINT8 in map(model.dtype, node.inputs)
    if inner or (reads and node.op_type not in ("Cast", "CastLike", "Identity", "Shape", "Size")):
        return Objection("type", "only without uint8, which may be cast from an input or to an output")
    return None


def _quantized_in_pairs(node: ir.Node, model: Inlined) -> Objection | None:
    dtype = next((dtype for dtype in map(model.dtype, node.inputs) if dtype in _QUANTIZED), None)
    return Objection("type", f"on {type_name(dtype)} only through DequantizeLinear") if dtype else None


def _small_k(node: ir.Node, model: Inlined) -> Objection | None:
    value = walk.optional_input(node, 1)
    k = node.attributes.get_int("k") if value is None else (model.facts.elements(value) or (None,))[0]
    return (
        Objection("attribute", f"only with K up to 3840, not {k}")
        if isinstance(k, int) and k > 3840
        else None
    )


def _branches_of_one_rank(node: ir.Node, model: Inlined) -> Objection | None:
    for outputs in zip(*(branch.outputs for branch in walk.subgraphs(node)), strict=False):
        if len({len(shape) for shape in map(model.facts.shape, outputs) if shape is not None}) > 1:
            return Objection("shape", "only where both branches give outputs of the same rank")
    return None


def _has_one_set_of_activations(node: ir.Node) -> bool:
    listed = list(node.attributes.get_strings("activations") or ())
    is_both_ways = node.attributes.get_string("direction") == "bidirectional"
    return not is_both_ways or listed[: len(listed) // 2] == listed[len(listed) // 2 :]


def _steady_carried_shapes(node: ir.Node, model: Inlined) -> Objection | None:
    """The body's sizes are often unknown, so a Concat onto the carried tensor counts as growth too."""
    for body in walk.subgraphs(node):
        for start, old, new in zip(node.inputs[2:], body.inputs[2:], body.outputs[1:], strict=False):
            joined = walk.made_by(_behind_copies(new), "Concat")
            grows = (
                joined is not None and len(joined.inputs) > 1 and old in map(_behind_copies, joined.inputs)
            )
            shapes = [shape for value in (start, old, new) if value and (shape := model.facts.shape(value))]
            sizes = ({size for size in axis if isinstance(size, int)} for axis in zip(*shapes, strict=False))
            if grows or len(set(map(len, shapes))) > 1 or any(len(one) > 1 for one in sizes):
                return Objection("shape", f"only where carried tensors keep their shapes, unlike {old.name}")
    return None


def _behind_copies(value: ir.Value | None) -> ir.Value | None:
    while copy := walk.made_by(value, "Identity", "Cast"):
        value = copy.inputs[0]
    return value


def _remarks(model: Inlined) -> list[Objection]:
    has_doubles = any(model.dtype(v) == ir.DataType.DOUBLE for node in model.nodes for v in node.outputs)
    return [Objection("type", "TensorRT computes float64 tensors in float32.", "warning")] * has_doubles


_ALL = f"{_ON_FLOATS} {_ON_NUMBERS} {_OTHERS}"

TENSORRT = Compiler(
    name="TensorRT",
    release="TensorRT 10.15",
    source="onnx-tensorrt: docs/operators.md of 10.15, and the parser's source of 10.1",
    operators=names(_ALL),
    types=types_named("float float16 bfloat16 double int32 int64 uint8 bool") | _QUANTIZED,
    limits=limits.table(
        (_ON_FLOATS, _floats),
        (_ON_NUMBERS, _numbers),
        (" ".join(names(_ALL) - {"Constant"}), _uint8_at_the_edge),
        ("Add Sub Mul Div Max Min Clip", _quantized_in_pairs),
        ("Attention", rank(4)),
        ("Attention", no_input(4, "past_key")),
        ("Attention", no_input(6, "nonpad_kv_seqlen")),
        ("Attention", no_output(1, "present_key")),
        ("Attention", no_output(3, "qk_matmul_output")),
        ("Attention", attribute("softcap", 0)),
        *limits.cited(_TABLE, "Attention", rank(4, of=(3, "attn_mask"))),
        *limits.cited(_TABLE, "DeformConv", limits.even_pads),
        *limits.cited(_TABLE, "GRU LSTM RNN", limits.demand(_has_one_set_of_activations, _BOTH_DIRECTIONS)),
        *limits.cited(_TABLE, "Loop", _steady_carried_shapes),
        ("AveragePool LpPool MaxPool", attribute("dilations", 1)),
        ("CumSum", constant_input(1, "axis")),
        ("DeformConv", rank(3, 4)),
        ("DequantizeLinear QuantizeLinear", limits.zero_input(2, "zero point")),
        ("Dropout", limits.zero_input(2, "training_mode")),
        ("EyeLike", limits.fixed_sizes()),
        ("GridSample TensorScatter", rank(4)),
        ("Hardmax", limits.fixed_sizes("axis")),
        ("If", _branches_of_one_rank),
        ("LayerNormalization", no_output(1, "Mean")),
        ("LayerNormalization", no_output(2, "InvStdDev")),
        ("LSTM", attribute("input_forget", 0)),
        ("LSTM", attribute("layout", 0)),
        ("MaxPool", no_output(1, "Indices")),
        ("OneHot", constant_input(1, "depth")),
        (f"{_REDUCTIONS} Squeeze Unsqueeze", constant_input(1, "axes")),
        ("Resize", attribute("antialias", 0)),
        ("Resize", attribute("keep_aspect_ratio_policy", "stretch")),
        (
            "Resize",
            attribute(
                "coordinate_transformation_mode",
                *("half_pixel", "pytorch_half_pixel", "tf_half_pixel_for_nn", "asymmetric", "align_corners"),
            ),
        ),
        ("ScatterND", attribute("reduction", "none")),
        ("STFT", constant_input(1, "frame_step")),
        ("STFT", constant_input(2, "window")),
        ("TensorScatter", attribute("axis", -2, 2)),
        ("TopK", attribute("sorted", 1)),
        ("TopK", _small_k),
    ),
    opsets=range(9, 25),
    opsets_are_strict=True,
    dynamic_shapes="TensorRT needs an optimisation profile with the least, usual and greatest sizes.",
    reads_functions=True,
    own_operator=lambda node: node.op_type.startswith("TRT_") or node.op_type.endswith("_TRT"),
    remarks=_remarks,
    hint="It needs a plugin of that name.",
)
