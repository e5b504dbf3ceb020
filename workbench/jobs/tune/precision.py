"""The lossy part of the search: the method, the bits, and the layers to keep in floating point."""

import contextlib
import itertools
import math
from collections.abc import Iterator, Sequence

from workbench.graph import walk
from workbench.jobs.tune import sensitivity
from workbench.jobs.tune.budget import OutOfTime
from workbench.jobs.tune.entry import Entry, largest_error
from workbench.jobs.tune.runner import SearchRunner
from workbench.jobs.tune.selection import EFFORTS, Selection
from workbench.jobs.tune.space import FP16, INT8, QUANTIZE, Point, moved, varied
from workbench.measure.stats import SESSION_NOISE
from workbench.passes import Quantize
from workbench.recipes import parse_pass

HEADROOMS = (0, 10, 25, 45)  # at about 60, every layer has 8 bits
MOST_SKIP_LISTS = 3


class Precision:
    def __init__(self, runner: SearchRunner, selection: Selection) -> None:
        self._runner, self._selection, self._space, self._goal = runner, selection, runner.space, runner.goal
        self._probed: dict[str, list[sensitivity.Sensitivity]] = {}  # by the pass

    @property
    def sensitivities(self) -> list[sensitivity.Sensitivity]:
        best = (found for knob, found in self._probed.items() if knob in self._selection.ranking.best.point)
        return next(best, next(iter(self._probed.values()), []))

    def fit_size(self, base: Point) -> None:
        """Put the most accurate recipe that is small enough in the lead, however fast it is."""
        runner, ranking, fitting = self._runner, self._selection.ranking, list[Entry]()
        with contextlib.suppress(OutOfTime):
            for points in (self._fine_points(base), self._coarse_points(base)):
                entries = (entry for entry in map(runner.entry, points) if entry and not entry.is_too_large)
                fitting += filter(runner.admits, entries)
                if fitting:
                    break
        for entry in sorted(fitting, key=lambda entry: math.inf if entry.error is None else entry.error):
            runner.time(entry, EFFORTS[0])
            if not entry.failure:
                ranking.leaders.append(entry)
                return

    def _fine_points(self, base: Point) -> list[Point]:
        """None where a byte for each weight would be too much, and fewer bits may be tried."""
        least = sum(min(tensor.size, tensor.nbytes) for tensor in walk.tensors(self._runner.model.ir))
        is_hopeless = least > (self._goal.max_bytes or 0) and self._space.is_free(QUANTIZE)
        return [] if is_hopeless else self._space.fine_points(base)

    def _coarse_points(self, base: Point) -> Iterator[Point]:
        """Four bits in the shortest blocks that fit. The room that is left gives some layers eight.

        The scales of blocks under 64 would do about as much good as their bytes do as headroom.
        """
        if not self._space.is_free(QUANTIZE):
            return
        limit, method = self._goal.max_bytes or 0, "gptq" if self._goal.can_calibrate else "search"
        for size, symmetric in ((64, False), (128, False), (128, True), (256, True)):
            text = varied(QUANTIZE, block_size=size, symmetric=symmetric)
            plain = self._runner.entry(moved(base, (QUANTIZE, text)))
            if plain and not plain.is_too_large:
                room = min(100 * (limit - plain.file_size) // max(plain.size, 1), 100)
                for headroom in range(room, -1, -1):  # the layers' order changes the graph's size a little
                    point = moved(base, (QUANTIZE, varied(text, method=method, headroom=headroom)))
                    if (entry := self._runner.entry(point)) and not entry.is_too_large:
                        yield point
                        return

    def speed_up(self, exact: Point) -> None:
        runner, selection = self._runner, self._selection
        leader = selection.ranking.best
        tried = selection.time_against(leader, map(runner.entry, self._space.lossy_points(exact)), EFFORTS[0])
        tried.sort(key=selection.time)
        with contextlib.suppress(OutOfTime):  # the fastest are the likeliest to be too coarse
            for entry in selection.hopeful(leader, tried):
                if runner.admits(entry) and self._goal.judge:
                    break  # a task takes long, and the others are checked if they win
        selection.halve(tried)
        halved = next((e for e in tried if FP16 in e.point and QUANTIZE not in e.point), None)
        for entry in tried:
            knob = next((knob for knob in (QUANTIZE, INT8) if knob in entry.point), None)
            if knob and self._space.is_free(knob) and selection.time(entry) < 1 - SESSION_NOISE:
                has_a_chance = not (halved and FP16 in entry.point) or runner.admits(halved)
                if has_a_chance and not runner.admits(entry):
                    selection.choose_among(itertools.islice(self._mended(entry, knob), 1))

    def _mended(self, entry: Entry, knob: str) -> Iterator[Entry]:
        """Versions of a recipe that is fast but too coarse, which pass the check."""
        text = entry.point[knob]
        for texts in (self._calibrated(text), self._spared(entry, knob)):
            for other in texts:
                found = self._runner.entry(moved(entry.point, (knob, other)))
                if found and self._runner.admits(found):
                    yield found

    def _calibrated(self, text: str) -> Iterator[str]:
        """Only in the usual blocks, since each size of block takes a calibration of its own."""
        if self._goal.can_calibrate and parse_pass(text) == Quantize():
            yield from (varied(text, method="gptq", headroom=headroom) for headroom in HEADROOMS)

    def _spared(self, entry: Entry, knob: str) -> Iterator[str]:
        """With ever more layers left in floating point, from as few as should do."""
        whole = entry.accuracy and largest_error(entry.accuracy)
        allowed = [self._goal.tolerance] if self._goal.tolerance else []
        if whole and entry.error and self._goal.max_drop is not None:
            allowed.append(
                whole * math.sqrt(self._goal.max_drop / entry.error)
            )  # a drop goes with the square
        if not (whole and allowed):
            return
        if knob not in self._probed:  # more bits or another block would scale them all alike
            self._probed[knob] = self._probe(entry, knob)
        lists = sensitivity.skip_lists(self._probed[knob], whole, min(allowed))
        yield from (varied(entry.point[knob], skip=skip) for skip in itertools.islice(lists, MOST_SKIP_LISTS))

    def _probe(self, entry: Entry, knob: str) -> list[sensitivity.Sensitivity]:
        runner, budget, at = self._runner, self._runner.budget, entry.used.index(knob)
        runner.activity = "Finding the sensitive layers"
        before, text = entry.passes[:at], entry.passes[at]
        layers = sensitivity.quantised_layers(runner.rewritten((*before, text)))
        each = budget.costs["check"] + budget.costs["rewrite"]
        probes = int(min(sensitivity.MOST_PROBES, budget.left / 2 / max(each, 1e-3)))
        if len(layers) < 2:
            return []
        if probes < 2:
            raise budget.refusal()

        def error_of(group: Sequence[str]) -> float:
            return runner.error_of((*before, varied(text, skip=[n for n in layers if n not in group])))

        return sensitivity.probe(layers, error_of, probes)
