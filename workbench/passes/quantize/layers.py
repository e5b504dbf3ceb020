"""Finding the layers whose weights can be quantised, and saying why the others cannot."""

import functools
import hashlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from workbench.graph import walk
from workbench.graph.arrays import Array
from workbench.graph.builder import Builder
from workbench.graph.facts import Facts
from workbench.passes.edit import Edit

PRODUCTS = ("MatMul", "Gemm")
FEWEST_TABLE_ROWS = 16
_COUNTERS = ("Shape", "Size", "Range", "CumSum")
_OTHER_LAYERS = frozenset(
    "Attention Conv ConvTranspose DeformConv Einsum EmbedLayerNormalization FusedConv FusedGemm "  # noqa: SIM905
    "FusedMatMul GRU LSTM MoE RNN".split()
)


@dataclass(frozen=True, eq=False)
class Layer:
    """A product with a constant matrix, a look-up in one, or a convolution."""

    node: ir.Node
    source: ir.Value  # the constant that holds the weights
    rows: Array  # the weights as [N, K]: a row for each output, or for each token
    shape: tuple[int, ...] = ()  # of a convolution's weights

    @property
    def name(self) -> str:
        return self.node.name or ""

    @property
    def is_lookup(self) -> bool:
        return self.node.op_type == "Gather"

    @property
    def is_turned(self) -> bool:
        """Whether its input comes as [K, M]."""
        return bool(self.node.attributes.get_int("transA", 0))

    @property
    def input(self) -> ir.Value:
        return walk.required_input(self.node, int(self.is_lookup))

    @functools.cached_property
    def key(self) -> str:
        """The same for equal weights, however a file names or transposes them."""
        digest = hashlib.sha256(f"{self.rows.dtype}{self.rows.shape}".encode())
        for start in range(0, len(self.rows), 256):
            digest.update(np.ascontiguousarray(self.rows[start : start + 256]).data)
        return digest.hexdigest()[:20]


Matcher = Callable[[ir.Node, Facts], Layer | str | None]


def matches(edit: Edit, match: Matcher) -> dict[ir.Node, Layer | str]:
    """Each layer, or why it stays in floating point."""
    used = (node for node in walk.nodes(edit.model.graph) if any(map(walk.is_used, node.outputs)))
    found = {node: one for node in used if (one := match(node, edit.facts)) is not None}
    chosen = {node for node, one in found.items() if isinstance(one, Layer) and not edit.skips(node)}
    for node, one in found.items():
        if isinstance(one, Layer) and one.is_lookup and not chosen.issuperset(_readers(one.source)):
            found[node] = (
                f"Other nodes need {one.source.name} as floats, so a copy would only add to the file."
            )
    return found


def note_kept_floats(edit: Edit, rewritten: Iterable[Layer]) -> None:
    sources = dict.fromkeys(layer.source for layer in rewritten)
    if kept := [str(source.name) for source in sources if list(_readers(source))]:
        edit.note(
            f"Other nodes read {', '.join(kept[:5])}{', ...' * bool(kept[5:])}, so the floats stay too."
        )


def product(node: ir.Node, facts: Facts) -> Layer | str | None:
    x = walk.required_input(node, 0)
    source, transposed = _behind_views(walk.required_input(node, 1))
    if facts.is_constant(x) and facts.is_constant(source):
        return None  # no layer, but a constant for cleanup to fold
    array = weights(source, facts)
    if array is None and walk.is_in_file(x):
        return "Its constant is on the left, and only one on the right can be quantised."
    if not isinstance(array, np.ndarray):
        return array
    if array.ndim != 2:
        return f"Its weights have shape {list(array.shape)}, and only one matrix can be quantised."
    return Layer(node, source, array if transposed != bool(node.attributes.get_int("transB", 0)) else array.T)


def convolution(node: ir.Node, facts: Facts) -> Layer | str | None:
    if not isinstance(array := weights(source := walk.required_input(node, 1), facts), np.ndarray):
        return array or "Its weights are not constant."
    return Layer(node, source, array.reshape(len(array), -1), array.shape)


def multiplied_keys(found: Iterable[Layer | str]) -> set[str]:
    return {one.key for one in found if isinstance(one, Layer) and one.node.op_type in PRODUCTS}


