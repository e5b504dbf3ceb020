"""Apply passes, verify the result, and save it only if it is right."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from workbench.files import PathLike, output_path, protecting_inputs
from workbench.jobs.compare import compare_with
from workbench.jobs.trials import Settings
from workbench.measure.results import FORMAT_VERSION, Comparison
from workbench.measure.user_inputs import UserInputs
from workbench.model import Model, ModelSource, load
from workbench.passes.base import Pass
from workbench.progress import Progress
from workbench.recipes import Recipe, flatten


@dataclass(frozen=True)
class Optimization:
    model: Model
    verification: Comparison | None  # None where it was not asked for
    saved: Path | None  # None where the verification did not pass

    def to_dict(self) -> dict[str, Any]:
        verification = self.verification.to_dict() if self.verification else {}
        return {
            "version": FORMAT_VERSION,
            "output": self.saved and str(self.saved),
            "steps": [step.to_dict() for step in self.model.steps],
            **{key: verification.get(key) for key in ("provider", "environment", "accuracy", "notes")},
        }

    def __repr__(self) -> str:
        return "\n".join(map(str, filter(None, (*self.model.steps, self.verification, self._outcome))))

    def _repr_html_(self) -> str:
        from workbench.reports.html import optimization_html

        return optimization_html(self.model.steps, self.verification, self._outcome)

    @property
    def _outcome(self) -> str:
        if not self.saved:
            return "Nothing was saved."
        return f"Saved {self.saved}{'.' if self.verification else ', unverified.'}"


@protecting_inputs()
def optimize(
    model: ModelSource,
    output: PathLike,
    passes: str | Pass | Recipe | Sequence[str | Pass | Recipe] | None = None,
    *,
    verify: bool = True,
    provider: str = "auto",
    dims: Mapping[str, int] | None = None,
    inputs: UserInputs | None = None,
    provider_options: Mapping[str, Any] | None = None,
    tolerance: float | None = None,
    progress: Progress | None = None,
) -> Optimization:
    """Without `passes`, the preset "default" is applied. The other arguments are `compare`'s."""
    progress, chosen = progress or Progress(), flatten("default" if passes is None else passes)
    settings = Settings(provider, provider_options, None, dims, inputs, tolerance, seconds=0)
    output_path(output)
    progress.report("Loading")
    original = load(model)
    tuned = original.apply(*chosen, progress=progress.part(0.1, 0.4))
    verification = None
    if verify:
        verification = compare_with(settings, original, tuned, progress.part(0.4, 0.95))
        if verification.accuracy.verdict != "pass":
            return Optimization(tuned, verification, None)
    progress.report("Saving", 0.95)
    return Optimization(tuned, verification, tuned.save(output))
