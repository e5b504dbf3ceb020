"""What to measure, and how."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from workbench.errors import WorkbenchError, check_amount
from workbench.jobs.timing import TimingModes
from workbench.measure.user_inputs import UserInputs
from workbench.model import Model
from workbench.passes.base import Pass
from workbench.runtime import providers


@dataclass(frozen=True, eq=False, kw_only=True)
class TrialRequest:
    """The arguments that all the jobs which measure share. Most are `compare`'s.

    The first three say where to measure. They hold for all the trials of one `Measurer`.
    """

    provider: str = "auto"
    provider_options: Mapping[str, Any] | None = None
    scheduler: str | None = None
    dims: Mapping[str, int] | None = None
    inputs: UserInputs | None = None
    tolerance: float | None = None
    seconds: float = 1.0
    fresh: bool = False  # measure again what the store holds
    verify: bool = True
    graphs: bool = True  # whether, on CUDA, a whole model is timed as a CUDA graph too
    stock: bool = True  # whether stock ONNX Runtime is timed beside the fused kernel
    kernel: bool = True  # whether the fused kernel is timed; if not, stock ONNX Runtime stands for "after"

    def __post_init__(self) -> None:
        providers.short_name(self.provider)
        if self.scheduler is not None and not (isinstance(self.scheduler, str) and self.scheduler.strip()):
            raise WorkbenchError(
                f"A scheduler is an address, such as tcp://HOST:8786, not {self.scheduler!r}."
            )
        check_amount("tolerance", self.tolerance)
        check_amount("time to spend", self.seconds)

    @property
    def modes(self) -> TimingModes:
        return TimingModes(self.graphs, self.stock, self.kernel)

    def arguments(self, **changes: Any) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(TrialRequest)} | changes

    def trial(self, model: Model, passes: Sequence[str | Pass] = (), **changes: Any) -> "Trial":
        return Trial(model=model, passes=passes, **self.arguments(**changes))


@dataclass(frozen=True, eq=False, kw_only=True)
class Trial(TrialRequest):
    """A request for one rewrite of a model, to compare with that model at one size."""

    model: Model
    passes: Sequence[str | Pass] = ()
    after: Model | None = None  # a finished model, in place of `passes`
