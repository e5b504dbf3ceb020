"""The sweep behind the plot of latency against split count."""

from workbench.graph.writing import weight_bytes
from workbench.jobs.sweep import sweep
from workbench.measure.recorded import SPLIT_PASS, effective_passes, split_count
from workbench.measure.results import Sweep
from workbench.model import Model
from workbench.progress import Progress
from workbench.widgets.state import Setup

COUNTS = "1/2/4/8/16/32/64/auto"
QUICK_BYTES = 50_000_000  # each count loads the model anew, so a larger one is swept only on request


def splits_attention(tuned: Model) -> bool:
    return split_count(effective_passes(tuned)) is not None


def wants_curve(tuned: Model, setup: Setup) -> bool:
    chosen = weight_bytes(tuned.original.ir) <= QUICK_BYTES if setup.curve is None else setup.curve
    return chosen and splits_attention(tuned)


def swept(passes: tuple[str, ...]) -> list[str]:
    """The recipe with every count in place of its own. Recipes that differ only in that share a curve."""
    own = f"{SPLIT_PASS}:splits={split_count(passes)}"
    return [
        f"{SPLIT_PASS}:splits={COUNTS}{t.removeprefix(own)}" if t.split(",")[0] == own else t for t in passes
    ]


def time_splits(source: Model, passes: tuple[str, ...], setup: Setup, progress: Progress) -> Sweep:
    return sweep(source, swept(passes), **setup.arguments(), seconds=0.3, fresh=True, progress=progress)
