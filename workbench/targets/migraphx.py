"""What AMD's MIGraphX takes. It compiles for fixed shapes, so whatever follows from those is a constant."""

import functools

import onnx_ir as ir

from workbench.graph import nbits, walk
from workbench.targets import limits
from workbench.targets.compiler import Compiler, names, types_named
from workbench.targets.findings import Objection
from workbench.targets.inlined import Inlined
from workbench.targets.limits import Limit, attribute, demand, has_input, no_input, no_output, silent, where

_STANDARD = """
    Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh AveragePool BatchNormalization BitwiseAnd
    Cast CastLike Ceil Celu Clip Concat Constant ConstantOfShape Conv ConvInteger ConvTranspose Cos Cosh
    CumSum DepthToSpace DequantizeLinear Div Dropout DynamicQuantizeLinear Einsum Elu Equal Erf Exp Expand
    EyeLike Flatten Floor GRU Gather GatherElements GatherND Gelu Gemm GlobalAveragePool GlobalLpPool
    GlobalMaxPool Greater GreaterOrEqual GridSample GroupNormalization HardSigmoid HardSwish Hardmax
    Identity If InstanceNormalization IsInf IsNaN LRN LSTM LayerNormalization LeakyRelu Less LessOrEqual Log
    LogSoftmax Loop LpNormalization LpPool MatMul MatMulInteger Max MaxPool Mean MeanVarianceNormalization
    Min Mod Mul Multinomial Neg NegativeLogLikelihoodLoss NonMaxSuppression NonZero Not OneHot Or PRelu Pad
    Pow QLinearConv QLinearMatMul QuantizeLinear RNN RandomNormal RandomNormalLike RandomUniform
    RandomUniformLike Range Reciprocal ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean
    ReduceMin ReduceProd ReduceSum ReduceSumSquare Relu Reshape Resize ReverseSequence RoiAlign Round Scan
    Scatter ScatterElements ScatterND Selu Shape Shrink Sigmoid Sign Sin Sinh Size Slice Softmax
    SoftmaxCrossEntropyLoss Softplus Softsign SpaceToDepth Split Sqrt Squeeze Sub Sum Tan Tanh
    ThresholdedRelu Tile TopK Transpose Trilu Unique Unsqueeze Upsample Where Xor
"""
# Its parser ignores domains. The Attention and RotaryEmbedding that it reads are com.microsoft's.
_OTHERS = """
    ATen Attention BiasAdd BiasGelu BiasSplitGelu ConstantFill DynamicScale FastGelu Gelu GroupNorm
    GroupQueryAttention ImageScaler MXFixNeuron MXQuantizeDequantize MatMulBnb4 MatMulIntegerToFloat
    MatMulNBits MultiHeadAttention NhwcConv QLinearAdd QLinearAveragePool QLinearConcat
    QLinearGlobalAveragePool QLinearLeakyRelu QLinearMul QLinearSigmoid QuickGelu RotaryEmbedding
    SimplifiedLayerNormalization SkipLayerNormalization SkipSimplifiedLayerNormalization
"""
_MICROSOFT_ONLY = {"Attention", "RotaryEmbedding"}

constant_input = functools.partial(limits.constant_input, once_sized=True)


def _cited(parser: str, operator: str, *rules: Limit) -> list[tuple[str, Limit]]:
    return limits.cited(f"AMDMIGraphX, src/onnx/parse_{parser}.cpp", operator, *rules)


def _nothing_after_zero_points(node: ir.Node, model: Inlined) -> Objection | None:
    """With more than four inputs it reads only three. It stops only where the fourth is empty."""
    has_points = has_input(nbits.ZERO_POINTS)(node)
    if len(node.inputs) <= nbits.ZERO_POINTS + has_points:
        return None
    words = "only without g_idx, a bias or empty inputs"
    return Objection("attribute", words, "wrong result" if has_points else "refused")


def _has_both_rotary_sizes_or_none(node: ir.Node) -> bool:
    return bool(node.attributes.get_int("num_heads")) == bool(node.attributes.get_int("rotary_embedding_dim"))


def _no_literal_zero(node: ir.Node, model: Inlined) -> Objection | None:
    shape = walk.optional_input(node, 1) if node.attributes.get_int("allowzero") else None
    has_zero = shape is not None and 0 in (model.facts.elements(shape) or ())
    return Objection("attribute", "with allowzero only where no size is 0") if has_zero else None


