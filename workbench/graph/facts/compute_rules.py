"""The shapes of standard operators that compute."""

import numpy as np
import onnx_ir as ir

from workbench.graph.facts.site import Site, Unknown, always, needed, rule, type_of_input
from workbench.graph.facts.sizes import Dim, Shape, exact_quotient, never_negative

BOOL = always(ir.DataType.BOOL)


@rule(
    "Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Ceil Celu Clip Cos Cosh CumSum Elu Erf Exp Floor Gelu "
    "GroupNormalization HardSigmoid HardSwish Hardmax Identity InstanceNormalization LRN LeakyRelu Log "
    "LogSoftmax LpNormalization MeanVarianceNormalization Mish Neg Not PRelu Reciprocal Relu ReverseSequence "
    "RotaryEmbedding Round Scatter ScatterElements ScatterND Selu Shrink Sigmoid Sign Sin Sinh Softmax "
    "Softplus Softsign Sqrt Swish Tan Tanh TensorScatter ThresholdedRelu Trilu"
)
@rule("IsInf IsNaN", BOOL)
@rule("Cast", lambda site: ir.DataType(site.attribute("to")))
@rule("CastLike RMSNormalization", type_of_input(1))
def same_shape(site: Site) -> Shape:
    return site.shape()


@rule("BatchNormalization", lambda site: [site.known(0).dtype])
@rule("LayerNormalization", lambda site: [site.known(0).dtype])
@rule("SimplifiedLayerNormalization", lambda site: [site.known(1).dtype])
def first_like_input(site: Site) -> list[Shape | None]:
    return [site.shape()]


@rule("Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Max Mean Min Mod Mul Or Pow Sub Sum Xor")
@rule("Equal Greater GreaterOrEqual Less LessOrEqual", BOOL)
@rule("Where", lambda site: site.known(1).dtype or site.known(2).dtype)
def broadcast(site: Site) -> Shape:
    if site.attribute("broadcast"):  # before opset 7, the second operand was fitted to the first
        return site.shape()
    return site.scope.broadcast(site.shapes())


@rule("MatMul")
@rule("MatMulInteger", always(ir.DataType.INT32))
def _matmul(site: Site) -> Shape:
    return matmul_shape(site, site.shape(0), site.shape(1))


def matmul_shape(site: Site, left: Shape, right: Shape) -> Shape:
    site.scope.equate(left[-1], right[-2] if len(right) > 1 else right[0])
    columns = right[-1:] if len(right) > 1 else ()
    return (*site.scope.broadcast([left[:-2], right[:-2]]), *left[-2:-1], *columns)


@rule("Gemm")
def _gemm(site: Site) -> Shape:
    left, right = (site.known(index).shape or site.scope.fresh_shape(2) for index in (0, 1))
    steps = [-1 if site.attribute(name) else 1 for name in ("transA", "transB")]
    return matmul_shape(site, left[:: steps[0]], right[:: steps[1]])


@rule(
    "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum "
    "ReduceSumSquare"
)
def _reduce(site: Site) -> Shape:
    axes = site.ints(1, "axes")
    if not axes and site.attribute("noop_with_empty_axes"):
        return site.shape()
    if not axes and not site.attribute("keepdims", 1):
        return ()
    return _reduced(site, axes or list(range(len(site.shape()))))


@rule("ArgMax ArgMin", always(ir.DataType.INT64))
def _arg_extreme(site: Site) -> Shape:
    return _reduced(site, [site.axis(0)])


def _reduced(site: Site, axes: list[int]) -> Shape:
    shape = site.shape()
    gone = {range(len(shape))[axis] for axis in axes}
    if site.attribute("keepdims", 1):
        return tuple(1 if axis in gone else dim for axis, dim in enumerate(shape))
    return tuple(dim for axis, dim in enumerate(shape) if axis not in gone)


@rule("DynamicQuantizeLinear", lambda site: [ir.DataType.UINT8, ir.DataType.FLOAT, ir.DataType.UINT8])
def _dynamic_quantize(site: Site) -> list[Shape | None]:
    return [site.known(0).shape, (), ()]


@rule("Conv")
@rule("ConvInteger", always(ir.DataType.INT32))
def _conv(site: Site) -> Shape:
    channels, _, *kernel = site.shape(1)
    batch, _, *sizes = site.known(0).shape or site.scope.fresh_shape(len(kernel) + 2)
    return (batch, channels, *_windows(site, sizes, kernel))


