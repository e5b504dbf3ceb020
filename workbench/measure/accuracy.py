"""Judging outputs against the reference's."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from workbench.graph.arrays import Array
from workbench.measure import answers, small_parts
from workbench.measure.answers import Answers
from workbench.measure.caveats import Caveat, CaveatKind
from workbench.measure.small_parts import SmallPart
from workbench.measure.tolerance import FLOAT32

OUTLIER_FACTOR = 10  # one element may be off by this many tolerances, relative to the largest
OWN_ERROR_LIMIT = 0.05  # an original that is further off than this excuses nothing
_CHUNK = 1 << 13  # stays in the cache, and too short for BLAS to wake its threads
FILL = -9e3  # masks are filled with -1e4 or less
_ORDINARY = 1e3
FLOAT16_MAX = float(np.finfo(np.float16).max)


@dataclass(frozen=True)
class Difference:
    """How far a tensor is from its reference. With a `problem`, the figures are infinite."""

    max_abs: float = 0.0
    rel_l2: float = 0.0
    rel_max: float = 0.0  # max_abs over the reference's largest magnitude
    is_discrete: bool = False
    problem: str | None = None
    small_parts: tuple[SmallPart, ...] = ()  # only of a model's outputs
    answers: Answers | None = None  # only of an output that holds scores

    @property
    def severity(self) -> float:
        """The smallest tolerance that it meets."""
        if self.is_discrete and self.max_abs:  # wrong labels or indices are no rounding of fp32
            return max(self.rel_l2, 2 * FLOAT32)
        return max(self.rel_l2, self.rel_max / OUTLIER_FACTOR)

    @property
    def in_words(self) -> str:
        """What follows the tensor's name in a sentence."""
        if self.is_discrete:
            return f"differs in {100 * self.rel_l2:.3g}% of its elements"
        return self.problem or f"is off by {self.rel_l2:.1e}"


@dataclass(frozen=True)
class OutputError:
    """One output's error against the reference, on the input set where it is worst.

    A figure is None where it is not finite or the model did not run. For integers and strings, `rel_l2`
    is the share of elements that differ.
    """

    name: str
    max_abs: float | None
    rel_l2: float | None
    before_max_abs: float | None  # the original's own error on the same provider
    before_rel_l2: float | None
    stock_rel_l2: float | None  # without the fused kernel
    allowed: float
    passed: bool
    problem: str | None = None
    unoptimized_rel_l2: float | None = None  # run as the reference is, where the verdict rests on that
    basis: str = ""  # why `allowed` is what it is


@dataclass(frozen=True)
class Accuracy:
    verdict: Literal["pass", "fail", "error"]
    reason: str
    outputs: tuple[OutputError, ...] = ()
    first_divergence: str | None = None
    tolerance: float | None = None
    tolerance_basis: str = ""
    input_sets: tuple[dict[str, int], ...] = ()
    caveat: str | None = None  # the kinds of `caveats`, as the few words that go with the verdict
    caveats: tuple[Caveat, ...] = ()  # what a pass did not show; `reason` ends with their sentences
    answers: Answers | None = None  # where outputs score classes or tokens

    def with_caveats(self, *added: Caveat) -> "Accuracy":
        """One of each kind is kept."""
        new = {one.kind: one for one in reversed(added) if not self.has_caveat(one.kind)}
        caveats = (*self.caveats, *(one for one in added if new.get(one.kind) is one))
        reason = " ".join([self.reason, *(one.sentence for one in caveats[len(self.caveats) :])])
        return replace(
            self, reason=reason, caveats=caveats, caveat=", ".join(c.kind for c in caveats) or None
        )

    def has_caveat(self, kind: str) -> bool:
        return any(one.kind == kind for one in self.caveats)

    def judged_by(self, verdict: Literal["pass", "fail", "error"], reason: str) -> "Accuracy":
        """With another verdict, such as a task's. It replaces all that was said of the error's size."""
        of_size = (CaveatKind.ANSWERS_CHANGED, CaveatKind.LARGE_ERROR, CaveatKind.COARSE)
        kept = [one for one in self.caveats if verdict == "pass" and one.kind not in of_size]
        return replace(self, verdict=verdict, reason=reason, caveat=None, caveats=()).with_caveats(*kept)

    @property
    def qualified_verdict(self) -> str:
        return f"{self.verdict} ({self.caveat})" if self.caveat else self.verdict

    @property
    def ranked_outputs(self) -> list[OutputError]:
        """The first output, which is usually the one that matters, and then the others from the worst."""
        return [*self.outputs[:1], *sorted(self.outputs[1:], key=_badness, reverse=True)]

    @property
    def worst_rel_l2(self) -> float | None:
        errors = [output.rel_l2 for output in self.outputs]
        return None if None in errors or not errors else max(error or 0.0 for error in errors)


