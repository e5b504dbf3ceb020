"""The verdict on a recipe where a task can give it: the error of a tensor says little about a lossy pass."""

import contextlib
from dataclasses import replace

from workbench.errors import RunError, WorkbenchError, check_amount
from workbench.jobs.compare import compare_with
from workbench.jobs.tasks.judge import DEFAULT_MAX_DROP, Judge, UserData
from workbench.jobs.tasks.own_text import writes_text
from workbench.jobs.tasks.subject import Ports
from workbench.jobs.trials import TrialRequest
from workbench.measure.accuracy import Accuracy
from workbench.measure.results import Comparison
from workbench.measure.scores import NO_LIMIT, Evaluation
from workbench.model import Model
from workbench.progress import Progress


def check_max_drop(max_drop: float | None, model: Model, has_data: bool) -> None:
    check_amount("drop that is allowed", max_drop)
    if max_drop is not None and not (has_data or writes_text(Ports(model))):
        raise WorkbenchError(
            f"A drop is measured on a task, so it needs data. {model.name} cannot write its own."
        )


def verified(
    request: TrialRequest,
    before: Model,
    after: Model,
    user: UserData | None,
    max_drop: float | None,
    hold_out: bool,
    progress: Progress,
) -> tuple[Comparison, Evaluation | None]:
    """Besides its task, a model must run on generated inputs, and an exact one must match there."""
    lossy = [step.applied for step in after.steps[len(before.steps) :] if step.lossy]
    place = request.provider, request.provider_options
    with contextlib.ExitStack() as stack:
        judge: Judge | None = None
        if user:
            limit = DEFAULT_MAX_DROP if max_drop is None else max_drop
            judge = stack.enter_context(user.judge(before, after, limit, *place, hold_out))
        elif (own := _own_limit(request, max_drop, [one.expected_loss() for one in lossy])) is not None:
            judge = _own_judge(
                stack, before, after, own, request, max_drop is not None, progress.part(0, 0.4)
            )
        if judge and lossy and request.tolerance is None:
            request = replace(request, tolerance=NO_LIMIT)
        comparison = compare_with(request, before, after, progress.part(0.4, 0.6) if judge else progress)
        if not judge or comparison.accuracy.verdict != "pass":
            return comparison, None
        try:
            evaluation = judge.evaluate(after, progress.part(0.6, 1))
        except RunError as error:
            return replace(comparison, accuracy=comparison.accuracy.judged_by("error", str(error))), None
    return replace(comparison, accuracy=judged(comparison.accuracy, evaluation)), evaluation


def judged(accuracy: Accuracy, evaluation: Evaluation) -> Accuracy:
    """With the task's verdict in place of the tensors'."""
    accuracy = accuracy.judged_by(evaluation.verdict, evaluation.reason)
    if accuracy.tolerance != NO_LIMIT:
        return accuracy
    return replace(accuracy, tolerance=None, tolerance_basis=f"judged on the task {evaluation.task}")


def _own_limit(request: TrialRequest, max_drop: float | None, losses: list[float | None]) -> float | None:
    """Unless the user sets one, it only catches a model that is broken."""
    if max_drop is not None or request.tolerance is not None:
        return max_drop
    return max(filter(None, losses), default=None)


def _own_judge(
    stack: contextlib.ExitStack,
    before: Model,
    after: Model,
    limit: float,
    request: TrialRequest,
    was_asked_for: bool,
    progress: Progress,
) -> Judge | None:
    """None for a model that cannot write text."""
    if not (after.interface.is_decoder and writes_text(Ports(before)) and writes_text(Ports(after))):
        if was_asked_for:
            raise WorkbenchError("The rewritten model cannot read text of any length. Judge it on data.")
        return None
    judge = stack.enter_context(
        Judge.on_own_text(before, after, limit, request.provider, request.provider_options)
    )
    try:
        judge.prepare(progress)
    except RunError:
        if was_asked_for:
            raise
        return None
    return judge
