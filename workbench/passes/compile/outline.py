"""Moving each region into a local function, and putting a call in its place."""

from collections import Counter

import onnx_ir as ir

from workbench.graph import walk
from workbench.graph.calls import DOMAIN
from workbench.graph.editing import remove_dead
from workbench.ops.emit import Body, attach
from workbench.ops.region import REGION, SIGNATURE
from workbench.ops.region.body import read_body
from workbench.ops.region.expressions import Unsupported
from workbench.ops.region.lower.layouts import VIEWS
from workbench.ops.region.program import Program
from workbench.ops.region.schedule import is_contiguous
from workbench.ops.region.signature import encode
from workbench.passes.compile.expanding import note_names
from workbench.passes.compile.partition import PlannedRegion
from workbench.passes.compile.reading import Reading
from workbench.passes.compile.sizes import Axes, InputSizes, SizeWriter


class Outliner:
    def __init__(self, reading: Reading) -> None:
        self._reading, self._edit, self._facts = reading, reading.edit, reading.facts
        self._input_sizes = InputSizes(self._edit.model, self._facts)
        self._programs: dict[str, Program] = {}

    def write(self, graph: ir.Graph, regions: list[PlannedRegion]) -> None:
        ends, stored = {region.last: region for region in regions}, Axes()
        inside = {node for region in regions for node in region.nodes}
        stored.note(graph.inputs, self._facts)
        results: dict[ir.Value, ir.Value] = {}
        calls = []
        for node in list(graph):
            if region := ends.get(node):
                try:
                    calls += self._call(region, stored, results)
                except Unsupported as reason:
                    self._edit.decline(node, reason.args[0])
                stored.note(region.outputs, self._facts)
            elif node not in inside and not self._reading.is_on_host(node):
                stored.note(filter(walk.is_used, node.outputs), self._facts)
        self._rewrite_shapes(graph, inside, results)
        for old, new in results.items():
            self._edit.replace(old, new)
        for region, call, description in calls:
            for node in region.nodes:
                self._edit.point_at(node, call)
            self._edit.record(region.last, description)
        remove_dead(graph)

    def _rewrite_shapes(
        self, graph: ir.Graph, inside: set[ir.Node], results: dict[ir.Value, ir.Value]
    ) -> None:
        """A Shape of what is no longer stored reads the model's inputs instead."""
        for node in [node for node in graph if walk.is_op(node, "Shape") and not self._edit.skips(node)]:
            source = walk.required_input(node, 0)
            if source.producer() in inside and source not in results and self._input_sizes.cover(node):
                writer = SizeWriter(self._edit.before(node), [self._input_sizes], lambda value: value)
                results[node.outputs[0]] = writer.vector(self._reading.sizes(node.outputs[0]) or ())

    def _call(
        self, region: PlannedRegion, stored: Axes, results: dict[ir.Value, ir.Value]
    ) -> list[tuple[PlannedRegion, ir.Node, str]]:
        reading, edit = self._reading, self._edit
        outputs = [value for value in region.outputs if not _is_view_of_stored(value, region)]
        nodes = _needed(region, outputs)
        launching = [
            n
            for n in nodes
            if n.op_type not in VIEWS and not reading.is_on_host(n) and n not in reading.added
        ]
        launching = [node for node in launching if not self._facts.is_constant(node.outputs[0])]
        if not launching:
            return []
        function, inputs, originals = _BodyWriter(reading, self._input_sizes, stored).write(nodes, outputs)
        signature = encode(list(map(reading.typed, inputs)))
        name = function.name = function.graph.name = REGION.name_of(function, signature, edit.opset)
        if name not in self._programs:
            self._programs[name] = read_body(function, signature, edit.opset)
        program = self._programs[name]
        if not (program.product or all(is_contiguous(program.low, part) for part in program.before)):
            if not reading.added.isdisjoint(nodes):
                raise Unsupported(
                    "It would change an image's layout, which ONNX Runtime can avoid or do faster."
                )
            if len(launching) == 1:
                raise Unsupported(
                    "It is alone in its region, and ONNX Runtime's own kernel for it is just as fast."
                )
        attach(edit.model, function)
        call = edit.before(region.last).node(
            name, *inputs, domain=DOMAIN, outputs=len(outputs), signature=signature
        )
        call.name = edit.names.fresh(f"{region.last.name}/Region")
        note_names(call, originals)
        results.update(zip(outputs, call.outputs, strict=True))
        if any(node.domain for node in nodes):  # ONNX's checker cannot infer what such a body gives
            for value in outputs:  # the call's results take over their types
                value.dtype = reading.typed(value).dtype
        counts = Counter(node.op_type for node in launching)
        listed = ", ".join(op_type if n == 1 else f"{n} × {op_type}" for op_type, n in counts.items())
        return [(region, call, f"One kernel for {listed}. {region.ending}")]


