"""What the rules of `cleanup` share: what is in reach of a node, ways to replace it, and the record."""

from collections import ChainMap
from collections.abc import Hashable, Sequence

import numpy as np
import onnx_ir as ir

from workbench.graph import walk
from workbench.graph.arrays import Array
from workbench.graph.editing import remove
from workbench.graph.facts import Dim
from workbench.passes.edit import Edit
from workbench.passes.operands import constant_ints
from workbench.passes.record import SKIPPED

SMALL_BYTES = 4096


class InReach:
    """What the nodes visited so far offer to the next, in its own graph and in those around it."""

    def __init__(self, graph: ir.Graph, outer: "InReach | None" = None) -> None:
        self.graph = graph
        self.constants: ChainMap[Hashable, ir.Value] = outer.constants.new_child() if outer else ChainMap()
        self.nodes: ChainMap[Hashable, ir.Node] = outer.nodes.new_child() if outer else ChainMap()
        self.sizes: ChainMap[Hashable, ir.Value] = outer.sizes.new_child() if outer else ChainMap()
        # Where a size can be read: at this axis of a model's input, or this index of a list of sizes.
        self.axes: ChainMap[Dim, tuple[ir.Value, int]] = outer.axes.new_child() if outer else ChainMap()
        self.listed: ChainMap[Dim, tuple[ir.Value, int]] = outer.listed.new_child() if outer else ChainMap()


class Cleaner:
    def __init__(self, edit: Edit) -> None:
        self.edit, self.facts = edit, edit.facts
        self.in_reach = InReach(edit.model.graph)
        self.changed = False
        self.learnt = False  # whether inferring the facts anew would now find more
        self.room = SMALL_BYTES  # by how many bytes folding may still grow the weights
        self.keeps_constant_nodes = edit.model.ir_version < 4  # there each initializer is an input too
        self.unfoldable: set[ir.Value] = set()
        self.reasons: dict[ir.Node, str] = {}
        self._original = set(walk.nodes(edit.model.graph))
        self._done: dict[ir.Node, str] = {}

    def producer(self, value: ir.Value | None, *op_types: str) -> ir.Node | None:
        """The node that gives `value`, if it is one of these operators and may be touched."""
        node = walk.made_by(value, *op_types)
        return None if node is None or self.edit.skips(node) else node

    def ints(self, node: ir.Node, index: int, attribute: str = "") -> list[int] | None:
        return constant_ints(node, index, attribute, self.facts)

    def constant(self, array: Array, name: str = "constant") -> ir.Value:
        """A stored tensor that holds `array`: one that is there already, if it is small."""
        key = contents(array) if array.nbytes <= SMALL_BYTES else None
        if key in self.in_reach.constants:
            return self.in_reach.constants[key]
        graph = self.in_reach.graph
        if self.keeps_constant_nodes:
            value = self.edit.before(graph[0]).op("Constant", value=ir.Tensor(array))
        else:
            value = ir.Value(name=self.edit.names.fresh(name), const_value=ir.Tensor(array))
            graph.register_initializer(value)
        if key is not None:
            self.in_reach.constants[key] = value
        return value

    def int_list(self, numbers: Sequence[int]) -> ir.Value:
        return self.constant(np.array(numbers, np.int64), "ints")

    def forward(self, node: ir.Node, *results: ir.Value | None) -> None:
        """Remove `node`; its readers get these values in place of its outputs."""
        for old, new in zip(node.outputs, results, strict=False):
            if new is None or not walk.is_used(old):
                continue
            self.learnt |= self.facts.is_constant(new) and not self.facts.is_constant(old)
            if old.is_graph_output() and not can_stand_in(new, old):
                new = self.edit.before(node).op("Identity", new)
            producer = new.producer()
            is_fresh = producer is not None and producer not in self._original and not walk.is_used(new)
            if old.is_graph_output() or is_fresh:
                name, old.name = old.name, self.edit.names.fresh(f"{old.name}/replaced")
                new.name, new.type, new.shape, new.doc_string = name, old.type, old.shape, old.doc_string
                new.metadata_props.update(old.metadata_props)
            self.edit.redirect(old, new)
            if producer is not None:
                self.edit.point_at(node, producer)
        remove(node)

    def record(self, node: ir.Node, description: str) -> None:
        self.changed = True
        if node in self._original:
            self._done[node] = description

    def record_weight(self, value: ir.Value, description: str) -> None:
        self.changed = True
        self.edit.record_value(value, "Initializer", description)

    def report(self) -> None:
        """Each of the model's nodes appears once, with the last thing that happened to it."""
        for node, description in self._done.items():
            self.edit.record(node, description)
        for graph in walk.graphs(self.edit.model.graph):
            for value in graph.initializers.values():
                if value.name in self.edit.skip_list.entries:
                    self.edit.declines_value(value, "Initializer")
        for node in walk.nodes(self.edit.model.graph):
            if self.edit.skips(node):
                self.edit.decline(node, SKIPPED)
            elif node in self.reasons and node in self._original and node not in self._done:
                self.edit.decline(node, self.reasons[node])


def can_stand_in(new: ir.Value, output: ir.Value) -> bool:
    """Whether `new` can take the name of a graph's output, so that no Identity is needed."""
    return new.producer() is not None and new.graph is output.graph and not new.is_graph_output()


def contents(array: Array) -> Hashable:
    return array.dtype.name, array.shape, array.tobytes()


def set_inputs(node: ir.Node, inputs: Sequence[ir.Value | None]) -> None:
    node.resize_inputs(len(inputs))
    for index, value in enumerate(inputs):
        node.replace_input_with(index, value)
