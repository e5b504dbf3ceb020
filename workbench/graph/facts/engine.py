"""The questions that a pass can ask about a value."""

import onnx_ir as ir

from workbench.graph import walk
from workbench.graph.arrays import Array
from workbench.graph.facts import sources
from workbench.graph.facts.inference import Inference
from workbench.graph.facts.scope import Scope, Symbols
from workbench.graph.facts.sizes import Dim, Shape


class Facts:
    """Types, shapes and contents that hold in every run which the model completes.

    They follow from the inputs' declarations and the operators alone: the shapes that a file records for
    other values may be stale. Answers are worked out when asked for, and are None where nothing is known.
    Values added to the model later can be asked about too.

    One thing is assumed: a computed size that reaches a Reshape means that size even when it is 0.

    The standard makes input axes of one name equal, but users feed them unequal sizes. If `tied` is given,
    only those axes are equal by their names. Others must also meet in a broadcast, and `names_relied_on`
    then lists their name.
    """

    def __init__(self, model: ir.Model, tied: sources.Axes | None = None) -> None:
        self._model, self._tied = model, tied
        self.names_relied_on: set[str] = set()
        self.forget()

    def dtype(self, value: ir.Value) -> ir.DataType | None:
        return self._inference.known(value).dtype

    def shape(self, value: ir.Value) -> Shape | None:
        """A size is an int or symbolic. Sizes that compare equal are provably equal."""
        return self._inference.known(value).shape

    def elements(self, value: ir.Value) -> tuple[Dim | None, ...] | None:
        """The contents of a small int64, int32 or bool tensor, flattened, with None for each unknown one."""
        elements = self._inference.known(value).elements
        return None if elements is None else tuple(elements.flat)

    def constant(self, value: ir.Value) -> Array | None:
        """The value, where it is the same in every run. An initializer that is also an input is not.

        It is computed if need be, from constants and fixed sizes. Never write to the array.
        """
        return self._inference.constant(value)

    def is_constant(self, value: ir.Value) -> bool:
        """Whether the value is the same in every run, without computing it. `constant` may yet give up."""
        return self._inference.known(value).fixed

    def equal_by_name(self, a: Dim, b: Dim) -> bool:
        """Whether two sizes that must agree are equal if axes of one name are. If so, that is assumed."""
        return self._scope.equate_by_name(a, b)

    def survey(self) -> None:
        """Visit every node now, so that no later answer teaches an equality which an earlier one missed."""
        for node in walk.nodes(self._model.graph):
            for output in node.outputs[:1]:
                self._inference.known(output)

    def forget(self) -> None:
        """Drop all that was worked out. Call it after changing a value's type or shape."""
        graph, self._scope = self._model.graph, Scope(symbols=Symbols(relied_on=self.names_relied_on))
        self._inference = Inference(self._model, graph, self._scope)
        self._inference.start_from(sources.of_inputs(graph.inputs, self._scope, self._tied))