def broken(problem: str) -> Difference:
    return Difference(math.inf, math.inf, math.inf, problem=problem)


def difference(got: Any, want: Any) -> Difference:
    if isinstance(want, list) and isinstance(got, list) and len(got) == len(want):
        return worst(map(difference, got, want))
    if isinstance(want, dict) and isinstance(got, dict) and got.keys() == want.keys():  # from ZipMap
        return difference(*(np.array([side[key] for key in want]) for side in (got, want)))
    if want is None and got is None:
        return Difference()
    if any(isinstance(side, list | dict | None) for side in (got, want)):
        return broken("is missing" if got is None else "has other elements than the reference")
    got, want = np.asarray(got), np.asarray(want)
    if got.shape != want.shape:
        return broken(f"has shape {list(got.shape)}, not {list(want.shape)}")
    if _holds(got) != _holds(want):
        return broken(f"holds {_holds(got)}, not {_holds(want)}")
    if _holds(want) != "floats":
        wrong = got != want
        gap = np.abs(got[wrong].astype(float) - want[wrong]).max(initial=0) if want.dtype.kind in "iu" else 0
        return Difference(
            float(max(gap, wrong.any())), float(wrong.sum() / max(1, want.size)), is_discrete=True
        )
    return _float_difference(got.ravel(), want.ravel())


def output_difference(got: Any, want: Any, has_scores: bool = False, by_parts: bool = True) -> Difference:
    """With what only matters in a model's output: its small parts, and its answers."""
    whole = difference(got, want)
    if whole.problem or whole.is_discrete or not isinstance(want, np.ndarray):
        return whole
    return replace(
        whole,
        small_parts=small_parts.small_parts(got, want, FILL) if by_parts and whole.max_abs else (),
        answers=answers.count(got, want) if has_scores else None,
    )


def _holds(array: Array) -> str:
    kinds = {"b": "booleans", "i": "integers", "u": "integers", "O": "text", "U": "text", "S": "text"}
    return kinds.get(array.dtype.kind, "floats")


@dataclass
class _Sums:
    error_squares: float = 0.0
    squares: float = 0.0
    max_abs: float = 0.0
    peak: float = 0.0

    def add(self, got: Array, want: Array) -> None:
        error = got - want
        self.error_squares += float(error @ error)
        self.squares += float(want @ want)
        self.max_abs = max(self.max_abs, float(np.abs(error).max(initial=0)))
        self.peak = max(self.peak, float(np.abs(want).max(initial=0)))

    def difference(self) -> Difference:
        rel_l2 = math.sqrt(self.error_squares / (self.squares or 1))
        if math.isnan(rel_l2):
            return broken("is too large to compare") if self.max_abs else Difference()
        return Difference(self.max_abs, rel_l2, self.max_abs / (self.peak or 1))