@rule("ConvTranspose")
def _conv_transpose(site: Site) -> Shape:
    """ONNX's inference and ONNX Runtime disagree wherever the padding is left to them and is unusual."""
    _, channels, *kernel = site.shape(1)
    rank, padding = len(kernel), site.attribute("auto_pad", "NOTSET")
    batch, _, *sizes = site.known(0).shape or site.scope.fresh_shape(rank + 2)
    strides, dilations = (site.attribute(name, [1] * rank) for name in ("strides", "dilations"))
    pads = site.attribute("pads", [0] * 2 * rank) if padding == "NOTSET" else [0] * 2 * rank
    for axis, extra in enumerate(site.attribute("output_padding", [0] * rank)):
        spare = dilations[axis] * (kernel[axis] - 1) + 1 - strides[axis]
        sizes[axis] *= strides[axis]
        if site.attribute("output_shape") or ("SAME" in padding and (extra or not never_negative(spare))):
            sizes[axis] = site.scope.fresh()
        elif "SAME" not in padding:
            sizes[axis] += spare + extra - pads[axis] - pads[axis + rank]
    return (batch, channels * site.attribute("group", 1), *sizes)


@rule("AveragePool LpPool")
@rule("MaxPool", lambda site: [site.known(0).dtype, ir.DataType.INT64])
def _pool(site: Site) -> Shape:
    batch, channels, *sizes = site.shape()
    return (batch, channels, *_windows(site, sizes, site.attribute("kernel_shape")))


def _windows(site: Site, sizes: list[Dim], kernel: list[Dim]) -> list[Dim]:
    """How many windows fit along each spatial axis."""
    rank, scope, padding = len(sizes), site.scope, site.attribute("auto_pad", "NOTSET")
    strides, dilations = (site.attribute(name, [1] * rank) for name in ("strides", "dilations"))
    pads = site.attribute("pads", [0] * 2 * rank) if padding == "NOTSET" else [0] * 2 * rank
    counts = []
    for axis, (size, stride) in enumerate(zip(sizes, strides, strict=True)):
        starts = size + pads[axis] + pads[axis + rank] - dilations[axis] * (kernel[axis] - 1)
        if padding.startswith("SAME"):
            # ONNX Runtime's pools leave the dilation out of this padding.
            counts.append(scope.steps(size, stride) if dilations[axis] == 1 else scope.fresh())
        elif stride == 1:
            counts.append(starts)
        elif site.attribute("ceil_mode"):
            counts.append(_windows_rounded_up(site, size + pads[axis], starts, stride))
        elif isinstance(starts, int) and starts < 1:
            counts.append(scope.fresh())
        else:
            counts.append(scope.steps(starts, stride))
    return counts


def _windows_rounded_up(site: Site, limit: Dim, starts: Dim, stride: int) -> Dim:
    if isinstance(limit, int) and isinstance(starts, int):
        count = -(-(starts - 1) // stride) + 1
        if (count - 1) * stride < limit:
            return count
        # None starts in the padding at the end, though ONNX's inference counted such a one before opset 22.
        return count - 1 if site.opset >= 22 else site.scope.fresh()
    return site.scope.derived("windows", limit, starts, stride)


@rule("Resize Upsample")
def _resize(site: Site) -> Shape:
    dims = list(site.shape())
    axes = site.attribute("axes", range(len(dims)))
    try:
        sizes = _resized(site, [dims[axis] for axis in axes])
    except Unknown:
        sizes = [None] * len(axes)
    for axis, size in zip(axes, sizes, strict=True):
        dims[axis] = site.scope.fresh() if size is None else size
    return tuple(dims)


def _resized(site: Site, dims: list[Dim]) -> list[Dim | None]:
    if sizes := site.listed(3):
        if site.attribute("keep_aspect_ratio_policy", "stretch") != "stretch":
            raise Unknown
        return sizes
    if site.attribute("coordinate_transformation_mode") == "tf_crop_and_resize":
        raise Unknown
    scales = site.attribute("scales") or site.constant(1 if site.opset < 11 else 2).tolist()
    return [
        int(np.float32(dim) * np.float32(scale))
        if isinstance(dim, int)
        else dim * int(scale)
        if scale == int(scale)
        else site.scope.derived("scaled", dim, scale)
        for dim, scale in zip(dims, scales, strict=True)
    ]


@rule("Attention")
def _attention(site: Site) -> list[Shape | None]:
    def by_heads(index: int, count: str) -> Shape:
        shape = site.shape(index)
        if len(shape) == 4:
            return shape
        heads = site.attribute(count)
        return (shape[0], heads, shape[1], needed(exact_quotient(shape[2], heads)))

    batch, heads, rows, _ = by_heads(0, "q_num_heads")
    key, value = by_heads(1, "kv_num_heads"), by_heads(2, "kv_num_heads")
    length = key[2] + (site.shape(4)[2] if site.has(4) else 0)
    output = (batch, heads, rows, value[3]) if len(site.shape()) == 4 else (batch, rows, heads * value[3])
    return [output, (*key[:2], length, key[3]), (*value[:2], length, value[3]), (batch, heads, rows, length)]