MIGRAPHX = Compiler(
    name="MIGraphX",
    release="MIGraphX 2.16",
    source="AMDMIGraphX at f729a52: the parsers in src/onnx, and docs/dev/onnx_operators.rst",
    operators=names(_STANDARD)
    | names(_OTHERS) - _MICROSOFT_ONLY
    | names(f"{_OTHERS} QuantizeLinear DequantizeLinear", "com.microsoft"),
    types=types_named(
        "float float16 bfloat16 double int8 int16 int32 int64 uint8 uint16 uint32 uint64 bool "
        "int4 uint4 float8e4m3fnuz float4e2m1"
    ),
    limits=limits.table(
        *_cited(
            "attention",
            "com.microsoft.Attention",
            no_input(4, "past"),
            no_input(5, "attention_bias"),
            no_input(6, "past_sequence_length"),
            attribute("unidirectional", 0),
            attribute("do_rotary", 0),
            limits.rank(2, of=(3, "mask_index")),
        ),
        *_cited(
            "group_query_attention",
            "com.microsoft.GroupQueryAttention",
            attribute("softcap", 0),
            limits.most_inputs(11),
            silent(no_input(9, "position_ids")),
            silent(no_input(10, "attention_bias")),
            silent(attribute("smooth_softmax", 0, -1)),
            no_output(3, "output_qk"),
            limits.catch("with a cache that never grows: it writes the new keys and values into the past"),
        ),
        *_cited(
            "multi_head_attention",
            "com.microsoft.MultiHeadAttention",
            limits.most_inputs(9),
            silent(attribute("unidirectional", 0)),
            # It scales the scores after it has added the bias.
            where(
                lambda node: node.attributes.get_float("scale") != 1, silent(no_input(5, "attention_bias"))
            ),
            where(has_input(6), silent(demand(has_input(8), "with a past only beside past_sequence_length"))),
            silent(
                demand(
                    lambda node: node.attributes.get_float("scale") != 0, "only with a scale that is not 0"
                )
            ),
            where(lambda node: not has_input(6)(node), no_output(1, "present_key, if it has no past")),
            no_output(3, "qk"),
        ),
        *_cited(
            "matmulnbits",
            "com.microsoft.MatMulNBits",
            demand(lambda node: "bits" in node.attributes, "only with the attribute bits"),
            attribute("bits", 4),
            limits.zero_points(floats=False),
            limits.rank(3, of=(nbits.WEIGHTS, "B")),
            limits.rank(1, of=(nbits.ZERO_POINTS, "zero_points")),
            silent(attribute("weight_prepacked", 0)),
            _nothing_after_zero_points,
        ),
        *_cited(
            "rotary_embedding",
            "com.microsoft.RotaryEmbedding",
            demand(
                _has_both_rotary_sizes_or_none,
                "only with both num_heads and rotary_embedding_dim, or neither",
            ),
            attribute("is_packed_batching", 0),
            attribute("scale", 1),
        ),
        *_cited("reshape", "Reshape", silent(_no_literal_zero)),
        ("CumSum", constant_input(1, "axis")),
        ("GridSample", limits.rank(4)),
        ("LpNormalization", attribute("p", 1, 2)),
        ("MaxPool", no_output(1, "Indices")),
        ("NonMaxSuppression NonZero", limits.catch("with an output of fixed size, padded with zeros")),
        ("Pad", attribute("mode", "constant", "reflect", "edge")),
        ("Pad", constant_input(1, "pads")),
        *_cited("pad", "Pad", constant_input(2, "constant_value")),
        ("Pad", constant_input(3, "axes")),
        ("Resize", attribute("exclude_outside", 0)),
        *_cited(
            "resize",
            "Resize",
            attribute("keep_aspect_ratio_policy", "stretch"),
            silent(attribute("antialias", 0)),
        ),
        (
            "Resize",
            attribute(
                "coordinate_transformation_mode",
                *("half_pixel", "pytorch_half_pixel", "tf_half_pixel_for_nn", "asymmetric", "align_corners"),
            ),
        ),
        ("ReverseSequence", constant_input(1, "sequence_lens")),
        ("Slice", constant_input(4, "steps")),
        ("Split", constant_input(1, "split")),
        ("Squeeze Unsqueeze", constant_input(1, "axes")),
        ("Tile", constant_input(1, "repeats")),
        ("TopK", constant_input(1, "K")),
        ("Trilu", constant_input(1, "k")),
    ),
    opsets=range(1, 20),
    opsets_are_strict=False,
    dynamic_shapes="MIGraphX compiles for one size, and takes 1 for each dimension that it is not told.",
)
