"""The `fp16` pass."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar

import onnx_ir as ir

from workbench.graph.editing import remove_dead
from workbench.passes.base import Pass
from workbench.passes.calls import bind_calls
from workbench.passes.edit import Edit
from workbench.passes.fp16.operators import STANDARD
from workbench.passes.fp16.planning import TypePlan
from workbench.passes.fp16.retyping import Retyping
from workbench.passes.options import option

OLDEST_OPSET = 6  # before it, Cast named its type in text


@dataclass(frozen=True)
class Float16(Pass):
    """Compute in float16, but keep in float32 what would overflow or has no float16 kernel."""

    name = "fp16"
    looks_for = frozenset(STANDARD)
    recipe_order = 90
    tune_values: ClassVar = {}

    keep_io_types: bool = option(True, "Keep the inputs and outputs in float32, by adding a Cast to each.")

    def may_lose_accuracy(self) -> bool:
        return True

    def run(self, edit: Edit) -> None:
        if edit.opset < OLDEST_OPSET:
            edit.note(f"Nothing is converted below opset {OLDEST_OPSET}. Convert the model's opset first.")
            return
        remove_dead(edit.model.graph)
        inputs = self._to_convert(edit.model.graph.inputs, "Input", edit)
        outputs = self._to_convert(edit.model.graph.outputs, "Output", edit)
        plan = TypePlan(edit, inputs)
        Retyping(edit, plan).convert(inputs, outputs)
        edit.facts.forget()
        bind_calls(edit, plan.halved)
        for node in plan.halved:
            edit.record(node, "Runs in float16")
        for node, reason in plan.kept.items():
            edit.decline(node, reason)
        edit.lossy = True
        has_cache = any((value.name or "").startswith("past") for value in edit.model.graph.inputs)
        if plan.halved and self.keep_io_types and has_cache:
            edit.note("The whole cache is cast twice in every step. Set keep_io_types=false to avoid that.")

    def _to_convert(self, values: Iterable[ir.Value], role: str, edit: Edit) -> dict[ir.Value, None]:
        floats = (value for value in values if edit.facts.dtype(value) == ir.DataType.FLOAT)
        free = [value for value in floats if not edit.declines_value(value, role)]
        return dict.fromkeys(() if self.keep_io_types else free)
