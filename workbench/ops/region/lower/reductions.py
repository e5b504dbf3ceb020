"""Operators that reduce along the last axes: sums, softmax and the norms."""

import onnx_ir as ir

from workbench.graph.facts import product
from workbench.ops.region.expressions import Level, Unsupported, ValueKind
from workbench.ops.region.lower.arithmetic import formula
from workbench.ops.region.lower.call import CONTRIB, Call, replaced, rule
from workbench.ops.region.tensors import Lowering, Tensor, kind_of

LONGEST_LONE_ROW = 16384  # one block takes a row, so a few longer ones would leave the card idle
FEW_ROWS = 32


def _along_rows(low: Lowering, x: Tensor, first_axis: int, how: str) -> Tensor:
    count, width = product(x.shape[:first_axis]), product(x.shape[first_axis:])
    if (
        isinstance(width, int)
        and width > LONGEST_LONE_ROW
        and not (isinstance(count, int) and count > FEW_ROWS)
    ):
        raise Unsupported("Its rows are so long that ONNX Runtime's own kernel uses the card better.")
    return low.reduced(x, first_axis, how)


def _first_of_last_axes(x: Tensor, axes: list[int]) -> int:
    chosen = {range(len(x.shape))[axis] for axis in axes}
    first = min(chosen, default=0)
    if any(size != 1 for axis, size in enumerate(x.shape) if axis > first and axis not in chosen):
        raise Unsupported("It reduces along an axis that is not the last.")
    return first


def _mean(low: Lowering, x: Tensor, first_axis: int) -> Tensor:
    width = low.computed(ir.DataType.INT64, (), (), lambda _: product(x.shape[first_axis:]))
    return formula(low, "{0} * (1.f / {1})", _along_rows(low, x, first_axis, "sum"), width)


def _is_repeated(low: Lowering, x: Tensor, axis: int) -> bool:
    """Whether the elements are the same all along an axis."""
    index = tuple(low.variable(size, Level.ROW) for size in x.shape)
    return x.locate(index) == x.locate(replaced(index, axis, 0))


@rule("ReduceL2 ReduceMax ReduceMean ReduceMin ReduceSum ReduceSumSquare")
def _reduce(call: Call) -> Tensor:
    low, x, name = call.low, call[0], call.node.op_type.removeprefix("Reduce")
    axes, keeps = call.numbers(1, "axes"), call.attribute("keepdims", 1)
    if call.attribute("noop_with_empty_axes", 0) and not axes:
        raise Unsupported("It reduces along no axis.")
    axes = [range(len(x.shape))[axis] for axis in axes or range(len(x.shape))]
    first, is_float = _first_of_last_axes(x, axes), kind_of(x.dtype) is ValueKind.FLOAT
    if not is_float and (x.dtype != ir.DataType.INT64 or name in ("L2", "Mean")):
        raise Unsupported(f"Generated kernels do not take it in {x.dtype.name.lower()}.")
    if name in ("L2", "SumSquare"):
        x = formula(low, "{0} * {0}", x)
    if name == "Sum" and axes == [len(x.shape) - 1] and _is_repeated(low, x, first):
        one = low.view(x, replaced(x.shape, first, 1), tuple)
        result = formula(
            low, "{1} ? {0} * {1} : 0", one, low.computed(ir.DataType.INT64, (), (), lambda _: x.shape[-1])
        )
    elif name == "Mean":
        result = _mean(low, x, first)
    else:
        result = _along_rows(low, x, first, {"Max": "max", "Min": "min"}.get(name, "sum"))
    result = formula(low, "sqrtf({0})", result) if name == "L2" else result
    return result if keeps else low.reshaped(result, [s for n, s in enumerate(result.shape) if n not in axes])


@rule("CumSum")
def _cumulative_sum(call: Call) -> Tensor:
    low, x, (given,) = call.low, call[0], call.numbers(1) or []
    axis, own = range(len(x.shape))[given], 1 - call.only("exclusive", 0, 1)
    call.only("reverse", 0)
    if kind_of(x.dtype) is not ValueKind.INTEGER or not _is_repeated(low, x, axis):
        raise Unsupported("A running sum needs a kernel of its own.")
    return formula(low, "{0} * {1}", x, low.computed(ir.DataType.INT64, x.shape, (), lambda i: i[axis] + own))


@rule("Softmax LogSoftmax")
def _softmax(call: Call) -> Tensor:
    low, x = call.low, call[0]
    first = _first_of_last_axes(x, [call.axis(-1)]) if call.opset >= 13 else call.axis(1)
    shifted = formula(low, "{0} - {1}", x, _along_rows(low, x, first, "max"))
    weights = formula(low, "expf({0})", shifted)
    total = _along_rows(low, weights, first, "sum")
    if call.node.op_type == "Softmax":
        return formula(low, "{0} * {1}", weights, formula(low, "1 / {0}", total))
    return formula(low, "{0} - {1}", shifted, formula(low, "logf({0})", total))


def _normalised(
    call: Call, x: Tensor, first: int, scale: Tensor, shift: Tensor | None, epsilon: float
) -> Tensor:
    low = call.low
    if "Simplified" not in call.node.op_type and call.node.op_type != "RMSNormalization":
        x = formula(low, "{0} - {1}", x, _mean(low, x, first))
    variance = _mean(low, formula(low, "{0} * {0}", x), first)
    factor = formula(low, "1 / sqrtf({0} + {1})", variance, call.attribute("epsilon", epsilon))
    result = formula(low, "{1} * {2} * {0}", low.expanded(scale, x.shape), x, factor)
    return formula(low, "{0} + {1}", result, low.expanded(shift, x.shape)) if shift else result


@rule("LayerNormalization RMSNormalization SimplifiedLayerNormalization")
def _norm(call: Call) -> Tensor:
    call.only("stash_type", 1)
    if call[0].dtype != call[1].dtype and call.node.op_type == "LayerNormalization":
        raise Unsupported("Its input and its scale have different types.")
    return _normalised(call, call[0], call.axis(-1), call[1], call.optional(2), 1e-5)


@rule("SkipLayerNormalization SkipSimplifiedLayerNormalization", CONTRIB)
def _skip_norm(call: Call) -> list[Tensor | None]:
    low, shifts = call.low, call.node.op_type == "SkipLayerNormalization"
    total = formula(low, "{0} + {1}", call[0], low.expanded(call[1], call[0].shape))
    if bias := call.optional(3 + shifts):
        total = formula(low, "{0} + {1}", total, bias)
    shift = call.optional(3) if shifts else None
    return [_normalised(call, total, len(total.shape) - 1, call[2], shift, 1e-12), None, None, total]
