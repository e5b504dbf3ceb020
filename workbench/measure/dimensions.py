"""Sizes for a model's open dimensions: the user's, and sensible ones that agree with those for the rest."""

import enum
import numbers
import re
from collections.abc import Mapping
from dataclasses import dataclass

import onnx_ir as ir

from workbench.errors import WorkbenchError, unknown
from workbench.graph import formulas, kv_cache, tables
from workbench.graph.facts import Facts
from workbench.graph.signature import Input, Role


class Kind(enum.Enum):
    """Dimensions of one kind have one size, whatever they are called."""

    BATCH = enum.auto()
    NEW = enum.auto()  # tokens in this step
    PAST = enum.auto()
    TOTAL = enum.auto()
    ENCODED = enum.auto()  # what cross-attention reads


@dataclass(frozen=True)
class Sizes:
    by_label: dict[str, int]
    past: int
    total: int
    shapes: dict[str, tuple[int, ...]]  # by input


class Dimensions:
    def __init__(self, model: ir.Model, facts: Facts) -> None:
        self.inputs = kv_cache.inputs_as_growing(model)
        self.capacity = kv_cache.find(model).static_length
        self.has_cache = any(i.role is Role.CACHE and not i.is_encoder_side for i in self.inputs)
        positions = [i.value for i in self.inputs if i.role is Role.POSITIONS]
        self.position_table = tables.position_table(model, facts, positions)
        self._kinds: dict[str, Kind | None] = {}
        self._defaults: dict[str, int] = {}
        self._static: dict[Kind, int] = {}
        # Masks come last: exporters label their length carelessly, often like the new tokens'.
        for item in sorted(self.inputs, key=_is_mask):
            for axis, size in enumerate(item.axes or ()):
                self._meet(item, axis, size)

    @property
    def labels(self) -> list[str]:
        return list(self._kinds)

    @property
    def free_labels(self) -> list[str]:
        """The labels that do not follow from others."""
        return [
            label
            for label, kind in self._kinds.items()
            if formulas.parse(label) is None and not (kind is Kind.TOTAL and self.has_cache)
        ]

    def check(self, dims: Mapping[str, int]) -> dict[str, int]:
        for label, size in dims.items():
            if label not in self._kinds:
                raise unknown("dimension", label, self._kinds)
            if isinstance(size, bool) or not isinstance(size, numbers.Integral) or size < 0:
                raise WorkbenchError(f"The size of {label} must be a whole number from 0, not {size!r}.")
        return {label: int(size) for label, size in dims.items()}

    def solve(self, given: Mapping[str, int], wishes: Mapping[Kind, int] | None = None) -> Sizes:
        """`wishes` replace the defaults, for kinds that neither `given` nor the model fixes."""
        known = {kind: size for label, size in given.items() if (kind := self._kinds[label])} | self._static
        by_kind = self._solve_kinds(known, wishes or {})
        sizes = {
            label: given.get(label, by_kind[kind] if kind else self._defaults[label])
            for label, kind in self._kinds.items()
        }
        for label, kind in self._kinds.items():
            if label not in given and kind is not Kind.TOTAL and (formula := formulas.parse(label)):
                sizes[label] = max(0, formulas.evaluate(formula, sizes))
        shapes = {}
        for item in self.inputs:
            shape = [size if isinstance(size, int) else sizes[size] for size in item.axes or ()]
            if (
                self._kind(item, len(shape) - 1) is Kind.TOTAL
                and item.axes
                and self._kinds.get(str(item.axes[-1]))
            ):
                shape[-1] = by_kind[Kind.TOTAL]
            shapes[item.name] = tuple(shape)
        return Sizes(sizes, by_kind[Kind.PAST], by_kind[Kind.TOTAL], shapes)

    def kinds_of(self, dims: Mapping[str, int]) -> dict[Kind, int]:
        return {kind: size for label, size in dims.items() if (kind := self._kinds.get(label))}

    def _solve_kinds(self, known: dict[Kind, int], wishes: Mapping[Kind, int]) -> dict[Kind, int]:
        limit = min(self.position_table.safe or 2**62, self.capacity or 2**62)
        decodes = self.has_cache or Kind.TOTAL in self._kinds.values() or Kind.PAST in self._kinds.values()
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
            Kind.ENCODED: min(128, limit),
            Kind.TOTAL: past + new,
        }
        return {**defaults, **known, Kind.NEW: new, Kind.PAST: past}

    def _meet(self, item: Input, axis: int, size: int | str) -> None:
        kind = self._kind(item, axis)
        if isinstance(size, int):
            if (
                kind
                and not (_is_mask(item) and size == 1)
                and (kind is not Kind.BATCH or item.role is Role.TOKENS)
            ):
                self._static.setdefault(kind, size)
            return
        formula, limit = formulas.parse(size), self.position_table.safe
        if self._kinds.get(size) is None:
            self._kinds[size] = kind or (None if formula else _kind_by_name(size, axis, len(item.axes or ())))
            self._defaults.setdefault(size, _default(item, axis, size, limit))
        for name in formulas.names(formula) if formula else ():
            self._kinds.setdefault(name, _kind_by_name(name, axis, 0))
            self._defaults.setdefault(name, _default(item, axis, name, limit))

    def _kind(self, item: Input, axis: int) -> Kind | None:
        """What an axis is, going by the input's role."""
        rank = len(item.axes or ())
        if item.role is Role.CACHE:
            is_length = axis == rank - 2 or (
                rank == 3 and axis == 2 and isinstance((item.axes or ())[1], int)
            )
            if is_length and not (rank == 3 and isinstance((item.axes or ())[axis], int)):
                return Kind.ENCODED if item.is_encoder_side else Kind.PAST
            return Kind.BATCH if axis == rank - 4 else None
        if item.role in (Role.TOKENS, Role.POSITIONS, Role.EMBEDDINGS) or _is_mask(item):
            if axis == 0 and rank > 1:
                return None if item.role is Role.POSITIONS and rank == 3 else Kind.BATCH
            if axis != (1 if item.role is Role.EMBEDDINGS else rank - 1) or axis < 0:
                return None
            if item.is_encoder_side:
                return Kind.ENCODED
            if _is_mask(item):
                return (
                    Kind.TOTAL
                    if self.has_cache
                    else Kind.NEW
                    if rank == 2 and "attention" in item.name
                    else None
                )
            return Kind.NEW
        return Kind.ENCODED if item.is_encoder_side and rank == 3 and axis == 1 else None


