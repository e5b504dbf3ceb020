"""What `compile` sees in the nodes and values of a model, and whether some of them fit one kernel."""

from collections.abc import Hashable, Iterable, Sequence

import onnx_ir as ir

from workbench.graph import walk
from workbench.graph.facts import Dim, product
from workbench.ops.region.body import NumberedSymbols
from workbench.ops.region.expressions import Unsupported
from workbench.ops.region.lower import has_rule, lower
from workbench.ops.region.lower.call import CONTRIB
from workbench.ops.region.lower.sources import MOST_LISTED, listed, of_tensor
from workbench.ops.region.program import program_of
from workbench.ops.region.signature import Typed, described
from workbench.ops.region.tensors import STORAGE, Lowering, Tensor
from workbench.passes.edit import Edit


def with_companions(node: ir.Node) -> list[ir.Node]:
    """The node, after those that belong with it: a sum's Expand, or a weight's Transpose or Reshape.

    Outside the region, ONNX Runtime would fold such a view into a second copy of the weight.
    """
    others: list[ir.Node | None] = []
    if walk.is_op(node, "MatMul"):
        others = [walk.made_by(node.inputs[1], "Transpose")]
    elif walk.is_op(node, "CumSum", "ReduceSum"):
        others = [walk.made_by(node.inputs[0], "Expand")]
    elif walk.is_op(node, "GatherBlockQuantized", domain=CONTRIB):
        others = [walk.made_by(stored, "Reshape") for stored in (node.inputs[0], *node.inputs[2:])]
    return [*(other for other in others if other and other.graph is node.graph), node]


class Reading:
    def __init__(self, edit: Edit) -> None:
        self.edit, self.facts = edit, edit.facts
        self.pinned: set[ir.Node] = set()  # ONNX Runtime must see these
        self.added: set[ir.Node] = set()  # moves that are there only to cancel others
        self.copied: set[ir.Node] = set()  # those of them of which each reader gets a copy
        self._obstacles: dict[Hashable, str | None] = {}
        self._on_host: set[ir.Value] = set()
        for node in walk.nodes(edit.model.graph):
            known = (
                v in self._on_host or self.facts.is_constant(v) or self.sizes(v) for v in node.inputs if v
            )
            if has_rule(node) and all(map(self._is_short, node.outputs)) and all(known):
                self._on_host.update(node.outputs)

    def _is_short(self, value: ir.Value) -> bool:
        shape = self.facts.shape(value)
        return shape is not None and isinstance(count := product(shape), int) and count <= MOST_LISTED

    def sizes(self, value: ir.Value) -> list[Dim] | None:
        """The elements of a small integer tensor that follows from the shapes alone."""
        elements = self.facts.elements(value) if self._is_short(value) else None
        known = [element for element in elements or () if element is not None]
        return known if elements and len(known) == len(elements) else None

    def small_constant(self, value: ir.Value) -> ir.TensorProtocol | None:
        """One that goes into the body. A list of floats stays outside, so that layers can share a body."""
        dtype, shape = self.facts.dtype(value), self.facts.shape(value) or ()
        if not (dtype and dtype in STORAGE and self.facts.is_constant(value) and self._is_short(value)):
            return None
        if dtype.is_floating_point() and product(shape) != 1:
            return None
        array = self.facts.constant(value)
        return None if array is None else ir.Tensor(array, dtype)

    def is_known(self, value: ir.Value) -> bool:
        """Whether a body can make the value by itself."""
        return self.sizes(value) is not None or self.small_constant(value) is not None

    def is_on_host(self, node: ir.Node) -> bool:
        """ONNX Runtime computes such a node on the CPU, from sizes and constants."""
        return node.outputs[0] in self._on_host

    def typed(self, value: ir.Value) -> Typed:
        dtype, shape = self.facts.dtype(value), self.facts.shape(value)
        if dtype is None or shape is None:
            raise Unsupported("The type or the rank of one of its inputs is unknown.")
        return Typed(dtype, shape)

    def _lowered(self, nodes: Iterable[ir.Node]) -> tuple[Lowering, list[Tensor], dict[ir.Value, Tensor]]:
        """Also gives the inputs, and the tensor of every value."""
        low, inputs, tensors = Lowering(), list[Tensor](), dict[ir.Value, Tensor]()
        symbols = NumberedSymbols(low)
        for node in nodes:
            for value in (value for value in node.inputs if value and value not in tensors):
                typed = self.typed(value)
                if (constant := self.small_constant(value)) is not None:
                    tensors[value] = of_tensor(low, constant)
                elif sizes := self.sizes(value):
                    tensors[value] = listed(low, typed.dtype, typed.shape, list(map(symbols.size, sizes)))
                else:
                    inputs.append(tensors.setdefault(value, symbols.stored(len(inputs), typed)))
            lower(low, [node], tensors, self.edit.opset)
        return low, inputs, tensors

    def obstacle(self, nodes: Sequence[ir.Node], outputs: Sequence[ir.Value] | None) -> str | None:
        """Why these nodes cannot give these outputs in one kernel. With no outputs, why they never could."""
        try:
            key = self._form(nodes, outputs)
        except Unsupported as reason:
            return str(reason)
        if key not in self._obstacles:  # layers repeat
            try:
                low, inputs, tensors = self._lowered(nodes)
                if outputs is not None:
                    program_of(low, inputs, [tensors[value] for value in outputs])
                self._obstacles[key] = None
            except Unsupported as reason:
                self._obstacles[key] = str(reason)
        return self._obstacles[key]

    def _form(self, nodes: Sequence[ir.Node], outputs: Sequence[ir.Value] | None) -> Hashable:
        """All that a lowering of these nodes depends on."""
        numbers: dict[ir.Value | None, int] = {None: 0}
        parts: list[Hashable] = []
        for node in nodes:
            for value in (value for value in node.inputs if value and value not in numbers):
                numbers[value], constant = len(numbers), self.small_constant(value)
                parts.append(
                    (
                        self.typed(value),
                        None if constant is None else constant.tobytes(),
                        tuple(self.sizes(value) or ()),
                    )
                )
            attributes = tuple((name, described(attribute)) for name, attribute in node.attributes.items())
            wiring = tuple(numbers[value] for value in node.inputs), tuple(map(walk.is_used, node.outputs))
            parts.append((node.domain, node.op_type, repr(attributes), wiring))
            numbers.update({value: len(numbers) + n for n, value in enumerate(node.outputs)})
        return tuple(parts), None if outputs is None else tuple(numbers[value] for value in outputs)
