"""Cutting one graph into regions, in a walk back from its outputs.

A region takes the place of its last node. So a node may join its readers only if all else that reads it comes
later still, which also rules out cycles.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import onnx_ir as ir

from workbench.graph import pieces, walk
from workbench.graph.facts import product
from workbench.ops.region.lower import has_rule
from workbench.ops.region.lower.arithmetic import POINTWISE
from workbench.ops.region.lower.layouts import VIEWS
from workbench.ops.region.lower.products import PRODUCTS
from workbench.ops.region.program import MOST_INPUTS, MOST_OUTPUTS
from workbench.passes.compile.reading import Reading, with_companions
from workbench.passes.compile.sizes import InputSizes
from workbench.passes.record import SKIPPED

MOST_NODES = 96
_CHEAP = ("ConstantOfShape", "CumSum", "Expand", "Range", *VIEWS)  # better computed again than stored
_SIMPLE = POINTWISE | {("", op_type) for op_type in VIEWS}  # any number of these fits one kernel


@dataclass(eq=False)
class PlannedRegion:
    last: ir.Node
    ending: str  # why it goes no further, as a sentence
    nodes: list[ir.Node] = field(default_factory=list)  # in the graph's order, once the partition is done
    outputs: list[ir.Value] = field(default_factory=list)


# A node is one that stays outside. None stands for the graph's outputs.
Reader = PlannedRegion | ir.Node | None


class Partition:
    def __init__(self, graph: ir.Graph, reading: Reading) -> None:
        self._graph, self._reading, self._facts = graph, reading, reading.facts
        self._input_sizes = InputSizes(reading.edit.model, reading.facts)
        self._positions = {node: position for position, node in enumerate(graph)}
        self._uses: dict[ir.Value, list[ir.Node]] = {}
        for node in graph:
            inner = (value for subgraph in walk.subgraphs(node) for value in subgraph.outputs)
            for value in dict.fromkeys((*pieces.reads(node), *inner)):
                self._uses.setdefault(value, []).append(node)
        # Where each node runs, itself or as a copy.
        self._homes: dict[ir.Node, dict[PlannedRegion | ir.Node, None]] = {node: {} for node in graph}
        self._owners: dict[ir.Node, PlannedRegion] = {}  # the region that gives a node's results to others

    def regions(self, products: Sequence[ir.Node], *, side_by_side: bool) -> list[PlannedRegion]:
        """With `side_by_side`, regions that do not read each other may share a launch too."""
        for node in reversed(self._graph):
            self._place(node)
        for node in products:
            self._place_product(node)
        if side_by_side:
            self._merge_siblings(set(self._owners.values()) - {self._owners[node] for node in products})
        found = sorted(set(self._owners.values()), key=self._position)
        for region in found:
            region.nodes.sort(key=self._positions.__getitem__)
            region.outputs = list(self._outputs([region]))
        return found

    def _position(self, reader: Reader) -> float:
        return (
            math.inf
            if reader is None
            else self._positions[reader.last if isinstance(reader, PlannedRegion) else reader]
        )

    def _readers(self, node: ir.Node, values: Iterable[ir.Value]) -> dict[Reader, None]:
        """What reads these results of the node, and has no copy of it."""
        found: dict[Reader, None] = {}
        for value in values:
            if value.is_graph_output():
                found[None] = None
            for reader in self._uses.get(value, ()):
                homes = (home for home in self._homes[reader] if home not in self._homes[node])
                found |= {
                    h: None
                    for h in homes
                    if not (isinstance(h, PlannedRegion) and self._reading.is_known(value))
                }
        return found

    def _outputs(self, regions: Sequence[PlannedRegion]) -> Iterator[ir.Value]:
        for region in regions:
            for node in (node for node in region.nodes if self._owners.get(node) is region):
                yield from (
                    v for v in node.outputs if any(r not in regions for r in self._readers(node, [v]))
                )

    def _place(self, node: ir.Node) -> None:
        reading, readers = self._reading, self._readers(node, node.outputs)
        regions = sorted((r for r in readers if isinstance(r, PlannedRegion)), key=self._position)
        if not readers or (
            walk.is_op(node, "Shape") and self._input_sizes.cover(node) and not reading.edit.skips(node)
        ):
            return
        if (
            self._facts.is_constant(node.outputs[0])
            or reading.is_known(node.outputs[0])
            or not self._may_join(node)
        ):
            self._homes[node][node] = None
            return
        is_always_copied = reading.is_on_host(node) or node in reading.copied
        if is_always_copied or (len(readers) > 1 and walk.is_op(node, *_CHEAP)):
            for region in regions:
                if self._obstacle([region], node, is_copy=True) is None:
                    self._copy(node, region)
            readers = self._readers(node, node.outputs)
            regions = [region for region in regions if region in readers]
            if not readers:
                return
            if reading.is_on_host(node):
                self._homes[node][node] = None
                return
        ending = self._ending(min(readers, key=self._position))
        for count in sorted({min(len(regions), n) for n in (len(regions), 2, 1)} - {0}, reverse=True):
            if (obstacle := self._obstacle(regions[:count], node)) is None:
                self._add(node, self._merged(regions[:count]))
                return
            ending = obstacle
        self._add(node, PlannedRegion(node, ending))

    def _may_join(self, node: ir.Node) -> bool:
        edit = self._reading.edit
        if not has_rule(node) or (node.domain, node.op_type) in PRODUCTS or node in self._reading.pinned:
            return False
        if reason := SKIPPED if edit.skips(node) else self._reading.obstacle(with_companions(node), None):
            edit.decline(node, reason)
        return reason is None

    def _ending(self, reader: Reader) -> str:
        if isinstance(reader, ir.Node):
            return f"The {reader.op_type} that reads it has a kernel of its own."
        return "It gives an output of the graph."

    def _obstacle(
        self, regions: Sequence[PlannedRegion], node: ir.Node | None, is_copy: bool = False
    ) -> str | None:
        """Why these regions and this node cannot be one region."""
        nodes = dict.fromkeys(
            [*(with_companions(node) if node else []), *(n for region in regions for n in region.nodes)]
        )
        if len(nodes) > MOST_NODES:
            return f"A region holds at most {MOST_NODES} operators."
        outputs = list(self._outputs(regions))
        if node and not is_copy:
            outputs += [v for v in node.outputs if any(r not in regions for r in self._readers(node, [v]))]
        last = max(map(self._position, regions))
        for value in outputs:
            producer = value.producer()
            assert producer is not None
            if any(r not in regions and self._position(r) < last for r in self._readers(producer, [value])):
                return "Another node needs its result before the next region can run."
            if producer is node and self._is_broadcast(value, nodes):
                return "Its result is stored anyway, and the next region would compute it many times over."
        inputs = {v for n in nodes for v in n.inputs if v and v.producer() not in nodes}
        # Two inputs are kept free, for tensors that are read only for their shapes.
        if (
            len(inputs) > MOST_INPUTS - 2
            and sum(not self._reading.is_known(v) for v in inputs) > MOST_INPUTS - 2
        ):
            return f"A region reads at most {MOST_INPUTS} tensors."
        if len(outputs) > MOST_OUTPUTS:
            return f"A region writes at most {MOST_OUTPUTS} tensors."
        if all((n.domain, n.op_type) in _SIMPLE for n in nodes):
            return None
        reason = self._reading.obstacle(sorted(nodes, key=self._positions.__getitem__), outputs)
        return reason and f"It cannot share a kernel with what follows. {reason}"

    def _is_broadcast(self, value: ir.Value, nodes: Iterable[ir.Node]) -> bool:
        """Whether these nodes compute more elements from the value than it has."""
        derived, count = {value}, product(self._facts.shape(value) or ())
        for node in sorted(nodes, key=self._positions.__getitem__):
            if not derived.isdisjoint(node.inputs):
                derived.update(node.outputs)
                grows = (node.domain, node.op_type) in POINTWISE or node.op_type in (
                    "Expand",
                    "RotaryEmbedding",
                )
                direct = [product(self._facts.shape(v) or ()) for v in node.inputs if v in derived and v]
                if (
                    grows
                    and count in direct
                    and product(self._facts.shape(node.outputs[0]) or ()) not in direct
                ):
                    return True
        return False

    def _merged(self, regions: Sequence[PlannedRegion]) -> PlannedRegion:
        *others, last = sorted(regions, key=self._position)
        for other in others:
            for node in other.nodes:
                del self._homes[node][other]
                if last not in self._homes[node]:
                    self._homes[node][last] = None
                    last.nodes.append(node)
                if self._owners.get(node) is other:
                    self._owners[node] = last
        return last

    def _copy(self, node: ir.Node, region: PlannedRegion) -> None:
        for member in with_companions(node):
            if region not in self._homes[member]:
                self._homes[member][region] = None
                region.nodes.append(member)

    def _add(self, node: ir.Node, region: PlannedRegion) -> None:
        self._copy(node, region)
        self._owners[node] = region

    def _merge_siblings(self, candidates: Iterable[PlannedRegion]) -> None:
        """Those that share an input and have the same first reader, as Q, K and V before attention."""
        siblings: dict[Reader, list[PlannedRegion]] = {}
        for region in sorted(candidates, key=self._position):
            owned = (node for node in region.nodes if self._owners.get(node) is region)
            readers = (r for node in owned for r in self._readers(node, node.outputs) if r is not region)
            siblings.setdefault(min(readers, key=self._position, default=None), []).append(region)
        for regions in siblings.values():
            for first, second in itertools.pairwise(regions):
                if self._inputs(first) & self._inputs(second) and not self._obstacle([first, second], None):
                    self._merged([first, second])

    def _inputs(self, region: PlannedRegion) -> set[ir.Value]:
        outside = (v for node in region.nodes for v in node.inputs if v and v.producer() not in region.nodes)
        return {value for value in outside if not self._reading.is_known(value)}

    def _place_product(self, node: ir.Node) -> None:
        """It takes the regions after it, and the one before it, where each fits and has no product yet."""
        readers = sorted(self._readers(node, node.outputs), key=self._position)
        first_reader = readers[0]
        region, self._homes[node] = PlannedRegion(node, self._ending(first_reader)), {}
        self._add(node, region)
        if isinstance(first_reader, PlannedRegion):
            after = [reader for reader in readers if isinstance(reader, PlannedRegion)]
            for taken in (after, [first_reader]) if len(after) > 1 else (after,):
                if (obstacle := self._obstacle([region, *taken], None)) is None:
                    region = self._merged([region, *taken])
                    break
                region.ending = obstacle
        left = walk.required_input(node, 0).producer()
        before = self._owners.get(left) if left else None
        if before and before is not region:
            if obstacle := self._obstacle([before, region], None):
                before.ending = obstacle
            else:
                self._merged([before, region])
