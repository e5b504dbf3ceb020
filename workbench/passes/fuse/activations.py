"""GELU, SiLU and HardSwish, however they are bracketed.

The arithmetic before and after the nonlinear node is multiplied out, and its coefficients are compared.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import onnx_ir as ir

from workbench.graph import walk
from workbench.graph.builder import Builder
from workbench.graph.walk import made_by
from workbench.passes.fuse.fusing import KERNEL_TYPES, Fusing, Rule, tolerance
from workbench.passes.matching import Fusion, only_reader, read_elsewhere

Polynomial = dict[tuple[int, int], float]  # by the powers of x and of the nonlinear node's result

_ARITHMETIC = ("Add", "Div", "Mul", "Neg", "Pow", "Sub")
_MOST_NODES = 12

_ROOT = math.sqrt(2 / math.pi)
_CUBIC: Polynomial = {(1, 0): _ROOT, (3, 0): _ROOT * 0.044715}
_HALF_SUM: Polynomial = {(1, 0): 0.5, (1, 1): 0.5}
_HALF_DIFFERENCE: Polynomial = {(1, 0): 0.5, (1, 1): -0.5}
_GATE: Polynomial = {(1, 1): 1}


def _scaled(terms: Polynomial, factor: float) -> Polynomial:
    return {powers: coefficient * factor for powers, coefficient in terms.items()}


# For each nonlinear operator: its argument, the result, and Gelu's `approximate`.
_GELUS: dict[str, list[tuple[Polynomial, Polynomial, str]]] = {
    "Erf": [({(1, 0): 0.5**0.5}, _HALF_SUM, "none"), ({(1, 0): -(0.5**0.5)}, _HALF_DIFFERENCE, "none")],
    "Tanh": [(_CUBIC, _HALF_SUM, "tanh"), (_scaled(_CUBIC, -1), _HALF_DIFFERENCE, "tanh")],
    "Sigmoid": [(_scaled(_CUBIC, 2), _GATE, "tanh")],
}


@dataclass(frozen=True)
class _Reading:
    """One way to see the nodes round a nonlinear one as a function of x."""

    x: ir.Value
    argument: Polynomial
    formula: Polynomial
    result: ir.Value
    nodes: list[ir.Node]


def _match(node: ir.Node, fusing: Fusing) -> Fusion | str | None:
    dtype = fusing.facts.dtype(node.outputs[0])

    def close(found: Polynomial, wanted: Polynomial) -> bool:
        return found.keys() == wanted.keys() and all(
            math.isclose(found[key], wanted[key], rel_tol=tolerance(dtype)) for key in wanted
        )

    for reading in _readings(node, fusing):
        for argument, formula, approximate in _GELUS.get(node.op_type, ()):
            if close(reading.argument, argument) and close(reading.formula, formula):
                return _obstacle(reading, dtype) or _gelu(reading, approximate, fusing)
        if reading.argument.keys() == {(1, 0)} and close(reading.formula, _GATE):
            if node.op_type == "Sigmoid" and fusing.contrib:
                return _obstacle(reading, dtype) or _swish(reading, fusing)
            slope = reading.argument[1, 0] * node.attributes.get_float("alpha", 0.2)
            is_hard = node.op_type == "HardSigmoid" and node.attributes.get_float("beta", 0.5) == 0.5
            if is_hard and math.isclose(slope, 1 / 6, rel_tol=tolerance(None)) and fusing.opset >= 14:
                return _obstacle(reading, dtype) or _standard(reading, "HardSwish")
    return None


def _obstacle(reading: _Reading, dtype: ir.DataType | None) -> str | None:
    if dtype not in KERNEL_TYPES:
        return "The fused activations take float32 and float16 only."
    return read_elsewhere(reading.nodes, reading.result)


def _readings(node: ir.Node, fusing: Fusing) -> Iterator[_Reading]:
    gate, results = node.outputs[0], list[ir.Value]()
    while len(results) < 5 and (reader := only_reader(results[-1] if results else gate, *_ARITHMETIC)):
        results.append(reader.outputs[0])
    candidates = [walk.required_input(node, 0)] if results else []
    for x in candidates:
        inner = _Expansion(fusing, x, gate)
        if argument := inner.of(walk.required_input(node, 0)):
            for result in results:
                outer = _Expansion(fusing, x, gate)
                if formula := outer.of(result):
                    yield _Reading(x, argument, formula, result, [*inner.nodes, node, *outer.nodes])
        if len(candidates) < _MOST_NODES and (source := made_by(x, *_ARITHMETIC)):
            operands = (v for v in source.inputs if v is not None and not fusing.facts.is_constant(v))
            candidates += [value for value in operands if value not in candidates]


class _Expansion:
    def __init__(self, fusing: Fusing, x: ir.Value, gate: ir.Value) -> None:
        self._fusing, self._x, self._gate = fusing, x, gate
        self.nodes: list[ir.Node] = []

    def of(self, value: ir.Value | None) -> Polynomial | None:
        if value is self._x or value is self._gate:
            return {(1, 0) if value is self._x else (0, 1): 1}
        if (number := self._fusing.scalar(value, beside=self._x)) is not None:
            return {(0, 0): number}
        node = made_by(value, *_ARITHMETIC)
        if node is None or len(self.nodes) == _MOST_NODES:
            return None
        self.nodes.append(node)
        if (a := self.of(node.inputs[0])) is None or node.op_type == "Neg":
            return a and _scaled(a, -1)
        b = self.of(node.inputs[1])
        return None if b is None else _combine(node.op_type, a, b)


def _combine(op_type: str, a: Polynomial, b: Polynomial) -> Polynomial | None:
    if op_type in ("Add", "Sub"):
        sign = 1 if op_type == "Add" else -1
        return {key: a.get(key, 0) + sign * b.get(key, 0) for key in a | b}
    if op_type == "Mul":
        return _product(a, b)
    number = b[0, 0] if b.keys() == {(0, 0)} else 0
    if op_type == "Div":
        return _scaled(a, 1 / number) if number else None
    return _product(a, a) if number == 2 else _product(a, _product(a, a)) if number == 3 else None


def _product(a: Polynomial, b: Polynomial) -> Polynomial:
    total: Polynomial = defaultdict(float)
    for (i, j), left in a.items():
        for (k, m), right in b.items():
            total[i + k, j + m] += left * right
    return dict(total)


def _gelu(reading: _Reading, approximate: str, fusing: Fusing) -> Fusion | str:
    if fusing.contrib and (biased := _biased(reading.x, reading.nodes, reading.result, approximate, fusing)):
        return biased
    if fusing.opset >= 20:
        return _standard(reading, "Gelu", approximate=approximate)
    if not fusing.contrib:
        return "Gelu is a standard operator from opset 20. Use target=ort, or export with a newer opset."
    return _contrib(reading, "Gelu" if approximate == "none" else "FastGelu", fusing)


def _biased(
    x: ir.Value, nodes: list[ir.Node], result: ir.Value, approximate: str, fusing: Fusing
) -> Fusion | None:
    found = fusing.added_bias(x)
    if found is None or read_elsewhere([found[0], *nodes], result):
        return None
    add, *operands = found
    op_type = "BiasGelu" if approximate == "none" else "FastGelu"

    def write(build: Builder) -> ir.Value:
        return fusing.contrib_node(build, op_type, *operands).outputs[0]

    return Fusion(f"Fused into {op_type}, with its bias", [add, *nodes], result, write)


def _swish(reading: _Reading, fusing: Fusing) -> Fusion:
    """x * sigmoid(alpha * x). The standard Swish is never written: ONNX Runtime cannot load it."""
    return _contrib(reading, "QuickGelu", fusing, alpha=float(reading.argument[1, 0]))


def _standard(reading: _Reading, op_type: str, **attributes: float | str) -> Fusion:
    def write(build: Builder) -> ir.Value:
        return build.op(op_type, reading.x, **attributes)

    return Fusion(f"Fused into {op_type}", reading.nodes, reading.result, write)


def _contrib(reading: _Reading, op_type: str, fusing: Fusing, **attributes: float) -> Fusion:
    def write(build: Builder) -> ir.Value:
        return fusing.contrib_node(build, op_type, reading.x, **attributes).outputs[0]

    return Fusion(f"Fused into {op_type}", reading.nodes, reading.result, write)


def _match_gelu(node: ir.Node, fusing: Fusing) -> Fusion | None:
    x, approximate = walk.required_input(node, 0), node.attributes.get_string("approximate", "none")
    if not fusing.contrib or fusing.facts.dtype(x) not in KERNEL_TYPES:
        return None
    return _biased(x, [node], node.outputs[0], approximate, fusing)


RULES: dict[str, Rule] = {**dict.fromkeys((*_GELUS, "HardSigmoid"), _match), "Gelu": _match_gelu}
