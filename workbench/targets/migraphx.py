"""What AMD's MIGraphX takes. It compiles for fixed shapes, so whatever follows from those is a constant."""

import functools

from workbench.targets import limits
from workbench.targets.compiler import Compiler, names, types_named
from workbench.targets.limits import attribute, no_input, no_output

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
        ("com.microsoft.Attention", no_input(4, "past")),
        ("com.microsoft.Attention", no_input(5, "attention_bias")),
        ("com.microsoft.Attention", attribute("unidirectional", 0)),
        ("com.microsoft.Attention", attribute("do_rotary", 0)),
        ("com.microsoft.GroupQueryAttention", attribute("softcap", 0)),
        ("com.microsoft.MatMulNBits", attribute("bits", 4)),
        ("com.microsoft.MatMulNBits", limits.zero_points(floats=False)),
        ("CumSum", constant_input(1, "axis")),
        ("GridSample", limits.rank(4)),
        ("LpNormalization", attribute("p", 1, 2)),
        ("MaxPool", no_output(1, "Indices")),
        ("NonMaxSuppression NonZero", limits.catch("with an output of fixed size, padded with zeros")),
        ("Pad", attribute("mode", "constant", "reflect", "edge")),
        ("Pad", constant_input(1, "pads")),
        ("Pad", constant_input(3, "axes")),
        ("Resize", attribute("exclude_outside", 0)),
        ("Resize", attribute("antialias", 0)),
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