def _is_mask(item: Input) -> bool:
    return item.role in (Role.MASK, Role.ADDITIVE_MASK)


def _kind_by_name(label: str, axis: int, rank: int) -> Kind | None:
    for pattern, kind in _NAMED_KINDS:
        if "[" not in label and re.search(pattern, label.lower()):
            return kind
    return Kind.BATCH if axis == 0 and rank > 1 else None


_NAMED_KINDS = (
    ("batch", Kind.BATCH),
    ("encoder", Kind.ENCODED),
    ("past", Kind.PAST),
    ("total", Kind.TOTAL),
    ("^seq(uence)?_?(len|length)?$", Kind.NEW),
)


def _default(item: Input, axis: int, label: str, position_limit: int | None) -> int:
    name, axes = label.lower() if "[" not in label else "", item.axes or ()
    is_image = len(axes) == 4 and (
        axes[1] in (1, 3) or axes[3] in (1, 3) or re.search("pixel|image", item.name)
    )
    if "channel" in name or (is_image and axis == 1 and axes[3] not in (1, 3)):
        return 3
    if is_image or re.search("height|width", name):
        return 224
    if "sample" in name or re.search("input_values|audio|wave", item.name.lower()):
        return 16000
    if "head" in name:
        return 8
    length = 128 if sum(isinstance(size, str) for size in axes[1:]) <= 2 else 16
    return min(length, position_limit or length)
