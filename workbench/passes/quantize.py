"""`quantize`: weight-only quantisation to MatMulNBits, by rounding to the nearest level."""

import math
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np
import onnx_ir as ir

from workbench.graph import nbits, walk
from workbench.graph.builder import Builder
from workbench.graph.facts import Facts
from workbench.graph.nbits import Array
from workbench.passes.base import Pass
from workbench.passes.edit import Edit
from workbench.passes.options import option

_CHUNK = 1 << 18  # weights quantised at a time, so that the temporaries stay in the cache


@dataclass(frozen=True)
class Quantized:
    weights: Array
    scales: Array
    zero_points: Array | None
    squared_error: float
    squared_norm: float


def quantize_rows(rows: Array, *, bits: int, block_size: int, symmetric: bool) -> Quantized:
    """Quantise W, given as [N, K]. Scales take its type, and zero stays exactly zero."""
    n, k = rows.shape
    blocks, top = nbits.block_count(k, block_size), (1 << bits) - 1
    weights = np.empty((n, blocks, block_size * bits // 8), np.uint8)
    scales, points = np.empty((n, blocks), rows.dtype), np.empty((n, blocks), np.uint8)
    squared_error = squared_norm = 0.0
    height = max(16, _CHUNK // k)
    for start in range(0, n, height):
        part = slice(start, start + height)
        padded = np.zeros((len(rows[part]), blocks * block_size))
        padded[:, :k] = rows[part]
        values = padded.reshape(-1, blocks, block_size)
        low, high = values.min(axis=2, initial=0), values.max(axis=2, initial=0)
        middle = nbits.default_zero_point(bits)
        # Symmetric levels reach one step further down than up, so the largest magnitude goes down.
        exact = np.where(high > -low, high, low) / -middle if symmetric else (high - low) / top
        scales[part] = _rounded_outwards(exact, rows.dtype)
        step = np.where(exact == 0, 1, scales[part].astype(np.float64))
        points[part] = middle if symmetric else np.where(exact == 0, middle, np.rint(-low / step))
        step, zero = step[..., None], points[part][..., None]
        levels = np.clip(np.rint(values / step) + zero, 0, top)
        weights[part] = nbits.pack(levels, bits)
        squared_error += float(np.square((levels - zero) * step - values).sum())
        squared_norm += float(np.square(values).sum())
    return Quantized(
        weights, scales, None if symmetric else nbits.pack(points, bits), squared_error, squared_norm
    )


def _rounded_outwards(exact: Array, dtype: np.dtype[np.floating]) -> Array:
    """A scale that rounded down would clip its block, and in float16 it could round to zero."""
    nearest = exact.astype(dtype)
    away = np.nextafter(nearest, np.copysign(np.inf, exact).astype(dtype))
    return np.where(np.abs(nearest) < np.abs(exact), away, nearest)


@dataclass(frozen=True)
class Match:
    node: ir.Node
    source: ir.Value  # the constant that holds the weights
    rows: Array  # the weights as [N, K]
    transposed: bool  # whether `source` is [K, N]


@dataclass(frozen=True)
class Quantize(Pass):
    """Store the constant weights of MatMul and Gemm in 2, 4 or 8 bits, as MatMulNBits.

    Lossy: each weight moves to the nearest level of its block. Activations stay in floating point.
    """

    name: ClassVar[str] = "quantize"
    looks_for: ClassVar[frozenset[str]] = frozenset({"MatMul", "Gemm"})

    bits: Literal[2, 4, 8] = option(4, "Bits for each weight.")
    block_size: Literal[16, 32, 64, 128, 256] = option(32, "How many weights share one scale.")
    symmetric: bool = option(False, "Store no zero points: smaller, and a little less accurate.")

    def expected_loss(self) -> float:
        """Above what real models lose at 4 and 8 bits, and below 1, which all zeros would score."""
        return {8: 0.15, 4: 0.5, 2: 0.9}[self.bits]

    def run(self, edit: Edit) -> None:
        done: dict[tuple[ir.Value, bool], tuple[Quantized, list[ir.Value]]] = {}

        def rewrite(match: Match, edit: Edit) -> str:
            key = (match.source, match.transposed)
            if key not in done:
                done[key] = self._store(match, edit)
            quantized, tensors = done[key]
            n, k = match.rows.shape
            build, x = edit.before(match.node), walk.required_input(match.node, 0)
            if match.node.attributes.get_int("transA", 0):
                x = build.transpose(x, [1, 0])
            sizes = {"K": k, "N": n, "bits": self.bits, "block_size": self.block_size}
            layer = build.node("MatMulNBits", x, *tensors, domain=nbits.DOMAIN, outputs=1, **sizes)
            edit.replace(match.node.outputs[0], _gemm_tail(build, match, layer.outputs[0]))
            edit.point_at(match.node, layer)
            return (
                f"{k} × {n} weights to {self.bits} bits, with a relative error of {_error([quantized]):.3g}"
            )

        edit.each_match(_match, rewrite)
        if not done:
            return
        edit.import_domain(nbits.DOMAIN)
        edit.lossy = True
        results = [quantized for quantized, _ in done.values()]
        edit.note(
            f"The weights changed by a relative error (L2) of {_error(results):.3g}, and by "
            f"{max(_error([one]) for one in results):.3g} in the worst layer. Compare the outputs."
        )
        if kept := [
            str(source.name) for source in dict.fromkeys(key[0] for key in done) if _still_read(source)
        ]:
            edit.note(
                f"Other nodes read {', '.join(kept[:5])}{', ...' * bool(kept[5:])}, so the floats stay too."
            )
        if self.bits != 4:
            edit.note(
                f"On the CPU, ONNX Runtime dequantises {self.bits}-bit weights in every run, which is slow."
            )
        if self.bits == 2:
            edit.note(nbits.TWO_BITS_ON_CUDA)

    def _store(self, match: Match, edit: Edit) -> tuple[Quantized, list[ir.Value]]:
        """In the main graph, where all the layers that share these weights can see them."""
        quantized = quantize_rows(
            match.rows, bits=self.bits, block_size=self.block_size, symmetric=self.symmetric
        )
        graph = edit.model.graph
        build = edit.builder(graph, match.source.name or "", graph[0])
        parts = {
            "quantized": quantized.weights,
            "scales": quantized.scales,
            "zero_points": quantized.zero_points,
        }
        return quantized, [
            build.constant(array, label=label) for label, array in parts.items() if array is not None
        ]


def _match(node: ir.Node, facts: Facts) -> Match | str | None:
    if not walk.is_op(node, "MatMul", "Gemm"):
        return None
    x, source = walk.required_input(node, 0), walk.required_input(node, 1)
    transposed = not node.attributes.get_int("transB", 0)
    while (maker := source.producer()) and walk.is_op(maker, "Transpose", "Identity"):
        order = maker.attributes.get_ints("perm", (1, 0) if maker.op_type == "Transpose" else (0, 1))
        if len(order) != 2:
            break
        source, transposed = walk.required_input(maker, 0), transposed != (order[0] == 1)
    if maker is not None and maker.op_type == "DequantizeLinear":
        return (
            "Its weights are quantised already." if walk.is_in_file(walk.required_input(maker, 0)) else None
        )
    if source.is_initializer() and source.is_graph_input():
        return f"{source.name} is also an input, so a caller may override it. Take it off the inputs."
    if facts.is_constant(x) and facts.is_constant(source):
        return None  # no layer, but a constant for cleanup to fold
    array = facts.constant(source)
    if array is None:
        return (
            "Its constant is on the left, and MatMulNBits wants it on the right."
            if walk.is_in_file(x)
            else None
        )
    if array.ndim != 2 or not array.size:
        return f"Its weights have shape {list(array.shape)}, and MatMulNBits takes one matrix."
    if array.dtype not in (np.float32, np.float16):
        return f"Its weights are {array.dtype}, and only float32 and float16 can be quantised."
    if not np.isfinite(array).all():
        return "Its weights hold an infinity or a NaN, which no scale can cover."
    return Match(node, source, array.T if transposed else array, transposed)


def _gemm_tail(build: Builder, match: Match, product: ir.Value) -> ir.Value:
    """alpha * product + beta * C. ONNX Runtime folds a plain bias into the layer by itself."""

    def scaled(value: ir.Value, attribute: str) -> ir.Value:
        factor = match.node.attributes.get_float(attribute, 1.0)
        return (
            value
            if factor == 1
            else build.op("Mul", value, build.constant(np.array(factor, match.rows.dtype)))
        )

    product, bias = scaled(product, "alpha"), walk.optional_input(match.node, 2)
    if bias is None or match.node.attributes.get_float("beta", 1.0) == 0:
        return product
    return build.op("Add", product, scaled(bias, "beta"))


def _still_read(value: ir.Value) -> bool:
    """Whether anything but replaced layers, and the views in front of them, reads it."""
    pending = [value]
    while pending:
        if (value := pending.pop()).is_graph_output():
            return True
        for reader in value.consumers():
            if walk.is_op(reader, "Transpose", "Identity"):
                pending.append(reader.outputs[0])
            elif any(map(walk.is_used, reader.outputs)):
                return True
    return False


def _error(parts: list[Quantized]) -> float:
    return math.sqrt(
        sum(part.squared_error for part in parts) / (sum(part.squared_norm for part in parts) or 1)
    )