def _is_view_of_stored(value: ir.Value, region: PlannedRegion) -> bool:
    """Such a view stays outside, where it costs nothing."""
    while (node := value.producer()) in region.nodes and walk.is_op(node, *VIEWS):
        assert node is not None
        value = walk.required_input(node, 0)
        if value in region.outputs or value.producer() not in region.nodes:
            return True
    return False


def _needed(region: PlannedRegion, outputs: list[ir.Value]) -> list[ir.Node]:
    wanted: set[ir.Value | None] = set(outputs)
    nodes = []
    for node in reversed(region.nodes):
        if not wanted.isdisjoint(node.outputs):
            wanted.update(node.inputs)
            nodes.append(node)
    return nodes[::-1]


class _BodyWriter:
    def __init__(self, reading: Reading, input_sizes: Axes, stored: Axes) -> None:
        self._reading, self._facts = reading, reading.facts
        self._body = Body("", [], reading.edit.opset, "A region, for which a CUDA kernel can be generated.")
        self._inputs: list[ir.Value] = []
        self._copies: dict[ir.Value, ir.Value] = {}
        self._own = Axes()
        self._sizes = SizeWriter(self._body.build, [input_sizes, self._own, stored], self._copy)

    def write(
        self, nodes: list[ir.Node], outputs: list[ir.Value]
    ) -> tuple[ir.Function, list[ir.Value], list[ir.Node | None]]:
        """Also gives the inputs of a call, and the node of which each in the body is a copy, if any."""
        graph, originals, inside = self._body.graph, {}, set(nodes)
        outside = (v for node in nodes for v in node.inputs if v and v.producer() not in inside)
        self._own.note(outside, self._facts)
        for node in nodes:
            inputs = [value and self._copy(value) for value in node.inputs]
            twin = self._body.build.node(node.op_type, *inputs, domain=node.domain, outputs=len(node.outputs))
            twin.attributes.update(node.attributes)
            for old, new in zip(node.outputs, twin.outputs, strict=True):
                new.name = old.name and new.name  # an output that is left out has none
                self._copies[old] = new
            self._own.note(filter(walk.is_used, node.outputs), self._facts)
            originals[twin] = node
        function = self._body.finish(
            [self._copies[value] for value in outputs], {SIGNATURE: ir.AttributeType.INTS}
        )
        return function, self._inputs, list(map(originals.get, graph))

    def _copy(self, value: ir.Value) -> ir.Value:
        if value not in self._copies:
            b, (dtype, shape) = self._body.build, self._reading.typed(value)
            if (constant := self._reading.small_constant(value)) is not None:
                made = b.constant(constant.numpy(), dtype)
            elif sizes := self._reading.sizes(value):
                made = self._sizes.vector(sizes)
                made = made if len(shape) == 1 else b.reshape(made, [n for n in shape if isinstance(n, int)])
                made = made if dtype == ir.DataType.INT64 else b.cast(made, dtype)
            else:
                made = ir.Value(name=self._body.names.fresh(f"input_{len(self._inputs)}"))
                self._body.graph.inputs.append(made)
                self._inputs.append(value)
            self._copies[value] = made
        return self._copies[value]
