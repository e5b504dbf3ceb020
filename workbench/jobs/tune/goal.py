"""What a search's result must keep to."""

from dataclasses import dataclass

from workbench.jobs.tasks.judge import Judge
from workbench.jobs.tasks.task import Samples
from workbench.measure.scores import NO_LIMIT


@dataclass(frozen=True)
class Goal:
    tolerance: float | None = None  # the relative L2 error of any output
    judge: Judge | None = None  # which scores lossy recipes on a task
    max_bytes: int | None = None
    samples: Samples | None = None  # to calibrate on; the judge does not see them
    writes_text: bool = False  # so that it can calibrate with no samples

    @property
    def max_drop(self) -> float | None:
        return self.judge.max_drop if self.judge and self.judge.max_drop < NO_LIMIT else None

    @property
    def has_budget(self) -> bool:
        """Without one, accuracy is given away only to meet the size."""
        return bool(self.tolerance) or self.max_drop is not None

    @property
    def can_calibrate(self) -> bool:
        return bool(self.samples or self.writes_text)
