"""All the measurements that go into a report on a model or on a rewrite."""

from dataclasses import dataclass
from typing import Any

from workbench.errors import RunError
from workbench.jobs.compare import compare
from workbench.jobs.diagnose import diagnose
from workbench.jobs.profile import profile
from workbench.jobs.waterfall import waterfall
from workbench.measure.diagnosis import Diagnosis
from workbench.measure.profiles import Profile
from workbench.measure.results import FORMAT_VERSION, Comparison
from workbench.measure.waterfalls import Waterfall
from workbench.model import Model
from workbench.progress import Progress

BRIEF_SECONDS = 1e-3


@dataclass(frozen=True)
class Survey:
    models: tuple[tuple[str, Model] | Model, ...]
    comparison: Comparison | None
    waterfall: Waterfall | None
    diagnosis: Diagnosis
    profile: Profile | str  # or why there is none

    @property
    def sections(self) -> list[object]:
        """For `report`, with the answer first."""
        found = (self.comparison, *self.models, self.waterfall, self.diagnosis)
        return [*filter(None, found), ("Where the time goes", self.profile)]

    def to_dict(self) -> dict[str, Any]:
        parts = {name: getattr(self, name) for name in ("comparison", "waterfall", "diagnosis", "profile")}
        stored = {name: part.to_dict() if hasattr(part, "to_dict") else None for name, part in parts.items()}
        return {"version": FORMAT_VERSION, **stored}


def survey(before: Model, after: Model | None, seconds: float, progress: Progress, **settings: Any) -> Survey:
    """`settings` are those of `diagnose`."""
    models: tuple[tuple[str, Model] | Model, ...] = (after or before,)
    comparison = passes = None
    if after:
        comparison = compare(before, after, seconds=seconds, progress=progress.part(0, 0.25), **settings)
        if after.original is not before:
            models = ("The first model", before), ("The second model", after)
        elif sum(bool(step.rewritten) for step in after.steps) > 1:
            passes = waterfall(after, seconds=seconds, progress=progress.part(0.25, 0.5), **settings)
    diagnosis = diagnose(before, after, progress=progress.part(0.5, 0.75), **settings)
    settings.pop("tolerance", None)
    try:
        times: Profile | str = profile(
            before, after, seconds=seconds or BRIEF_SECONDS, progress=progress.part(0.75, 1), **settings
        )
    except RunError as error:  # a report on a broken model is the one that is most wanted
        times = str(error)
    return Survey(models, comparison, passes, diagnosis, times)
