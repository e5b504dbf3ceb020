"""Sizes for a model's open dimensions: the user's, and sensible ones that agree with those for the rest."""

import copy
import functools
import math
import numbers
import os.path
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import onnx_ir as ir

from workbench.errors import WorkbenchError, unknown
from workbench.graph import formulas, tables
from workbench.graph.facts import Dim, Facts, Size
from workbench.interface import axes, contents, demands
from workbench.interface.axes import Kind
from workbench.interface.demands import Axis, Demands
from workbench.interface.roles import Input, Role

_LEADING = (
    Role.DATA,
    Role.TOKENS,
    Role.EMBEDDINGS,
)  # inputs that bring their own sizes; masks and such follow
_LONG_WINDOW = 32


@dataclass(frozen=True)
class Sizes:
    by_label: dict[str, int]
    past: int
    total: int
    shapes: dict[str, tuple[int, ...]]  # by input
    namesakes: tuple[Axis, ...] = ()  # two axes that have one name, and yet different sizes here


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
        self._only_least: set[str] = set()  # those of them that may also be larger
        self._leaders: dict[str, str] = {}  # a label that the graph ties to an earlier one, with that one
        self._model, self._facts, self._open = model, facts, demands.open_axes(inputs)
        # Masks come last: exporters label their length carelessly, often like the new tokens'.
        for item in sorted(self.inputs, key=axes.is_mask):
            for axis, size in enumerate(item.axes or ()):
                self._meet(item, axis, size)
        if not self._roles_tell_all():
            self._follow_demands()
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
        by_leader = {self._leaders.get(label, label): size for label, size in given.items()}
        given = {
            label: by_leader[leader]
            for label in self.kinds
            if (leader := self._leaders.get(label, label)) in by_leader
        } | dict(given)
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
        large = [label for label in self._own_labels() if self._defaults[label] >= 128]
        return {label: self._defaults[label] - 32 * (1 + index % 2) for index, label in enumerate(large)}

    def longer(self, factor: int) -> dict[str, int]:
        """Longer signals, for a model whose layers leave nothing of the usual ones."""
        signals = [
            item for item in self.inputs if item.dtype.is_floating_point() and len(item.axes or ()) < 4
        ]
        return {
            label: self._defaults[label] * factor
            for label in demands.open_axes(signals).values()
            if label in self._own_labels() or (self.kinds[label] is Kind.NEW and not self.has_cache)
        }

    def unequal(self, sizes: Sizes, fixed: Collection[str]) -> list[Sizes]:
        """Variants in which axes differ that are equal in `sizes` only because of their names or roles."""
        items = {item.name: item for item in self.inputs}
        alike: dict[Kind | str, list[Axis]] = {}
        for axis, label in self._open.items():
            if label not in fixed and label not in self._needed and label in self.free_labels:
                is_length = self.kinds[label] is Kind.NEW
                alike.setdefault(Kind.NEW if is_length else label, []).append(axis)
        variants = []
        for members in alike.values():
            leading = [axis for axis in members if items[axis[0]].role in _LEADING]
            if len(leading) > 1 and (variant := self._pulled_apart(sizes, members, leading)):
                variants.append(variant)
        return variants

    def full_length(self, lengths: Input, sizes: Sizes) -> int:
        """The size of the axis along which this input counts."""
        if self.has_cache:
            return sizes.total
        if counted := self._in_numbers(contents.measured_sizes(lengths.value, self._facts), sizes):
            return counted[0]
        rows = [item for item in self.inputs if item.role in _LEADING and len(item.axes or ()) > 1]
        if not rows:
            return sizes.total
        partner = max(rows, key=lambda item: _shared_start(item.name, lengths.name))
        shape = sizes.shapes[partner.name]
        open_sizes = [size for axis, size in enumerate(shape) if axis and (partner.name, axis) in self._open]
        return max(open_sizes, default=shape[1])

    def indexed_rows(self, indices: Input, sizes: Sizes) -> int | None:
        """The size of the shortest axis that this input indexes."""
        return min(self._in_numbers(contents.indexed_sizes(indices.value, self._facts), sizes), default=None)

    def _in_numbers(self, dims: Iterable[Dim], sizes: Sizes) -> list[int]:
        """Those that are numbers, or the size of an input's axis."""
        wanted = list(dims)
        by_dim: dict[Dim, int] = {
            dim: size
            for item in (self.inputs if wanted else ())
            for dim, size in zip(self._facts.shape(item.value) or (), sizes.shapes[item.name], strict=False)
            if isinstance(dim, Size)
        }
        return [size for dim in wanted if isinstance(size := by_dim.get(dim, dim), int) and size]

    def held_sizes(self, item: Input, sizes: Sizes) -> tuple[int, ...]:
        """For an input that holds sizes. A grid grows with the number of patches that was asked for."""
        usual = self._demands.held_sizes[item.name]
        for (name, axis), size in self._demands.exact.items():
            if size == math.prod(usual) != sizes.shapes[name][axis]:
                return demands.factors(sizes.shapes[name][axis], len(usual))
        return usual

    def label_of(self, name: str) -> str:
        """The label of the axis that is named as `INPUT[AXIS]`. A label is itself."""
        return next((label for (item, axis), label in self._open.items() if name == f"{item}[{axis}]"), name)

    def has_one_size(self, label: str) -> bool:
        """Whether the model is known to take no other size, although it declares this one open."""
        return self._leaders.get(label, label) in self._needed - self._only_least

    def kinds_of(self, dims: Mapping[str, int]) -> dict[Kind, int]:
        return {kind: size for label, size in dims.items() if (kind := self.kinds.get(label))}

    @functools.cached_property
    def _demands(self) -> Demands:
        return demands.find(self._model, self.inputs)

    def _own_labels(self) -> list[str]:
        """Those whose size nothing else decides."""
        decided = {*self._needed, *self._leaders}
        return [label for label in self.free_labels if not self.kinds[label] and label not in decided]

    def _roles_tell_all(self) -> bool:
        """If so, as with most language models, the graph need not be surveyed."""
        if any(item.role is Role.SIZES for item in self.inputs):
            return False
        only_a_batch = len(self._open) == 1 and Kind.BATCH in self.kinds.values()
        return only_a_batch or not self._unexplained()

    def _unexplained(self) -> set[str]:
        """The labels that no role, no formula and no first layer explains."""
        items = {item.name: item for item in self.inputs}
        explained = {
            label
            for (name, axis), label in self._open.items()
            if axes.kind_by_role(items[name], axis, self.has_cache) or formulas.parse(label)
        }
        return set(self._open.values()) - explained - self._needed

    def _follow_demands(self) -> None:
        found, unexplained = self._demands, self._unexplained()
        tied: dict[Axis, list[str]] = {}
        for axis, label in self._open.items():
            tied.setdefault(found.groups.get(axis, axis), []).append(label)
            if label not in unexplained:
                continue
            if size := found.exact.get(axis):
                self._need(label, size)
            elif (least := found.least.get(axis, 0)) > _LONG_WINDOW and not self.has_cache:
                self._need(label, max(self._defaults[label], 2 ** math.ceil(math.log2(2 * least))))
                self._only_least.add(label)
        for labels in tied.values():
            leader = min(labels, key=lambda x: (x not in self._needed, x in unexplained, not self.kinds[x]))
            leader = self._leaders.get(leader, leader)
            for label in (unexplained & set(labels)) - {leader, *self._leaders.values()}:
                self.kinds[label], self._defaults[label] = self.kinds[leader], self._defaults[leader]
                self._leaders[label] = leader

    def _need(self, label: str, size: int) -> None:
        self._needed.add(label)
        self.kinds[label], self._defaults[label] = None, size

    def _pulled_apart(self, sizes: Sizes, members: Sequence[Axis], leading: Sequence[Axis]) -> Sizes | None:
        """Each group of axes that the graph does not tie to the first gets a size of its own."""
        groups = self._demands.groups
        firsts = list(dict.fromkeys(groups.get(axis, axis) for axis in leading))
        if len(firsts) < 2:
            return None
        shapes, named = {name: list(shape) for name, shape in sizes.shapes.items()}, dict(sizes.by_label)
        namesakes: tuple[Axis, ...] = ()
        for axis in members:
            name, at = axis
            label = self._open[axis]
            nearest = max(leading, key=lambda x: (self._open[x] == label, _shared_start(x[0], name)))
            group = groups.get(axis, axis)
            if turn := firsts.index(group if group in firsts else groups.get(nearest, nearest)):
                size = shapes[name][at]
                shapes[name][at] += -32 * (1 + (turn - 1) % 3) if size >= 128 else 3 * turn
                is_namesake = label == self._open[leading[0]]
                named[f"{name}[{at}]" if is_namesake else label] = shapes[name][at]
                namesakes = namesakes or (leading[0], axis) * is_namesake
        tuples = {name: tuple(shape) for name, shape in shapes.items()}
        return replace(sizes, by_label=named, shapes=tuples, namesakes=namesakes)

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
            Kind.ENCODED: wishes.get(
                Kind.ENCODED, min(128, limit)
            ),  # the decoder's limit is not the encoder's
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
            self._need(size, needed)
        if size not in self._needed and self.kinds.get(size) is None:
            self.kinds[size] = kind or (
                None if formula else axes.kind_by_label(size, axis, len(item.axes or ()))
            )
            self._defaults.setdefault(size, axes.usual_size(item, axis, size, limit))
        for name in formulas.names(formula) if formula else ():
            self.kinds.setdefault(name, axes.kind_by_label(name, axis, 0))
            self._defaults.setdefault(name, axes.usual_size(item, axis, name, limit))


def _shared_start(one: str, other: str) -> int:
    return len(os.path.commonprefix([one, other]))  # noqa: RUF071
