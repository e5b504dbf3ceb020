"""What older releases of ONNX Runtime refuse or get wrong on the CPU, and which release mends each fault."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import onnx_ir as ir
import onnxruntime as ort

from workbench.graph import nbits, walk
from workbench.runtime.builds import release


@dataclass(frozen=True)
class Fault:
    mended_in: str
    operator: str
    effect: Literal["refused", "wrong result", "on some inputs"]
    what: str  # completes "ONNX Runtime 1.24 ..."
    has_it: Callable[[ir.Node], bool] = lambda node: True
    error: str = ""  # a pattern for the runtime's own message, if it gives one

    @property
    def sentence(self) -> str:
        return f"ONNX Runtime {ort.__version__} {self.what}. Use {self.mended_in} or later for that."

    def affects(self, node: ir.Node) -> bool:
        return node.op_type == self.operator and self.has_it(node)


def _bits(node: ir.Node) -> int:
    return node.attributes.get_int("bits", 4)


def _has_input(node: ir.Node, index: int, *dtypes: ir.DataType) -> bool:
    value = walk.optional_input(node, index)
    return value is not None and (not dtypes or value.dtype in dtypes)


def _has_half_a_byte_left(node: ir.Node) -> bool:
    """Whether each row of a GatherBlockQuantized's packed zero points ends in padding."""
    scales = walk.optional_input(node, nbits.SCALES)
    blocks = scales.shape[-1] if scales is not None and scales.shape else None
    is_packed = _bits(node) == 4 and _has_input(node, nbits.ZERO_POINTS, ir.DataType.UINT8)
    return is_packed and isinstance(blocks, int) and blocks % 2 == 1


def _has_outer_zero_points(node: ir.Node) -> bool:
    is_packed = _has_input(node, nbits.ZERO_POINTS, ir.DataType.UINT8)
    in_integers = is_packed and _bits(node) > 2 and node.attributes.get_int("accuracy_level") == 4
    return in_integers and walk.required_input(node, nbits.ZERO_POINTS).graph is not node.graph


_FLOATS = ir.DataType.FLOAT, ir.DataType.FLOAT16
# Each was seen in the release before `mended_in`, and in none from then on.
FAULTS = (
    Fault(
        "1.27",
        "MatMulNBits",
        "refused",
        "cannot run 2-bit layers with float zero points",
        lambda node: _bits(node) == 2 and _has_input(node, nbits.ZERO_POINTS, *_FLOATS),
        "Only 4b quantization is supported for unpacked compute",
    ),
    Fault(
        "1.27",
        "GatherBlockQuantized",
        "refused",
        "cannot run 2-bit embeddings",
        lambda node: _bits(node) == 2,
        "GatherBlockQuantized.*(only support bits==4 or 8|zero points shape and scales shape)",
    ),
    Fault(
        "1.27",
        "GatherBlockQuantized",
        "wrong result",
        "misreads the zero points of a 4-bit embedding with an odd number of blocks in a row",
        _has_half_a_byte_left,
    ),
    Fault(
        "1.28",
        "MatMulNBits",
        "refused",
        "cannot run 2-bit layers in float16",
        lambda node: (
            _bits(node) == 2
            and _has_input(node, nbits.SCALES, ir.DataType.FLOAT16)
            and not _has_input(node, nbits.ZERO_POINTS, *_FLOATS)
        ),
        "MatMulNBits.*nbits_ == 8 was false",
    ),
    Fault(
        "1.28",
        "Attention",
        "on some inputs",
        "gets Attention wrong for a query whose keys are all masked, and with nonpad_kv_seqlen",
        lambda node: not node.domain and (_has_input(node, 3) or _has_input(node, 6)),
    ),
    Fault(
        "1.28",
        "GroupQueryAttention",
        "on some inputs",
        "gives other values from GroupQueryAttention at the padded positions of a prompt",
    ),
    Fault(
        "1.29",
        "MatMulNBits",
        "wrong result",
        "gets accuracy_level=4 wrong inside a subgraph, if the zero points are stored outside it",
        _has_outer_zero_points,
    ),
    Fault(
        "1.30",
        "GroupQueryAttention",
        "refused",
        "does not know the attribute `causal` of GroupQueryAttention",
        lambda node: "causal" in node.attributes,
        "Unrecognized attribute: causal for operator GroupQueryAttention",
    ),
    Fault(
        "1.30",
        "LayerNormalization",
        "on some inputs",
        "loses precision in LayerNormalization on values with a large mean",
    ),
    Fault(
        "1.32",
        "Attention",
        "refused",
        "does not know the windows of Attention",
        lambda node: not node.attributes.keys().isdisjoint(("left_window_size", "right_window_size")),
        "Unrecognized attribute: (left|right)_window_size for operator Attention",
    ),
    Fault(
        "1.32",
        "Attention",
        "on some inputs",
        "does not follow opset 25 for an Attention mask that is short, or holds the lowest float",
        lambda node: not node.domain and _has_input(node, 3) and _opset(node) >= 25,
        "inconsistent total_sequence_length \\(between attn_mask",
    ),
)


def _opset(node: ir.Node) -> int:
    return node.version or (node.graph.opset_imports.get("", 0) if node.graph else 0)


def is_before(version: str) -> bool:
    return release(ort.__version__) < release(version)


def faults_of(*nodes: ir.Node) -> list[Fault]:
    """Those of the installed release that these nodes meet."""
    return [fault for fault in FAULTS if any(map(fault.affects, nodes)) and is_before(fault.mended_in)]


def faults_in(model: ir.Model) -> list[Fault]:
    return faults_of(*(node for root in walk.roots(model) for node in walk.nodes(root)))


def behind(error: str) -> Fault | None:
    """The fault of the installed release that this message of the runtime's comes from."""
    known = (fault for fault in FAULTS if fault.error and is_before(fault.mended_in))
    return next((fault for fault in known if re.search(fault.error, error)), None)