@np.errstate(over="ignore")
def _float_difference(got: Array, want: Array) -> Difference:
    """A mask's fill would swamp the norm and hide any error in the rest, so the two are judged apart."""
    fills, rest = _Sums(), _Sums()
    for start in range(0, want.size, _CHUNK):  # a whole KV cache in float64 would not fit
        a, b = (side[start : start + _CHUNK].astype(np.float64) for side in (got, want))
        if not (usable := np.isfinite(b)).all():
            if not np.array_equal(a[~usable], b[~usable], equal_nan=True):
                return broken("differs where the reference has NaN or Inf")
            a, b = a[usable], b[usable]
        low = b <= FILL
        if low.any():  # fp16 holds a lower fill as its own lowest number, or as -inf
            a = np.where((b < -FLOAT16_MAX) & ((a == -FLOAT16_MAX) | (a == -np.inf)), b, a)
        if not np.isfinite(a).all():
            return broken("has NaN or Inf where the reference is finite")
        if low.any():
            fills.add(a[low], b[low])
            a, b = a[~low], b[~low]
        rest.add(a, b)
    if 0 < rest.peak < _ORDINARY:
        return worst([rest.difference(), fills.difference()])
    return _Sums(
        rest.error_squares + fills.error_squares,
        rest.squares + fills.squares,
        max(rest.max_abs, fills.max_abs),
        max(rest.peak, fills.peak),
    ).difference()


def worst(differences: Iterable[Difference]) -> Difference:
    return max(differences, key=lambda one: one.severity, default=Difference())


def judge(
    name: str,
    after: Difference,
    stock: Difference,
    before: Difference | None,
    tolerance: float,
    basis: str = "",
) -> OutputError:
    """A rewrite passes within the tolerance, or within twice the error that the original has anyway."""
    excuse = 2 * before.severity if before and before.severity <= OWN_ERROR_LIMIT else 0.0
    allowed = max(tolerance, excuse) if tolerance else 0.0
    stock_problem = stock.problem and f"{stock.problem}, without the fused kernel"
    miscount = after.is_discrete and after.severity > allowed
    return OutputError(
        name=name,
        max_abs=finite(after.max_abs),
        rel_l2=finite(after.rel_l2),
        before_max_abs=finite(before.max_abs) if before else None,
        before_rel_l2=finite(before.rel_l2) if before else None,
        stock_rel_l2=finite(stock.rel_l2),
        allowed=allowed,
        passed=max(after.severity, stock.severity) <= allowed,
        problem=after.in_words if miscount else after.problem or stock_problem,
        basis="twice the original's own error on this provider" if allowed > tolerance else basis,
    )


def conclude(outputs: Iterable[OutputError], draft: Accuracy) -> Accuracy:
    """The verdict over the judgements of each output on each input set."""
    by_name: dict[str, OutputError] = {}
    for output in outputs:
        by_name[output.name] = max(output, by_name.get(output.name, output), key=_badness)
    judged = replace(draft, outputs=tuple(by_name.values()))
    culprit = max(judged.outputs, key=_badness)
    if not culprit.passed:
        return replace(judged, verdict="fail", reason=f"{culprit.name} {_fault(culprit, judged)}.")
    if not any(output.max_abs for output in judged.outputs):
        return replace(judged, verdict="pass", reason="All outputs are identical to the reference.")
    within = _allowance(max(judged.outputs, key=lambda output: output.allowed), judged)
    reason = f"All outputs are within {within}; the largest error is {culprit.rel_l2:.1e}."
    if len({output.basis for output in judged.outputs}) > 1:
        reason = (
            f"All outputs are within their limits. The largest error is {culprit.rel_l2:.1e}, "
            f"in {culprit.name}, whose limit is {_allowance(culprit, judged)}."
        )
    return replace(judged, verdict="pass", reason=reason)


def _allowance(output: OutputError, accuracy: Accuracy) -> str:
    return f"{output.allowed:.2g} ({output.basis or accuracy.tolerance_basis})"


def _fault(output: OutputError, accuracy: Accuracy) -> str:
    error = max(output.rel_l2 or 0.0, output.stock_rel_l2 or 0.0)
    if output.problem:
        return output.problem
    if error > output.allowed:
        return f"is off by {error:.1e}, where the limit is {_allowance(output, accuracy)}"
    return f"has single elements that are off by up to {output.max_abs:.3g}"


def _badness(output: OutputError) -> tuple[bool, float]:
    return not output.passed, math.inf if output.rel_l2 is None else output.rel_l2


def finite(number: float) -> float | None:
    return number if math.isfinite(number) else None
