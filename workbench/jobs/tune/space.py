"""What there is to choose in one model. A point gives each knob that is on its value."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from workbench.errors import WorkbenchError
from workbench.model import Model
from workbench.passes.base import Pass
from workbench.passes.options import as_text
from workbench.recipes import expand_sweep, parse_pass, pass_class

Passes = tuple[str, ...]
Point = Mapping[str, str]
Move = tuple[str, str]  # a knob and its new value, which is empty for off

SPLITS, GATHERS, FP16, QUANTIZE = "flash-decoding", "gather-rewrite", "fp16", "quantize"
PROVIDER_OPTIONS = "provider-options"
NEW_ZERO_POINTS = "zero-point of the new layers"
MOST_SPLITS = 128

_OWN_VALUES = {  # the search starts from the first of each
    SPLITS: "flash-decoding:splits=auto/4/16/64",
    GATHERS: "gather-rewrite",
    "zero-point": "zero-point:dtype=uint8/float16/int8/float32/int32",
    "cleanup": "cleanup",
    "fuse": "fuse",
    PROVIDER_OPTIONS: "provider-options:prefer_nhwc=true/false,fuse_conv_bias=true/false",
    FP16: "fp16",
    QUANTIZE: "quantize:bits=4/8",
}
_ORDER = ("fix-dims", SPLITS, "static-cache", GATHERS, "zero-point", "cleanup", "fuse", PROVIDER_OPTIONS)
_LAST = (QUANTIZE, FP16, NEW_ZERO_POINTS)  # after the fusions, which decide what the layers are


class Space:
    """`given` passes are tried just as they are written, and those in `without` not at all."""

    def __init__(
        self, given: str | Pass | Sequence[str | Pass], without: str | Collection[str], lossy: bool
    ) -> None:
        asked = _values_by_name(given)
        banned = {pass_class(name).name for name in ([without] if isinstance(without, str) else without)}
        for name in asked.keys() & banned:
            raise WorkbenchError(f"{name} is both among the passes to try and among those to go without.")
        for text in (text for texts in asked.values() for text in texts):
            if not lossy and _is_lossy(parse_pass(text)):
                raise WorkbenchError(f"{text} is lossy, so it needs an accuracy budget. Give a tolerance.")
        own = {
            name: _values_by_name(text)[name]
            for name, text in _OWN_VALUES.items()
            if name not in banned and (lossy or name not in _LAST)
        }
        self.values = own | asked
        self._free = own.keys() - asked.keys()  # knobs whose values the search may refine
        self._families: dict[str, list[str]] = {}

    def narrow_to(self, provider: str | None) -> None:
        """Only CUDA has options to try."""
        if provider != "cuda" and PROVIDER_OPTIONS in self._free:
            del self.values[PROVIDER_OPTIONS]

    def find_families(self, model: Model) -> None:
        """Gathers that become the same operators tend to win or lose together. One knob keeps them."""
        if GATHERS not in self._free:
            return
        families = defaultdict(list)
        for item in model.apply(GATHERS).steps[-1].rewritten:
            how = re.sub(r"one of \d+ outputs of a | of \d+ such", "", item.description.rpartition(": ")[2])
            families[f"gathers to {'nothing' if how == 'dropped' else how}"].append(item.node)
        self._families = dict(families) if len(families) > 1 else {}

    @property
    def start(self) -> Point:
        """Every exact pass, with its usual options."""
        return {knob: values[0] for knob, values in self.values.items() if knob not in _LAST}

    def steps(self, point: Point) -> list[tuple[str, str]]:
        """The knobs that are passes, and their text forms, in the order of their use."""
        texts = {knob: point[knob] for knob in self._knobs if knob in point}
        kept = [node for family, nodes in self._families.items() if family in point for node in nodes]
        if kept and GATHERS in texts:
            texts[GATHERS] = varied(texts[GATHERS], skip=kept)
        return list(texts.items())

    def exact_moves(self, point: Point) -> list[Move]:
        """Every change of one knob. Those most likely to matter come first, in case time runs short."""
        knobs = [knob for knob in self.values if knob not in _LAST]
        usual = [(knob, value) for knob in knobs for value in self.values[knob][:2]]
        rest = [(knob, value) for knob in knobs for value in self.values[knob][2:]]
        families = [(family, "" if family in point else "kept") for family in self._families]
        moves = (*self.removals(point), *usual, *families, *rest)
        return [(knob, value) for knob, value in moves if point.get(knob, "") != value]

    def removals(self, point: Point) -> list[Move]:
        return [(knob, "") for knob, _ in self.steps(point)]

    def more_usual(self, point: Point) -> list[Point]:
        """The point with its exact passes' options back where the search began: all, and then each."""
        moves = [
            (knob, value)
            for knob, value in self.start.items()
            if knob in self._free and point.get(knob, value) != value
        ]
        return [moved(point, *moves), *(moved(point, move) for move in moves)] if moves else []

    def lossy_points(self, base: Point) -> list[Point]:
        weights = list(self.values.get(QUANTIZE, ()))
        if QUANTIZE in self._free:
            weights.append(varied(weights[0], block_size=128))
        return [
            moved(base, (FP16, half), (QUANTIZE, bits))
            for bits in ("", *weights)
            for half in ("", *self.values.get(FP16, ()))
            if bits or half
        ]

    def quantize_moves(self, point: Point) -> list[Move]:
        """For a point that quantises: other blocks, fewer bits and other zero points."""
        if QUANTIZE not in point or QUANTIZE not in self._free:
            return []
        changes = [
            *(("block_size", size) for size in (64, 128, 256, 32, 16)),
            ("symmetric", True),
            ("bits", 2),
        ]
        moves = [(QUANTIZE, varied(point[QUANTIZE], **{option: value})) for option, value in changes]
        if "zero-point" in self._free:
            dtype = "float16" if FP16 in point else "float32"
            moves.append((NEW_ZERO_POINTS, str(parse_pass(f"zero-point:dtype={dtype}"))))
        return moves

    def is_free(self, knob: str) -> bool:
        return knob in self._free

    def difference(self, point: Point, used: Collection[str], other: Point, theirs: Collection[str]) -> str:
        """In a few words, how `point` differs from `other`. Of each, only some passes rewrote anything."""
        changed = [knob for knob in self._knobs if point.get(knob) != other.get(knob)]
        added = [_brief(knob, point[knob]) for knob in changed if knob in used]
        missing = [knob for knob in changed if knob in theirs and knob not in used]
        if GATHERS in used:
            kept = [family for family in self._families if family in other and GATHERS in theirs]
            added += [family for family in kept if family not in point]
            missing += [family for family in self._families if family in point and family not in kept]
        parts = (" + ".join(added), f"without {' or '.join(missing)}" * bool(missing))
        return "; ".join(filter(None, parts))

    @property
    def _knobs(self) -> list[str]:
        return [*_ORDER, *(knob for knob in self.values if knob not in (*_ORDER, *_LAST)), *_LAST]


