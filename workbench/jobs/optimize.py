"""Apply passes, verify the result, and save it only if it is right."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from workbench.display import Result
from workbench.files import PathLike, output_path, protecting_inputs
from workbench.jobs.calibrate import apply_calibrated, needs_calibration
from workbench.jobs.check import TargetCheck, check
from workbench.jobs.destinations import open_sizes, preparation
from workbench.jobs.tasks.judge import UserData
from workbench.jobs.tasks.own import Metric
from workbench.jobs.tasks.verdict import check_max_drop, verified
from workbench.jobs.trials import TrialRequest
from workbench.measure.results import FORMAT_VERSION, Comparison
from workbench.measure.scores import Evaluation
from workbench.measure.user_inputs import UserInputs
from workbench.model import Model, ModelSource, load
from workbench.passes.base import Pass
from workbench.progress import Progress
from workbench.recipes import Recipe, flatten


@dataclass(frozen=True, repr=False)
class Optimization(Result):
    model: Model
    verification: Comparison | None  # None where it was not asked for
    saved: Path | None  # None where the verification did not pass
    evaluation: Evaluation | None = None  # on the user's data, or a lossy decoder's on its own text
    check: TargetCheck | None = None  # of the result, by the target's table

    def to_dict(self) -> dict[str, Any]:
        verification = self.verification.to_dict() if self.verification else {}
        return {
            "version": FORMAT_VERSION,
            "output": self.saved and str(self.saved),
            "steps": [step.to_dict() for step in self.model.steps],
            **{key: verification.get(key) for key in ("provider", "environment", "accuracy", "notes")},
            "evaluation": self.evaluation and self.evaluation.to_dict(),
            "check": self.check and self.check.to_dict(),
        }


@protecting_inputs()
def optimize(
    model: ModelSource,
    output: PathLike,
    passes: str | Pass | Recipe | Sequence[str | Pass | Recipe] | None = None,
    *,
    verify: bool = True,
    target: str | None = None,
    provider: str = "auto",
    dims: Mapping[str, int] | None = None,
    inputs: UserInputs | None = None,
    provider_options: Mapping[str, Any] | None = None,
    tolerance: float | None = None,
    data: Any = None,
    max_drop: float | None = None,
    task: str | Metric = "auto",
    tokenizer: PathLike | None = None,
    limit: int | None = None,
    progress: Progress | None = None,
) -> Optimization:
    """Apply passes, verify the result, and save it to `output` if it passes.

    Without `passes`, the preset "default" is applied. Passes that need a calibration get one. With `data`,
    the result is scored as by `evaluate`, on the examples that were not used for calibration. Without data or
    a `tolerance`, a lossy decoder is scored on text that the original writes.

    If `target` is a compiler, such as "cann", no preset is applied. The result gets the exact fixes that
    `check` offers, and is saved only if it then passes that check. The other arguments are those of
    `evaluate` and `compare`.
    """
    progress, prepare = progress or Progress(), None if target is None else preparation(target)
    chosen = flatten(passes if passes is not None else [] if prepare else "default")
    request = TrialRequest(
        provider=provider,
        provider_options=provider_options,
        dims=dims,
        inputs=inputs,
        tolerance=tolerance,
        seconds=0,
    )
    output_path(output)
    progress.report("Loading")
    original = load(model)
    check_max_drop(max_drop, original, has_data=data is not None)
    user = None if data is None else UserData(data, task, tokenizer, limit=limit, is_for_a_recipe=True)
    calibrates = any(map(needs_calibration, chosen))
    samples = user.samples(original, hold_out=verify) if user and calibrates else None
    middle = 0.85 if calibrates else 0.4
    tuned = apply_calibrated(original, chosen, samples, progress.part(0.05, middle)).model
    verification = evaluation = taken = None
    if prepare:
        tuned, taken = prepare(tuned, dims or {}, progress.part(middle, middle))
        if not taken.passed:
            return Optimization(tuned, None, None, None, taken)
    if verify:
        stage = progress.part(middle, 0.95)
        verification, evaluation = verified(request, original, tuned, user, max_drop, calibrates, stage)
        if verification.accuracy.verdict != "pass":
            return Optimization(tuned, verification, None, evaluation)
    progress.report("Saving", 0.95)
    saved = tuned.save(output)
    if taken and taken.command:  # which must name the new file
        taken = check(saved, taken.target, dims=open_sizes(tuned, dims or {}), mend=False)
    return Optimization(tuned, verification, saved, evaluation, taken)
