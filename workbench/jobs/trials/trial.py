"""What to measure, and how."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from workbench.errors import WorkbenchError, check_amount
from workbench.measure.user_inputs import UserInputs
from workbench.model import Model
from workbench.passes.base import Pass
from workbench.runtime import providers


@dataclass(frozen=True, eq=False)
class Trial:
    """One rewrite of a model, to compare with it at one size. The settings are `compare`'s."""

    model: Model
    passes: Sequence[str | Pass] = ()
    dims: Mapping[str, int] | None = None
    inputs: UserInputs | None = None
    tolerance: float | None = None
    seconds: float = 1.0
    after: Model | None = None  # a finished model, in place of `passes`
    verify: bool = True
    graphs: bool = True  # whether, on CUDA, a whole model is timed as a CUDA graph too
    stock: bool = True  # whether stock ONNX Runtime is timed beside the fused kernel
    kernel: bool = True  # whether the fused kernel is timed; if not, stock ONNX Runtime stands for "after"

    def __post_init__(self) -> None:
        _check_amounts(self.tolerance, self.seconds)


@dataclass(frozen=True, eq=False)
class Settings:
    """The arguments that all the jobs which measure share."""

    provider: str = "auto"
    provider_options: Mapping[str, Any] | None = None
    scheduler: str | None = None
    dims: Mapping[str, int] | None = None
    inputs: UserInputs | None = None
    tolerance: float | None = None
    seconds: float = 1.0
    fresh: bool = False  # measure again what the store holds

    def __post_init__(self) -> None:
        providers.short_name(self.provider)
        if self.scheduler is not None and not (isinstance(self.scheduler, str) and self.scheduler.strip()):
            raise WorkbenchError(
                f"A scheduler is an address, such as tcp://HOST:8786, not {self.scheduler!r}."
            )
        _check_amounts(self.tolerance, self.seconds)

    def trial(self, model: Model, passes: Sequence[str | Pass] = (), **changes: Any) -> Trial:
        return replace(Trial(model, passes, self.dims, self.inputs, self.tolerance, self.seconds), **changes)


def _check_amounts(tolerance: float | None, seconds: float) -> None:
    check_amount("tolerance", tolerance)
    check_amount("time to spend", seconds)
