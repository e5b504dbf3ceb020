"""What there is to choose in one model. A point gives each knob that is on its value."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from workbench.errors import WorkbenchError
from workbench.graph import walk
from workbench.jobs.tune.goal import Goal
from workbench.model import Model
from workbench.passes import PASSES, Fuse, Quantize
from workbench.passes.base import Pass
from workbench.passes.options import as_text
from workbench.recipes import expand_sweep, parse_pass, pass_class

Passes = tuple[str, ...]
Point = Mapping[str, str]
Move = tuple[str, str]  # a knob and its new value, which is empty for off

SPLITS, GATHERS, ZERO_POINTS = "flash-decoding", "gather-rewrite", "zero-point"
FP16, QUANTIZE, INT8, PROVIDER_OPTIONS = "fp16", "quantize", "int8", "provider-options"
NEW_ZERO_POINTS = "zero-point of the new layers"
MOST_SPLITS = 128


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
            if not lossy and parse_pass(text).may_lose_accuracy():
                raise WorkbenchError(
                    f"{brief(text)} is lossy, so it needs an accuracy budget. Give data or a tolerance."
                )
        own = {
            cls.name: values
            for cls in sorted(PASSES, key=lambda cls: cls.recipe_order)
            if cls.name not in banned
            if (values := [str(one) for one in cls.tune_candidates() if lossy or not one.may_lose_accuracy()])
        }
        self.values = own | asked  # the search starts from the first of each
        self._free = own.keys() - asked.keys()  # knobs whose values the search may refine
        self._lossy = [
            knob
            for knob, values in self.values.items()
            if knob != ZERO_POINTS and parse_pass(values[0]).may_lose_accuracy()
        ]
        self._families: dict[str, list[str]] = {}
        self._is_cpu = False

    def narrow_to(self, provider: str | None, model: Model, goal: Goal) -> None:
        """Drop the values that cannot matter for this model on this provider."""
        self._is_cpu = provider == "cpu"
        convolves = any(node.op_type == "Conv" for root in walk.roots(model.ir) for node in walk.nodes(root))

        def matters(applied: Pass) -> bool:
            if applied.name in (PROVIDER_OPTIONS, "compile"):
                return provider == "cuda"
            if applied.name == FP16:  # the CPU computes most of it in float32
                return not self._is_cpu or goal.max_bytes is not None
            if applied.name == INT8:  # other providers leave its operators to the CPU
                is_static = applied.settings()["mode"] == "static"
                return self._is_cpu and (not is_static or (convolves and goal.samples is not None))
            return True

        for knob in self._free:
            self.values[knob] = [text for text in self.values[knob] if matters(parse_pass(text))]
        if self._is_cpu and not model.interface.is_decoder:
            if SPLITS in self._free:  # splits only share out the few rows of a decode step
                del self.values[SPLITS][1:]
            if Fuse.name in self._free:  # on many rows, SkipLayerNormalization is slower than its parts
                self.values[Fuse.name].insert(0, str(Fuse(target="onnx")))
        self.values = {knob: values for knob, values in self.values.items() if values}

    def find_families(self, model: Model) -> None:
        """Gathers that become the same operators tend to win or lose together. One knob keeps them."""
        if GATHERS not in self._free:
            return
        families = defaultdict(list)
        for item in model.apply(GATHERS).steps[-1].rewritten:
            families[f"gathers to {item.kind}"].append(item.node)
        self._families = dict(families) if len(families) > 1 else {}

    @property
    def start(self) -> Point:
        """Every exact pass, with its usual options."""
        return {knob: values[0] for knob, values in self.values.items() if knob not in self._lossy}

    def steps(self, point: Point) -> list[tuple[str, str]]:
        """The knobs that are passes, and their text forms, in the order of their use."""
        texts = {knob: point[knob] for knob in self._ordered(point) if knob in point}
        kept = [node for family, nodes in self._families.items() if family in point for node in nodes]
        if kept and GATHERS in texts:
            texts[GATHERS] = varied(texts[GATHERS], skip=kept)
        return list(texts.items())

    def exact_moves(self, point: Point) -> list[Move]:
        """Every change of one knob. Those most likely to matter come first, in case time runs short."""
        knobs = [knob for knob in self.values if knob not in self._lossy]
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
        """Each lossy value alone, and those of `quantize` with `fp16` too."""
        moves = [(knob, text) for knob in self._lossy if knob != FP16 for text in self.values.get(knob, ())]
        if QUANTIZE in self._free:
            moves.append((QUANTIZE, varied(self.values[QUANTIZE][0], block_size=128)))
        return [
            moved(base, (FP16, half), (knob, text))
            for knob, text in [(QUANTIZE, ""), *moves]
            for half in ("", *self.values.get(FP16, ()))
            if (text or half) and not (half and knob == INT8)
        ]

    def fine_points(self, base: Point) -> list[Point]:
        """Those that lose little: eight bits or more, or what the user asked for."""
        points = [moved(base, (knob, text)) for knob in self._lossy for text in self.values.get(knob, ())]
        if QUANTIZE not in self._free:
            return points
        eight = [moved(base, (QUANTIZE, str(Quantize(bits=8, block_size=size)))) for size in (32, 64)]
        return [*(point for point in points if QUANTIZE not in point), *eight]

    def exact_part(self, point: Point) -> Point:
        return {knob: value for knob, value in point.items() if knob not in (*self._lossy, NEW_ZERO_POINTS)}

    def quantize_moves(self, point: Point) -> list[Move]:
        """For a point that quantises: other blocks, bits and zero points, unless it calibrates."""
        if QUANTIZE not in point or QUANTIZE not in self._free or _is_calibrated(point[QUANTIZE]):
            return []
        changes = [
            *(("block_size", size) for size in (64, 128, 256, 32, 16)),
            ("symmetric", True),
            ("bits", 2),
        ]
        moves = [(QUANTIZE, varied(point[QUANTIZE], **{option: value})) for option, value in changes]
        if ZERO_POINTS in self._free and not self._is_cpu:  # whose integer kernel takes only packed ones
            dtype = "float16" if FP16 in point else "float32"
            moves.append((NEW_ZERO_POINTS, str(parse_pass(f"zero-point:dtype={dtype}"))))
        return moves

    def is_free(self, knob: str) -> bool:
        return knob in self._free

    def refines_splits(self) -> bool:
        return SPLITS in self._free and len(self.values[SPLITS]) > 1

    def difference(self, point: Point, used: Collection[str], other: Point, theirs: Collection[str]) -> str:
        """In a few words, how `point` differs from `other`. Of each, only some passes rewrote anything."""
        changed = [knob for knob in self._ordered({**other, **point}) if point.get(knob) != other.get(knob)]
        added = [_brief(knob, point[knob]) for knob in changed if knob in used]
        missing = [knob for knob in changed if knob in theirs and knob not in used]
        if GATHERS in used:
            kept = [family for family in self._families if family in other and GATHERS in theirs]
            added += [family for family in kept if family not in point]
            missing += [family for family in self._families if family in point and family not in kept]
        parts = (" + ".join(added), f"without {' or '.join(missing)}" * bool(missing))
        return "; ".join(filter(None, parts))

    def _ordered(self, point: Point) -> list[str]:
        def order(knob: str) -> float:
            if knob == QUANTIZE and _is_calibrated(point.get(knob, QUANTIZE)):
                return Fuse.recipe_order - 0.5  # stacked layers could not differ in bits
            return pass_class(knob).recipe_order

        return [*sorted(self.values, key=order), NEW_ZERO_POINTS]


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
        if name in ("splits", "dtype", "bits", "mode")
        or name not in options
        or value != options[name].default
        if name != "calibration"
    ]
    left = f" (skips {len(applied.skip)})" if applied.skip else ""
    return f"{applied.name}{':' * bool(shown)}{','.join(shown)}{left}"


def _brief(knob: str, text: str) -> str:
    return brief(text) + " afterwards" * (knob == NEW_ZERO_POINTS)


def _is_calibrated(text: str) -> bool:
    return isinstance(applied := parse_pass(text), Quantize) and bool(applied.measures)


def _values_by_name(texts: str | Pass | Iterable[str | Pass]) -> dict[str, list[str]]:
    values: dict[str, dict[str, None]] = defaultdict(dict)
    for text in [texts] if isinstance(texts, str | Pass) else texts:
        for applied in (one for combination in expand_sweep(text) for one in combination):
            values[applied.name][str(applied)] = None
    return {name: list(listed) for name, listed in values.items()}
