"""The pass: find each attention, write its call, and give the calls their bodies."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Literal

import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from workbench import ops
from workbench.graph import walk
from workbench.graph.editing import remove_dead
from workbench.graph.facts import Facts
from workbench.ops.flash_decode import FLASH_DECODE
from workbench.passes.base import Pass
from workbench.passes.calls import bind_calls
from workbench.passes.edit import Edit
from workbench.passes.flash_decoding import fused, rewriting
from workbench.passes.flash_decoding.calls import inline_call
from workbench.passes.flash_decoding.matching import looks_like_attention
from workbench.passes.flash_decoding.sharing import Built, SharingBuilder
from workbench.passes.flash_decoding.softmaxes import read_softmax
from workbench.passes.flash_decoding.spans import use_span
from workbench.passes.lower import opsets
from workbench.passes.options import option
from workbench.passes.record import Declined

OLDEST_OPSET = 9
KEEP_IN_PLACE = (
    "Do not rewrite attention that already writes its cache in place, such as GroupQueryAttention."
)

WriteCall = Callable[[Edit, Built], ir.Node]


@dataclass(frozen=True)
class FlashDecoding(Pass):
    """Replace each attention by one call that splits the keys into parts and merges their results.

    The call runs in any ONNX Runtime as standard operators, and as one fused kernel in `wb.session` on CUDA.
    Applied to a model that has such calls, the pass gives them the new count.
    """

    name: ClassVar[str] = "flash-decoding"
    looks_for: ClassVar[frozenset[str]] = frozenset({"Softmax", "Exp", *fused.OP_TYPES})
    recipe_order = 20
    tune_values: ClassVar = {"splits": ("auto", 4, 16, 64)}

    splits: int | Literal["auto"] = option(
        "auto",
        "How many parts the keys are cut into. auto lets the kernel choose at run time.",
        minimum=1,
        stops=("auto", 1, 2, 4, 8, 16, 32, 64, 128),
    )
    inline: bool = option(
        False, "Write plain nodes in place of calls, for compilers that cannot read functions."
    )
    keep_in_place: bool = option(False, KEEP_IN_PLACE, rare=True)

    def keeps_regions(self) -> bool:
        return not self.inline

    def run(self, edit: Edit) -> None:
        if not any(map(_may_be_attention, walk.nodes(edit.model.graph))):
            return
        remove_dead(edit.model.graph)  # a dead node that reads the scores is no reason to keep them
        edit.facts.survey()
        built: Built = {}
        matches = edit.matches(lambda node, facts: self._match(node, edit))
        calls = {node: write(edit, built) for node, write in matches}
        if not self.inline:  # the body builds the mask anyway
            built = {}  # sizes that were read off a later layer would come too late
            for call in calls.values():
                use_span(call, SharingBuilder(edit, built, call, call))
        if calls:
            opsets.restore(edit, calls)
            self._finish(calls, edit)

    def _match(self, node: ir.Node, edit: Edit) -> WriteCall | str | None:
        if self.keep_in_place and fused.writes_in_place(node):
            return (
                "It writes its cache in place, and a call would copy it. Set keep_in_place=false to "
                "rewrite it."
            )
        return _match(node, edit) if _may_be_attention(node) else None

    def _finish(self, calls: dict[ir.Node, ir.Node], edit: Edit) -> None:
        for node, call in calls.items():
            call.attributes["splits"] = ir.AttrInt64("splits", 0 if self.splits == "auto" else self.splits)
            description = self._describe(call, edit.facts)
            edit.point_at(node, inline_call(edit, call) if self.inline else call)
            edit.record(node, f"retuned: {description}" if node is call else description)
        if self.inline:
            edit.note(
                "Inlined attention runs as standard operators everywhere: the fused kernel needs the calls."
            )
        else:
            bind_calls(edit, list(calls.values()))
        edit.model.graph.sort()
        if self.inline:
            _inline_helpers(edit.model)

    def _describe(self, call: ir.Node, facts: Facts) -> str:
        query, key = (facts.shape(walk.required_input(call, index)) or (None,) * 4 for index in (0, 1))
        parts = []
        if isinstance(query[1], int) and query[1] > 1 and isinstance(query[3], int):
            shared = f" on {key[1]} KV head{'s' * (key[1] != 1)}" if key[1] != query[1] else ""
            parts.append(f"{query[1]} heads of size {query[3]}{shared}")
        parts.append(f"scale {call.attributes.get_float('scale', 1.0):.4g}")
        if softcap := call.attributes.get_float("softcap"):
            parts.append(f"soft cap {softcap:.4g}")
        has_span = bool(call.attributes.get_int("span"))
        if terms := len(call.inputs) - 3 - has_span:
            parts.append("1 mask or bias" if terms == 1 else f"{terms} masks or biases")
        if has_span:
            parts.append("a range of keys for each row in place of a square mask")
        if len(call.outputs) > 1:
            parts.append("with its log-sum-exp")
        count = "as the kernel sees fit" if self.splits == "auto" else f"into {self.splits}"
        is_whole = self.splits == 1 or (self.splits == "auto" and self.inline)  # no kernel is left to choose
        return f"{', '.join(parts)}; keys {'in one part' if is_whole else f'split {count}'}"


def _inline_helpers(model: ir.Model) -> None:
    """Inline the calls that `fuse` put round the attention."""

    def is_helper(function: ir.Function) -> bool:
        return ops.op_of(function) not in (None, FLASH_DECODE)

    if any(map(is_helper, model.functions.values())):
        InlinePass(is_helper)(model)


def _may_be_attention(node: ir.Node) -> bool:
    return walk.is_op(node, "Softmax", "Exp") or fused.is_fused(node) or FLASH_DECODE.is_call(node)


def _match(node: ir.Node, edit: Edit) -> WriteCall | None:
    facts = edit.facts
    if FLASH_DECODE.is_call(node):
        if FLASH_DECODE.signature(node, facts, edit.opset) is None:
            raise Declined("The types of its inputs are unknown, so its body cannot be written again.")
        return lambda edit, built: node
    if fused.is_fused(node):
        return fused.read(node, facts, edit.opset).rewrite
    softmax = read_softmax(node, facts, edit.opset)
    if softmax is None:
        return None
    try:
        if edit.opset < OLDEST_OPSET:
            raise Declined(f"The model has opset {edit.opset}. Convert it to {OLDEST_OPSET} or later first.")
        return functools.partial(rewriting.rewrite, rewriting.best_plan(softmax, facts))
    except Declined:
        if softmax.late_total is None and looks_like_attention(softmax):
            raise
        return None
