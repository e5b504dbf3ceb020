"""What each region of a compiled model holds, what it saves, and the code that is generated for it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from workbench.errors import WorkbenchError
from workbench.graph import walk
from workbench.graph.editing import clone
from workbench.graph.facts import Facts
from workbench.graph.inlining import inline_calls
from workbench.measure.inputs import InputMaker
from workbench.model import Model
from workbench.ops.region import REGION, kernel_stem, region_functions
from workbench.ops.region.device_source import device_source
from workbench.ops.region.expressions import Unsupported
from workbench.ops.region.lower.layouts import VIEWS

_READ_IN_PART = ("Gather", "GatherElements", "GatherND", "GatherBlockQuantized", "Slice")
_WRITE_IN_PART = ("ScatterND", "ScatterElements", "TensorScatter")


@dataclass(frozen=True)
class RegionSummary:
    """The bytes are counted from the shapes, and not measured. They are None where a size is unknown."""

    node: str  # the call
    operators: tuple[str, ...]  # those of its body that would each launch a kernel
    bytes_apart: int | None  # read and written, if each of them runs by itself
    bytes_fused: int | None

    @property
    def bytes_saved(self) -> int | None:
        return None if self.bytes_apart is None else self.bytes_apart - (self.bytes_fused or 0)


def summarize_regions(model: Model, dims: Mapping[str, int] | None = None) -> tuple[RegionSummary, ...]:
    """What each region of a compiled model holds and saves at the sizes `dims`, in the graph's order."""
    if not region_functions(model.ir):
        return ()
    maker = InputMaker(model.original)
    sizes = maker.sizes(maker.dimensions.check(dims or {})).by_label
    twin, bodies = clone(model.ir), list[tuple[str, Sequence[ir.Node]]]()
    for value in twin.graph.inputs:
        if value.shape is not None:
            value.shape = ir.Shape([sizes.get(str(size), size) for size in value.shape])
    inline_calls(
        twin, region_functions(twin), visit=lambda call, nodes: bodies.append((call.name or "", nodes))
    )
    facts = Facts(twin)
    return tuple(_summary(name, nodes, facts) for name, nodes in bodies)


def generated_code(model: Model, node: str) -> str:
    """The CUDA C++ that is generated for the call of this name."""
    call = next((one for one in walk.nodes(model.ir.graph) if one.name == node), None)
    if call is None or not REGION.answers_to(call.op_type):
        raise WorkbenchError(f"{model.name} has no region {node!r}.")
    if not (details := REGION.details(call, model.ir)).function:
        raise WorkbenchError(f"{node} was edited after it was compiled. Apply compile again.")
    try:
        return device_source(details.program(), kernel_stem(call.op_type)).strip()
    except Unsupported as reason:
        raise WorkbenchError(f"{node} gets no kernel. {reason}") from reason


class _UnknownSize(Exception):
    pass


def _summary(name: str, nodes: Sequence[ir.Node], facts: Facts) -> RegionSummary:
    launching = [
        n for n in nodes if n.op_type not in (*VIEWS, "Shape") and not facts.is_constant(n.outputs[0])
    ]
    operators = tuple(node.op_type for node in launching)
    try:
        return RegionSummary(name, operators, *_traffic(nodes, launching, facts))
    except _UnknownSize:
        return RegionSummary(name, operators, None, None)


def _traffic(nodes: Sequence[ir.Node], launching: Sequence[ir.Node], facts: Facts) -> tuple[int, int]:
    """Apart, each node reads and writes memory. Fused, only what crosses the region's border does, once."""
    inside = set(nodes)

    def stored(value: ir.Value) -> ir.Value:
        while (node := value.producer()) and node in inside and node.op_type in VIEWS:
            value = walk.required_input(node, 0)
        return value

    def size(value: ir.Value) -> int:
        dtype, shape = facts.dtype(value), facts.shape(value)
        known = [one for one in shape or () if isinstance(one, int)]
        if dtype is None or shape is None or len(known) < len(shape):
            raise _UnknownSize
        return math.prod(known) * dtype.bitwidth // 8

    apart, written, read = 0, dict[ir.Value, int](), dict[ir.Value, int]()
    for node in launching:
        reads = {stored(value): size(value) for value in node.inputs if value}
        writes = {value: size(value) for value in node.outputs if walk.is_used(value)}
        first = stored(walk.required_input(node, 0))
        if node.op_type in _READ_IN_PART:
            reads[first] = min(reads[first], sum(writes.values()))
        if node.op_type in _WRITE_IN_PART:  # in place, where the cache is bound to one buffer
            del reads[first]
            writes = dict.fromkeys(writes, max(reads.values()))
        apart += sum(reads.values()) + sum(writes.values())
        read |= {x: min(size(x), read.get(x, 0) + n) for x, n in reads.items() if x not in written}
        written |= writes
    results = (value for node in nodes for value in node.outputs)
    leaving = {stored(x) for x in results if x.is_graph_output() or not inside.issuperset(x.consumers())}
    return apart, sum(read.values()) + sum(written.get(value, 0) for value in leaving)
