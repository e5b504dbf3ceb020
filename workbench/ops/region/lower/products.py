"""Products with a matrix of weights whose rows lie along the sum, so that a lane can load 16 bytes of one."""

import onnx_ir as ir

from workbench.graph.facts import Dim, product
from workbench.ops.region.expressions import Element, Level, Unsupported
from workbench.ops.region.indices import Index
from workbench.ops.region.lower.arithmetic import formula
from workbench.ops.region.lower.call import CONTRIB, Call, rule
from workbench.ops.region.tensors import Product, Quantisation, Tensor

T = ir.DataType
PRODUCTS = frozenset({("", "MatMul"), ("", "Gemm"), (CONTRIB, "MatMulNBits")})
MOST_DEPTH = 32768  # a row of the left operand must fit shared memory


def check_product(dtype: T, columns: Dim, depth: Dim, *, is_quantised: bool) -> tuple[int, int]:
    if dtype not in ((T.FLOAT16,) if is_quantised else (T.FLOAT16, T.BFLOAT16)):
        raise Unsupported(
            f"Generated kernels do not multiply such matrices in {dtype.name.lower()}. Apply fp16 first."
        )
    if (
        isinstance(columns, int)
        and isinstance(depth, int)
        and columns
        and depth % 8 == 0 < depth <= MOST_DEPTH
    ):
        return columns, depth
    raise Unsupported(f"A generated product sums a multiple of 8 terms, and at most {MOST_DEPTH}.")


def _multiplied(call: Call, weights: Tensor, columns: Dim, depth: Dim, packed: Quantisation | None) -> Tensor:
    low, left = call.low, call[0]
    if low.product:
        raise Unsupported("One kernel holds one matrix product.")
    columns, depth = check_product(left.dtype, columns, depth, is_quantised=packed is not None)
    stored = [weights, *([packed.scales, packed.zero_points] if packed else [])]
    if any(x and (x.source.slot is None or not x.keeps_order) for x in stored):
        raise Unsupported("Its weights are not stored with one row for each output column.")
    low.require_equal(left.shape[-1], depth)

    def compute(index: Index) -> Element:
        assert low.traversal.read_product is not None
        return low.traversal.read_product(low.flatten(index[:-1], left.shape[:-1]), index[-1])

    made = low.computed(left.dtype, (*left.shape[:-1], columns), [left], compute)
    made.follows_product, made.reductions = True, frozenset()
    low.product = Product(left, made, weights, product(left.shape[:-1]), columns, depth, packed)
    return made


@rule("MatMul")
def _matmul(call: Call) -> Tensor:
    right = call[1]
    index = tuple(call.low.variable(None, Level.ROW) for _ in right.shape)
    if len(index) != 2 or right.locate(index) != index[::-1] or right.source.shape != right.shape[::-1]:
        raise Unsupported("Its weights are not stored with one row for each output column.")
    return _multiplied(call, right.source, right.shape[1], right.shape[0], None)


@rule("Gemm")
def _gemm(call: Call) -> Tensor:
    call.only("alpha", 1), call.only("beta", 1), call.only("transA", 0)
    if not call.attribute("transB"):
        raise Unsupported("Its weights are not stored with one row for each output column.")
    columns, depth = call[1].shape
    return _biased(call, _multiplied(call, call[1], columns, depth, None), call.optional(2))


@rule("MatMulNBits", CONTRIB)
def _quantised(call: Call) -> Tensor:
    columns, depth, block_size = (int(call.attribute(name)) for name in ("N", "K", "block_size"))
    bits, weights, scales, zero_points = call.only("bits", 4, 8), call[1], call[2], call.optional(3)
    call.attribute("accuracy_level")  # the least precision that the layer accepts
    call.only("weight_prepacked", 0)
    if call.optional(4) or block_size < 16 or block_size & (block_size - 1) or depth % max(block_size, 32):
        raise Unsupported(
            "A generated product takes whole blocks in their natural order, and 32 terms at a time."
        )
    blocks = depth // block_size
    is_packed = zero_points is not None and zero_points.dtype == T.UINT8
    fits = (
        (weights.dtype, weights.count) == (T.UINT8, columns * depth * bits // 8)
        and (scales.dtype, scales.count) == (call[0].dtype, columns * blocks)
        and (
            not zero_points
            or zero_points.count == columns * (-(-blocks * bits // 8) if is_packed else blocks)
        )
    )
    if not fits:
        raise Unsupported("Its weights, scales or zero points are not stored as the operator demands.")
    result = _multiplied(call, weights, columns, depth, Quantisation(bits, block_size, scales, zero_points))
    return _biased(call, result, call.optional(5))


def _biased(call: Call, x: Tensor, bias: Tensor | None) -> Tensor:
    return formula(call.low, "{0} + {1}", x, call.low.expanded(bias, x.shape)) if bias else x
