"""The sweep behind the plot of latency against split count."""

from collections.abc import Sequence
from typing import Any

from workbench.graph.writing import weight_bytes
from workbench.jobs.sweep import sweep
from workbench.measure.recorded import SPLIT_PASS, effective_passes, split_count
from workbench.measure.results import Sweep
from workbench.model import Model

COUNTS = (1, 2, 4, 8, 16, 32, 64, "auto")
QUICK_BYTES = 50_000_000  # each count loads the model anew, so a larger one is swept only on request


def splits_attention(tuned: Model) -> bool:
    return split_count(effective_passes(tuned)) is not None


def wants_curve(tuned: Model, chosen: bool | None) -> bool:
    """Whether a run times each split count too. Where the user has not chosen, the model's size decides."""
    wanted = weight_bytes(tuned.original.ir) <= QUICK_BYTES if chosen is None else chosen
    return wanted and splits_attention(tuned)


def with_counts(passes: Sequence[str], counts: Sequence[int | str] = ()) -> list[str]:
    """The recipe with these counts in place of its own. Recipes that differ only in that share a curve."""
    own, listed = f"{SPLIT_PASS}:splits={split_count(passes)}", "/".join(map(str, counts))
    return [
        f"{SPLIT_PASS}:splits={listed}{t.removeprefix(own)}" if t.split(",")[0] == own else t for t in passes
    ]


def missing_counts(passes: Sequence[str], known: Sweep | None) -> list[int | str]:
    """Those of the usual counts and the recipe's own that `known` has no point for."""
    timed = {split_count(trial.passes) for trial in known.trials} if known else set()
    return [count for count in dict.fromkeys((*COUNTS, split_count(passes))) if count and count not in timed]


def time_splits(source: Model, passes: Sequence[str], known: Sweep | None, **settings: Any) -> Sweep:
    """The curve `known`, with the points that it lacks. `settings` are `sweep`'s."""
    swept = with_counts(passes, missing_counts(passes, known))
    return Sweep(
        (*(known.trials if known else ()), *sweep(source, swept, seconds=0.3, fresh=True, **settings).trials)
    )
