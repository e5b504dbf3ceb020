"""What ATC, the compiler of Huawei's CANN, takes. It has a plugin for each pair of operator and opset."""

import onnx_ir as ir

from workbench.targets import limits
from workbench.targets.compiler import Compiler, names, types_named
from workbench.targets.findings import Objection
from workbench.targets.inlined import Inlined

OPSETS = range(11, 19)
_STANDARD = """
    Abs Acos Acosh Add AffineGrid And ArgMax ArgMin Asin Asinh Atan Atanh AveragePool BatchNormalization
    Bernoulli BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Cast CastLike Ceil Celu Clip Col2Im
    Compress Concat ConcatFromSequence Constant ConstantOfShape Conv ConvTranspose Cos Cosh CumSum
    DepthToSpace Det Div Dropout Einsum Elu Equal Erf Exp Expand EyeLike Flatten Floor GRU Gather
    GatherElements GatherND Gemm GlobalAveragePool GlobalLpPool GlobalMaxPool Greater GreaterOrEqual
    GridSample HardSigmoid HardSwish Hardmax Identity If InstanceNormalization IsInf IsNaN LRN LSTM
    LayerNormalization LeakyRelu Less LessOrEqual Log LogSoftmax LpNormalization LpPool MatMul Max MaxPool
    MaxRoiPool MaxUnpool Mean MeanVarianceNormalization Min Mish Mod Mul Multinomial Neg NonMaxSuppression
    NonZero Not OneHot Or PRelu Pad Pow RandomNormal RandomNormalLike RandomUniform RandomUniformLike Range
    Reciprocal ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd
    ReduceSum ReduceSumSquare Relu Reshape Resize ReverseSequence RoiAlign Round Scatter ScatterElements
    ScatterND Selu SequenceAt SequenceConstruct SequenceEmpty SequenceErase SequenceInsert SequenceLength
    Shape Shrink Sigmoid Sign Sin Sinh Size Slice Softmax SoftmaxCrossEntropyLoss Softplus Softsign
    SpaceToDepth Split SplitToSequence Sqrt Squeeze Sub Sum Tan Tanh ThresholdedRelu Tile TopK Transpose
    Trilu Unique Unsqueeze Upsample Where Xor
"""
# Its extensions stand in ai.onnx, as do some sixty more that start with NPU.
_EXTENSIONS = """
    AdaCast AdaptiveAvgPool2d AdaptiveMaxPool2d AscendAntiQuant AscendDequant AscendDequantS16 AscendQuant
    AscendRequant AscendRequantS16 BasicGRUInplaceFillWindowCache BasicLSTMInplaceFillWindowCache
    BatchMatMul BatchMultiClassNMS BlendFaceBgPartTwo BoundingBoxDecode Bucketize Col2im Corr
    DeformableConv2D DeformableOffsets DynSeqOuter GridSample3D GridSampleV2 GroupNormRelu Int8Conv
    Int8ConvRelu Int8Dequantize Int8FC Int8GivenIntTensorFill Int8Quantize Int8Transpose LSTMP
    MovingSumWithSigmoid NMSRotated PSROIPooling PhonyConcat PhonySplit QuantBatchMatMul RepeatWithPad
    ResizeBicubic RoiAlignRotated RoiExtractor SparseToDense SwinAttentionFFN SwinAttentionScore
    SwinTransformerLnQKV TransArgb Triu Yolo YoloPreDetection YoloV3DetectionOutputV2 YoloV5DetectionOutput
    YoloxBoundingBoxDecode
"""
_LAST_OPSET = {"AffineGrid": 16, "ReduceL1": 17, "ReduceL2": 17, "Scatter": 11, "Upsample": 16}


def is_everyday(op_type: str) -> bool:
    """Whether it is a standard operator that ATC reads."""
    return op_type.lower() in names(_STANDARD.lower())


def _has_plugin_at_opset(node: ir.Node, model: Inlined) -> Objection | None:
    last = _LAST_OPSET[node.op_type]
    is_missing = model.opset > last and (model.opset in OPSETS or node.op_type == "AffineGrid")
    return Objection("opset", f"only up to opset {last}") if is_missing else None


def _remarks(model: Inlined) -> list[Objection]:
    imports = len(model.original.opset_imports)
    reason = f"The model has {imports} opset imports. Older releases of ATC allow only one (E16005)."
    return [Objection("opset", reason, "warning")] * (imports > 1)


CANN = Compiler(
    name="ATC",
    release="CANN 9.1",
    source="the ONNX plugins of CANN's ops-math, ops-nn and ops-cv, and ATC's manual, of August 2026",
    operators=names(_STANDARD) | names(_EXTENSIONS),
    types=frozenset(ir.DataType) - types_named("string"),
    limits=limits.table(
        (" ".join(_LAST_OPSET), _has_plugin_at_opset),
        (
            "Compress NonZero Unique",
            limits.catch("with an output whose size depends on the data, which not every chip can run"),
        ),
    ),
    opsets=OPSETS,
    opsets_are_strict=True,
    dynamic_shapes="ATC stops unless --input_shape gives the sizes, as the printed command does.",
    own_operator=lambda node: node.op_type.startswith("NPU"),
    remarks=_remarks,
    hint="It needs a plugin of that name.",
)