def lookup(node: ir.Node, facts: Facts) -> Layer | str | None:
    """An embedding: whole rows of a table of floats, chosen when the model runs."""
    table, ids = walk.required_input(node, 0), walk.required_input(node, 1)
    dtype = facts.dtype(table)
    if len(facts.shape(table) or ()) != 2 or node.attributes.get_int("axis", 0) not in (0, -2):
        return None
    if not (dtype and dtype.is_floating_point()) or facts.is_constant(ids):
        return None
    source, transposed = _behind_views(table)
    if not isinstance(array := weights(source, facts), np.ndarray):
        return array
    rows = array.T if transposed else array
    if not _follows_the_data(ids):
        return "It is a table of positions. Those are small, and their errors reach every token."
    if len(rows) < FEWEST_TABLE_ROWS:
        return f"Its table has only {len(rows)} rows, so there is little to save."
    return Layer(node, source, rows)


def weights(source: ir.Value, facts: Facts) -> Array | str | None:
    """The floats, the reason why they cannot be quantised, or None where they are not constant."""
    if (maker := source.producer()) is not None and maker.op_type == "DequantizeLinear":
        is_stored = walk.is_in_file(walk.required_input(maker, 0))
        return "Its weights are quantised already." if is_stored else None
    if source.is_initializer() and source.is_graph_input():
        return f"{source.name} is also an input, so a caller may override it. Take it off the inputs."
    if (array := facts.constant(source)) is None:
        return None
    if not array.size:
        return f"Its weights have shape {list(array.shape)}, which is empty."
    if array.dtype not in (np.float32, np.float16):
        return f"Its weights are {array.dtype}, and only float32 and float16 can be quantised."
    if not np.isfinite(array).all():
        return "Its weights hold an infinity or a NaN, which no scale can cover."
    return array


def is_other_layer(node: ir.Node, facts: Facts) -> bool:
    """Whether it is another operator that holds weights, which a user would expect to hear of."""
    stored = (value for value in node.inputs if value is not None and walk.is_in_file(value))
    return node.op_type in _OTHER_LAYERS and any(len(facts.shape(value) or ()) > 1 for value in stored)


def product_input(build: Builder, layer: Layer) -> ir.Value:
    return build.transpose(layer.input, [1, 0]) if layer.is_turned else layer.input


def gemm_tail(build: Builder, layer: Layer, result: ir.Value) -> ir.Value:
    """alpha * result + beta * C. ONNX Runtime folds a plain bias into the layer by itself."""

    def scaled(value: ir.Value, attribute: str) -> ir.Value:
        if (factor := layer.node.attributes.get_float(attribute, 1.0)) == 1:
            return value
        return build.op("Mul", value, build.constant(np.array(factor, layer.rows.dtype)))

    result, bias = scaled(result, "alpha"), walk.optional_input(layer.node, 2)
    if bias is None or layer.node.attributes.get_float("beta", 1.0) == 0:
        return result
    return build.op("Add", result, scaled(bias, "beta"))


def _readers(source: ir.Value) -> Iterator[ir.Node | None]:
    """What reads the weights, through any views. None stands for an output of the graph."""
    pending = [source]
    while pending:
        if (value := pending.pop()).is_graph_output():
            yield None
        for reader in value.consumers():
            if walk.is_op(reader, "Transpose", "Identity"):
                pending.append(reader.outputs[0])
            elif any(map(walk.is_used, reader.outputs)):
                yield reader


def _behind_views(value: ir.Value) -> tuple[ir.Value, bool]:
    """The value in front of any Transposes and Identities, and whether they transpose it."""
    transposed = False
    while (maker := value.producer()) and walk.is_op(maker, "Transpose", "Identity"):
        order = maker.attributes.get_ints("perm", (1, 0) if maker.op_type == "Transpose" else (0, 1))
        if len(order) != 2:
            break
        value, transposed = walk.required_input(maker, 0), transposed != (order[0] == 1)
    return value, transposed


def _follows_the_data(ids: ir.Value) -> bool:
    """Whether the indices come from the numbers in an input, and do not just count its positions."""
    pending, seen = [ids], {ids}
    while pending:
        value = pending.pop()
        if (maker := value.producer()) is None:
            if not value.is_initializer() and "position" not in (value.name or "").lower():
                return True
        elif maker.op_type not in _COUNTERS:
            pending += (new := {one for one in maker.inputs if one is not None} - seen)
            seen |= new
    return False
