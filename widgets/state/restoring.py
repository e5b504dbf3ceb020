"""Bringing back a run of the history: all of it, or nothing."""

import contextlib
from concurrent.futures import Future
from dataclasses import dataclass, replace
from typing import Any

from workbench.errors import WorkbenchError
from workbench.files import user_path
from workbench.jobs.history import Run, address
from workbench.jobs.trials import digests
from workbench.measure.inputs import open_dimensions
from workbench.measure.results import Comparison, Sweep
from workbench.model import Model, load
from workbench.progress import Progress
from workbench.recipes import stored_passes
from workbench.reports.scripts import given_roles
from workbench.widgets.state.pass_list import PassList
from workbench.widgets.state.request import Dependency, Request, RunSetup
from workbench.widgets.state.rewriter import CalibratingRewriter
from workbench.widgets.state.shared import State


class ModelChanged(WorkbenchError):
    """The run's file holds another model now."""


@dataclass(frozen=True)
class Restored:
    """What is ready to take the place of the widget's state."""

    rewriter: CalibratingRewriter
    pass_list: PassList
    setup: RunSetup
    tuned: Model
    comparison: Comparison | None  # None where the model or the inputs are no longer those of the run
    curve: Sweep | None


def run_details(tuned: Model, request: Request, curve: Sweep | None) -> dict[str, Any]:
    """What `prepare` needs beyond the run itself. Older runs lack it, and come back without it."""
    return {
        "digest": digests.of_model(tuned.original),
        "roles": given_roles(tuned.original),
        "passes": request.pass_list.to_stored(),
        "inputs_file": repr(request.inputs_file.identity),
        "examples": request.setup.examples,
        "times_splits": request.setup.curve,
        "curve": curve.to_dict() if curve else None,
    }


def prepare(run: Run, now: Request, even_if_changed: bool, progress: Progress) -> Restored:
    """Load the run's model and apply its passes, without touching the widget. It raises if any part fails."""
    details = run.details
    rewriter = _open_if_same(run, now, progress) or CalibratingRewriter(_load(run))
    is_same = _is_model_of(run, rewriter.source)
    if not (is_same or even_if_changed):
        raise ModelChanged(f"{run.source} has changed since this run.")
    try:
        cards = details.get("passes")
        pass_list = (
            PassList.from_stored(cards)
            if cards
            else PassList.of(one for text in run.comparison.passes for one in stored_passes(text))
        )
        setup = replace(
            RunSetup(**run.settings), curve=details.get("times_splits"), examples=details.get("examples")
        )
        setup = State.checked(replace(setup, scheduler=now.setup.scheduler))
        curve = Sweep.from_dict(details["curve"]) if details.get("curve") else None
    except (LookupError, TypeError, AttributeError) as error:
        raise WorkbenchError("Its entry in the history is damaged.") from error
    for file in filter(None, (setup.inputs, setup.examples)):
        if not user_path(file).exists():
            raise WorkbenchError(f"It used {file}, which is gone.")
    open_dimensions(rewriter.source, setup.dims)
    (loaded := Future[CalibratingRewriter]()).set_result(rewriter)
    tuned = Request.of(loaded, pass_list, setup).tuned(progress)
    inputs = repr(Dependency.on_file(setup.inputs).identity)
    holds = is_same and details.get("inputs_file", inputs) == inputs
    passes = tuple(step.text for step in tuned.steps)  # a later version may spell them otherwise
    holds &= not pass_list.needs_calibration or passes == run.comparison.passes
    comparison = replace(run.comparison, passes=passes, stored=True) if holds else None
    return Restored(rewriter, pass_list, setup, tuned, comparison, curve)


def _open_if_same(run: Run, now: Request, progress: Progress) -> CalibratingRewriter | None:
    with contextlib.suppress(WorkbenchError):  # no model may be open
        rewriter = now.rewriter(progress)
        if address(rewriter.source) == run.source and _is_model_of(run, rewriter.source):
            return rewriter
    return None


def _load(run: Run) -> Model:
    if run.source == "ModelProto":
        raise WorkbenchError(f"Its model, {run.comparison.model}, came from Python. Load that model first.")
    return load(run.source).with_roles(run.details.get("roles", {}))


def _is_model_of(run: Run, model: Model) -> bool:
    """The fingerprint covers the graph, and the digest the weights too."""
    digest = run.details.get("digest")
    return model.fingerprint == run.comparison.fingerprint and (
        not digest or digest == digests.of_model(model)
    )
