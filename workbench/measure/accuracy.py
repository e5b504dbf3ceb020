"""Judging outputs against the reference's."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from workbench.measure.tolerance import FLOAT32

OUTLIER_FACTOR = 10  # one element may be off by this many tolerances, relative to the largest
OWN_ERROR_LIMIT = 0.05  # an original that is further off than this excuses nothing
_CHUNK = 1 << 13  # stays in the cache, and too short for BLAS to wake its threads
_FILL = 1e30


@dataclass(frozen=True)
class Difference:
    """How far a tensor is from its reference. With a `problem`, the figures are infinite."""

    max_abs: float = 0.0
    rel_l2: float = 0.0
    rel_max: float = 0.0  # max_abs over the reference's largest magnitude
    is_discrete: bool = False
    problem: str | None = None

    @property
    def severity(self) -> float:
        """The smallest tolerance that it meets."""
        if self.is_discrete and self.max_abs:  # wrong labels or indices are no rounding of fp32
            return max(self.rel_l2, 2 * FLOAT32)
        return max(self.rel_l2, self.rel_max / OUTLIER_FACTOR)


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


@dataclass(frozen=True)
class Accuracy:
    verdict: Literal["pass", "fail", "error"]
    reason: str
    outputs: tuple[OutputError, ...] = ()
    first_divergence: str | None = None
    tolerance: float | None = None
    tolerance_basis: str = ""
    input_sets: tuple[dict[str, int], ...] = ()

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
    if isinstance(want, dict) and isinstance(got, dict) and got.keys() == want.keys():
        return difference(np.array([got[key] for key in want]), np.array(list(want.values())))
    if isinstance(want, list) and isinstance(got, list) and len(got) == len(want):
        return worst(map(difference, got, want))
    if want is None and got is None:
        return Difference()
    if any(isinstance(side, dict | list | None) for side in (got, want)):
        return broken("is missing" if got is None else "has other elements than the reference")
    got, want = np.asarray(got), np.asarray(want)
    if got.shape != want.shape:
        return broken(f"has shape {list(got.shape)}, not {list(want.shape)}")
    if want.dtype.kind in "biuOUS":
        wrong = got != want
        gap = np.abs(got[wrong].astype(float) - want[wrong]).max(initial=0) if want.dtype.kind in "iu" else 0
        return Difference(
            float(max(gap, wrong.any())), float(wrong.sum() / max(1, want.size)), is_discrete=True
        )
    return _float_difference(got.ravel(), want.ravel())


def _float_difference(got: np.ndarray[Any, Any], want: np.ndarray[Any, Any]) -> Difference:
    error_squares = squares = max_abs = peak = 0.0
    for start in range(0, want.size, _CHUNK):  # a whole KV cache in float64 would not fit
        a, b = (side[start : start + _CHUNK].astype(np.float64) for side in (got, want))
        if not np.abs(b).max() < _FILL:  # which is also so for NaN
            finite = np.isfinite(b)
            if not np.array_equal(a[~finite], b[~finite], equal_nan=True):
                return broken("differs where the reference has NaN or Inf")
            # Mask fills such as -3.4e38 would swamp the norm, and hide any error in the rest.
            fills = (np.abs(b) >= _FILL) & (np.abs(a) >= 6e4) & (np.sign(a) == np.sign(b))
            a, b = a[finite & ~fills], b[finite & ~fills]
        error = a - b
        if not np.isfinite(error).all():
            return broken("has NaN or Inf where the reference is finite")
        error_squares, squares = error_squares + float(error @ error), squares + float(b @ b)
        max_abs, peak = max(max_abs, np.abs(error).max(initial=0)), max(peak, np.abs(b).max(initial=0))
    return Difference(float(max_abs), math.sqrt(error_squares / (squares or 1)), float(max_abs / (peak or 1)))


def worst(differences: Iterable[Difference]) -> Difference:
    return max(differences, key=lambda one: one.severity, default=Difference())


def is_all_nan(value: Any) -> bool:
    floats = isinstance(value, np.ndarray) and value.dtype.kind in "fV" and value.size > 0
    return floats and bool(np.isnan(value.ravel()[0]) and np.isnan(value).all())


def judge(
    name: str, after: Difference, stock: Difference, before: Difference | None, tolerance: float
) -> OutputError:
    """A rewrite passes within the tolerance, or within twice the error that the original has anyway."""
    excuse = 2 * before.severity if before and before.severity <= OWN_ERROR_LIMIT else 0.0
    allowed = max(tolerance, excuse) if tolerance else 0.0
    stock_problem = stock.problem and f"{stock.problem}, without the fused kernel"
    return OutputError(
        name=name,
        max_abs=_finite(after.max_abs),
        rel_l2=_finite(after.rel_l2),
        before_max_abs=_finite(before.max_abs) if before else None,
        before_rel_l2=_finite(before.rel_l2) if before else None,
        stock_rel_l2=_finite(stock.rel_l2),
        allowed=allowed,
        passed=max(after.severity, stock.severity) <= allowed,
        problem=after.problem or stock_problem,
    )


def conclude(outputs: Iterable[OutputError], draft: Accuracy) -> Accuracy:
    """The verdict over the judgements of each output on each input set."""
    by_name: dict[str, OutputError] = {}
    for output in outputs:
        by_name[output.name] = max(output, by_name.get(output.name, output), key=_badness)
    judged = replace(draft, outputs=tuple(by_name.values()))
    culprit = max(judged.outputs, key=_badness)
    if culprit.passed:
        within = f"within {max(o.allowed for o in judged.outputs):.2g} ({judged.tolerance_basis})"
        identical = not any(output.max_abs for output in judged.outputs)
        outcome = (
            "identical to the reference"
            if identical
            else f"{within}; the largest error is {culprit.rel_l2:.1e}"
        )
        return replace(judged, verdict="pass", reason=f"All outputs are {outcome}.")
    error = max(culprit.rel_l2 or 0.0, culprit.stock_rel_l2 or 0.0)
    if culprit.problem:
        what = culprit.problem
    elif error > culprit.allowed:
        what = f"is off by {error:.1e}, where {culprit.allowed:.2g} is allowed ({draft.tolerance_basis})"
    else:
        what = f"has single elements that are off by up to {culprit.max_abs:.3g}"
    return replace(judged, verdict="fail", reason=f"{culprit.name} {what}.")


def _badness(output: OutputError) -> tuple[bool, float]:
    return not output.passed, math.inf if output.rel_l2 is None else output.rel_l2


def _finite(number: float) -> float | None:
    return number if math.isfinite(number) else None
