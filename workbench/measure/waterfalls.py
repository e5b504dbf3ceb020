"""What each pass of a recipe adds to the speed and to the error."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from workbench.display import PlottedResult
from workbench.measure.accuracy import Accuracy
from workbench.measure.results import FORMAT_VERSION, Comparison, plain
from workbench.measure.stats import paired
from workbench.runtime.environment import Environment


@dataclass(frozen=True)
class Stage:
    """The model after one more pass."""

    text: str
    rewritten: int
    latency_ms: float | None
    change_ms: float | None  # against the stage before
    speed: Literal["faster", "slower", "same"] | None  # likewise
    accuracy: Accuracy | None  # against the original; None while the passes have rewritten nothing

    @property
    def rel_l2(self) -> float | None:
        """The largest error of any output, from all the passes so far."""
        return self.accuracy.worst_rel_l2 if self.accuracy else 0.0


@dataclass(frozen=True, repr=False)
class Waterfall(PlottedResult):
    """The result of `waterfall`: the latency and the error after each pass."""

    model: str
    dims: dict[str, int]
    environment: Environment
    method: str | None
    original_ms: float | None
    stages: tuple[Stage, ...]
    notes: tuple[str, ...] = ()

    @property
    def first_failure(self) -> Stage | None:
        """The first pass after which the model is not shown to be right."""
        return next((s for s in self.stages if s.accuracy and s.accuracy.verdict != "pass"), None)

    def to_dict(self) -> dict[str, Any]:
        fields, failure = plain(dataclasses.asdict(self)), self.first_failure
        for stored, stage in zip(fields["stages"], self.stages, strict=True):
            stored["rel_l2"] = stage.rel_l2
        head = {"version": FORMAT_VERSION, "provider": self.environment.provider}
        return {**head, **fields, "first_failure": failure.text if failure else None}


def from_comparisons(steps: Sequence[tuple[str, int, Comparison | None]], last: Comparison) -> Waterfall:
    """Each step is a pass, its count of rewrites, and the comparison after it if it changed anything.

    Where the original was timed anew beside each, its drift is taken out.
    """
    timed = next((one.latency for _, _, one in steps if one and one.latency), last.latency)
    original_ms = timed.before_ms if timed else None
    stages: list[Stage] = []
    now, rounds, accuracy = original_ms, timed.rounds_ms.get("before") if timed else None, None
    if not any(one for _, _, one in steps) and last.accuracy.verdict != "pass":
        accuracy = last.accuracy  # a model that does not run is no better for being unchanged
    for text, rewritten, comparison in steps:
        if comparison is None:
            stages.append(Stage(text, rewritten, now, now and 0.0, "same" if now else None, accuracy))
            continue
        latency, accuracy = comparison.latency, comparison.accuracy
        after, after_rounds = None, None
        if latency:
            drift = latency.before_ms / original_ms if latency.before_ms and original_ms else 1.0
            after, after_rounds = (
                latency.after_ms / drift,
                tuple(ms / drift for ms in latency.rounds_ms["after"]),
            )
        speed = paired(rounds, after_rounds).verdict if rounds and after_rounds else None
        stages.append(Stage(text, rewritten, after, after - now if after and now else None, speed, accuracy))
        now, rounds = after, after_rounds
    notes = dict.fromkeys(note for _, _, one in steps for note in (one or last).notes)
    return Waterfall(
        last.model,
        last.dims,
        last.environment,
        timed.method if timed else None,
        original_ms,
        tuple(stages),
        tuple(notes),
    )
