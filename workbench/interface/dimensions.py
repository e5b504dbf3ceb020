"""Sizes for a model's open dimensions: the user's, and sensible ones that agree with those for the rest."""

import copy
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from workbench.errors import WorkbenchError, unknown
from workbench.graph import formulas, tables
from workbench.graph.facts import Facts
from workbench.interface import axes
from workbench.interface.axes import Kind
from workbench.interface.roles import Input, Role


@dataclass(frozen=True)
class Sizes:
    by_label: dict[str, int]
    past: int
    total: int
    shapes: dict[str, tuple[int, ...]]  # by input


class Dimensions:
    def __init__(
        self,
        model: ir.Model,
        inputs: Sequence[Input],
        capacity: int | None,
        facts: Facts,
        corrected: Mapping[str, Kind | None],
    ) -> None:
        self.inputs, self.capacity = inputs, capacity  # the capacity is a static cache's
        self.has_cache = any(i.role is Role.CACHE and not i.is_encoder_side for i in self.inputs)
        positions = [i.value for i in self.inputs if i.role is Role.POSITIONS]
        self.position_table = tables.position_table(model, facts, positions)
        self.kinds: dict[str, Kind | None] = {}
        self._defaults: dict[str, int] = {}
        self._static: dict[Kind, int] = {}
        self._needed: set[str] = set()  # labels whose size the weights or a convention decide
        self._facts = facts
        # Masks come last: exporters label their length carelessly, often like the new tokens'.
        for item in sorted(self.inputs, key=axes.is_mask):
            for axis, size in enumerate(item.axes or ()):
                self._meet(item, axis, size)
        self.kinds |= {label: kind for label, kind in corrected.items() if label in self.kinds}

    def within(self, capacity: int | None) -> "Dimensions":
        """The same, with lengths that also fit a static cache of this capacity."""
        twin = copy.copy(self)
        twin.capacity = min(filter(None, (self.capacity, capacity)), default=None)
        return twin

    @property
    def free_labels(self) -> list[str]:
        """The labels that do not follow from others."""
        return [
            label
            for label, kind in self.kinds.items()
            if formulas.parse(label) is None and not (kind is Kind.TOTAL and self.has_cache)
        ]

    def check(self, dims: Mapping[str, int]) -> dict[str, int]:
        if not isinstance(dims, Mapping):
            raise WorkbenchError(f"Dimensions are a dict of sizes by name, not {dims!r}.")
        for label, size in dims.items():
            if label not in self.kinds:
                raise unknown("dimension", label, self.kinds)
            if isinstance(size, bool) or not isinstance(size, numbers.Integral) or size < 0:
                raise WorkbenchError(f"The size of {label} must be a whole number from 0, not {size!r}.")
        return {label: int(size) for label, size in dims.items()}

    def solve(self, given: Mapping[str, int], wishes: Mapping[Kind, int] | None = None) -> Sizes:
        """`wishes` replace the defaults, for kinds that neither `given` nor the model fixes."""
        known = {kind: size for label, size in given.items() if (kind := self.kinds[label])} | self._static
        by_kind = self._solve_kinds(known, wishes or {})
        sizes = {
            label: given.get(label, by_kind[kind] if kind else self._defaults[label])
            for label, kind in self.kinds.items()
        }
        for label, kind in self.kinds.items():
            if label not in given and kind is not Kind.TOTAL and (formula := formulas.parse(label)):
                sizes[label] = max(0, formulas.evaluate(formula, sizes))
                if kind is Kind.ENCODED:  # Whisper's "encoder_sequence_length / 2" is its cache's length too
                    kin = {other for other in sizes if self.kinds[other] is kind} - {
                        *given,
                        *formulas.names(formula),
                    }
                    sizes |= dict.fromkeys(kin, sizes[label])
        shapes = {}
        for item in self.inputs:
            shape = [size if isinstance(size, int) else sizes[size] for size in item.axes or ()]
            is_total = axes.kind_by_role(item, len(shape) - 1, self.has_cache) is Kind.TOTAL
            if is_total and item.axes and self.kinds.get(str(item.axes[-1])):
                shape[-1] = by_kind[Kind.TOTAL]
            shapes[item.name] = tuple(shape)
        return Sizes(sizes, by_kind[Kind.PAST], by_kind[Kind.TOTAL], shapes)

    def other_sizes(self) -> dict[str, int]:
        """Smaller, unequal sizes for heights, widths and the like: a rewrite may hold for only one."""
        large = [
            label
            for label in self.free_labels
            if not self.kinds[label] and label not in self._needed and self._defaults[label] >= 128
        ]
        return {label: self._defaults[label] - 32 * (1 + index % 2) for index, label in enumerate(large)}

    def kinds_of(self, dims: Mapping[str, int]) -> dict[Kind, int]:
        return {kind: size for label, size in dims.items() if (kind := self.kinds.get(label))}

    def _solve_kinds(self, known: dict[Kind, int], wishes: Mapping[Kind, int]) -> dict[Kind, int]:
        limit = min(self.position_table.safe or 2**62, self.capacity or 2**62)
        decodes = self.has_cache or Kind.TOTAL in self.kinds.values() or Kind.PAST in self.kinds.values()
        if Kind.NEW not in known and {Kind.PAST, Kind.TOTAL} <= known.keys():
            known[Kind.NEW] = max(1, known[Kind.TOTAL] - known[Kind.PAST])
        new = known.get(
            Kind.NEW, min(wishes.get(Kind.NEW, 1 if decodes else wishes.get(Kind.TOTAL, 128)), limit)
        )
        if Kind.TOTAL in known:
            past = known[Kind.TOTAL] - new
        else:
            past = min(wishes.get(Kind.PAST, wishes.get(Kind.TOTAL, 1024) - new), limit - new)
        past = known.get(Kind.PAST, max(0, past) if decodes else 0)
        defaults = {
            Kind.BATCH: wishes.get(Kind.BATCH, 1),
            Kind.ENCODED: min(wishes.get(Kind.ENCODED, 128), limit),
            Kind.TOTAL: past + new,
        }
        return {**defaults, **known, Kind.NEW: new, Kind.PAST: past}

    def _meet(self, item: Input, axis: int, size: int | str) -> None:
        kind = axes.kind_by_role(item, axis, self.has_cache)
        if isinstance(size, int):
            is_broadcast = axes.is_mask(item) and size == 1
            if kind and not is_broadcast and (kind is not Kind.BATCH or item.role is Role.TOKENS):
                self._static.setdefault(kind, size)
            return
        formula, limit = formulas.parse(size), self.position_table.safe
        if size not in self._needed and (needed := axes.needed_size(item, axis, self._facts)):
            self._needed.add(size)
            self.kinds[size], self._defaults[size] = None, needed
        if size not in self._needed and self.kinds.get(size) is None:
            self.kinds[size] = kind or (
                None if formula else axes.kind_by_label(size, axis, len(item.axes or ()))
            )
            self._defaults.setdefault(size, axes.usual_size(item, axis, size, limit))
        for name in formulas.names(formula) if formula else ():
            self.kinds.setdefault(name, axes.kind_by_label(name, axis, 0))
            self._defaults.setdefault(name, axes.usual_size(item, axis, name, limit))