def moved(point: Point, *moves: Move) -> Point:
    return {knob: value for knob, value in {**point, **dict(moves)}.items() if value}


def varied(text: str, **options: object) -> str:
    return str(replace(parse_pass(text), **options))  # type: ignore[arg-type]


def split_count(point: Point) -> int | None:
    count = parse_pass(point[SPLITS]).settings()["splits"] if SPLITS in point else None
    return count if isinstance(count, int) else None


def brief(text: str) -> str:
    """A pass with only the options that matter to a reader, and a count in place of its skip list."""
    applied = parse_pass(text)
    options = applied.options()
    shown = [
        f"{name}={as_text(value)}"
        for name, value in applied.settings().items()
        if name in ("splits", "dtype", "bits") or name not in options or value != options[name].default
    ]
    left = f" (skips {len(applied.skip)})" if applied.skip else ""
    return f"{applied.name}{':' * bool(shown)}{','.join(shown)}{left}"


def _brief(knob: str, text: str) -> str:
    return brief(text) + " afterwards" * (knob == NEW_ZERO_POINTS)


def _is_lossy(applied: Pass) -> bool:
    return applied.name == FP16 or applied.expected_loss() is not None


def _values_by_name(texts: str | Pass | Iterable[str | Pass]) -> dict[str, list[str]]:
    values: dict[str, dict[str, None]] = defaultdict(dict)
    for text in [texts] if isinstance(texts, str | Pass) else texts:
        for applied in (one for combination in expand_sweep(text) for one in combination):
            values[applied.name][str(applied)] = None
    return {name: list(listed) for name, listed in values.items()}
