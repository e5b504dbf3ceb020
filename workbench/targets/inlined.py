"""A model as a compiler sees it: with each local function written out where it is called."""

import functools

import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from workbench.errors import WorkbenchError
from workbench.graph import editing, walk
from workbench.graph.facts import Facts

_CALL = "workbench.call"  # the inliner hands a call's metadata down to its body
_GROWING = ("ConstantOfShape", "Expand", "Range", "Tile", "EyeLike", "OneHot")


class Inlined:
    def __init__(self, model: ir.Model) -> None:
        self._calls = {
            node.name: node for node in walk.nodes(model.graph) if node.op_identifier() in model.functions
        }
        self.original = model
        self.model = _inline(model) if self._calls else model
        self.facts = Facts(self.model)
        self.nodes = list(walk.nodes(self.model.graph))
        self.opset = model.opset_imports.get("", 1)

    @property
    def calls(self) -> list[ir.Node]:
        """The graph's own calls of local functions."""
        return list(self._calls.values())

    def call_of(self, node: ir.Node) -> ir.Node | None:
        """The outermost call in whose body the node stood."""
        return self._calls.get(node.metadata_props.get(_CALL))

    def dtype(self, value: ir.Value | None) -> ir.DataType | None:
        return None if value is None else self.facts.dtype(value)

    def is_constant(self, value: ir.Value) -> bool:
        """A compiler folds an initializer in, even where the graph lists it as an input."""
        return value.is_initializer() or self.facts.is_constant(value)

    def follows_from_sizes(self, value: ir.Value) -> bool:
        """Whether the value is a constant once the inputs' shapes are fixed."""
        return value in self._from_sizes or self.is_constant(value)

    def is_size_arithmetic(self, node: ir.Node) -> bool:
        """Whether it computes a few numbers from shapes, and no tensor of the shapes' size."""
        return all(self._from_sizes.get(output) for output in node.outputs)

    @functools.cached_property
    def _from_sizes(self) -> dict[ir.Value, bool]:
        """The values computed from shapes and constants alone, and whether each is still small."""
        small: dict[ir.Value, bool] = {}
        for node in self.nodes:
            varying = [v for v in node.inputs if v is not None and not self.is_constant(v)]
            if walk.is_op(node, "Shape", "Size"):
                small[node.outputs[0]] = True
            elif varying and all(v in small for v in varying) and not any(walk.subgraphs(node)):
                stays_small = all(map(small.get, varying)) and not walk.is_op(node, *_GROWING)
                small.update(dict.fromkeys(node.outputs, stays_small))
        return small


def _inline(model: ir.Model) -> ir.Model:
    twin = editing.clone(model)
    for node in walk.nodes(twin.graph):
        if node.op_identifier() in twin.functions:
            node.metadata_props[_CALL] = node.name or ""
    for function in twin.functions.values():  # runtimes read a body at the model's opsets
        for domain, version in function.opset_imports.items():
            function.opset_imports[domain] = twin.opset_imports.setdefault(domain, version)
    try:
        return InlinePass()(twin).model
    except (ValueError, ir.passes.InvariantError) as error:
        raise WorkbenchError(f"The model's local functions cannot be written out: {error}.") from error
