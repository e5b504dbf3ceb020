"""Apply passes, and first measure what those that need a calibration must know."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from workbench.errors import WorkbenchError
from workbench.files import PathLike, output_path, protecting_inputs
from workbench.jobs import records
from workbench.jobs.calibrate import ranges, weights
from workbench.jobs.calibrate.examples import gather
from workbench.jobs.calibrate.result import Calibration, layer_sensitivities, prepared
from workbench.jobs.runner import Runner
from workbench.jobs.tasks.judge import UserData
from workbench.jobs.tasks.task import Samples
from workbench.jobs.trials import digests
from workbench.model import Model, ModelSource, load
from workbench.passes import FlashDecoding, Int8, Quantize, StaticCache
from workbench.passes.base import Pass
from workbench.passes.calibration import CalibratedPass, Measurements
from workbench.passes.edit import Edit
from workbench.passes.quantize.layers import Layer, matches
from workbench.pipeline import Pipeline, with_calibrations
from workbench.progress import Progress
from workbench.recipes import Recipe, flatten
from workbench.runtime.sessions import Target

__all__ = ["Calibration", "calibrate"]

METHOD_VERSION = 3  # raise it when a calibration improves, so that stored ones are not used again


@protecting_inputs()
def calibrate(
    model: ModelSource,
    passes: str | Pass | Recipe | Sequence[str | Pass | Recipe] = "llm-4bit",
    data: Any = None,
    *,
    output: PathLike | None = None,
    tokenizer: PathLike | None = None,
    sensitivities: bool = False,
    progress: Progress | None = None,
) -> Calibration:
    """The result's `model` has the passes applied, and its `recipe` names the calibration files.

    `data` is as in `evaluate`. A decoder needs none, since it samples text of its own.
    The file goes to `output`, or else to the user's data folder, where a later run finds it again.
    With `sensitivities`, those of the layers of `quantize` are measured even if it has no use for them.
    """
    chosen, progress = flatten(passes), progress or Progress()
    if output is not None and (count := sum(map(needs_calibration, chosen))) != 1:
        raise WorkbenchError(f"One file holds the calibration of one pass, and {count} of these need one.")
    path = None if output is None else output_path(output).absolute()
    progress.report("Loading")
    original = load(model)
    is_needed = data is not None and (sensitivities or any(map(needs_calibration, chosen)))
    user = UserData(data, tokenizer=tokenizer, is_for_a_recipe=True)
    samples = user.samples(original, hold_out=False) if is_needed else None
    return apply_calibrated(original, chosen, samples, progress, path, sensitivities)


def needs_calibration(applied: Pass) -> bool:
    return isinstance(applied, CalibratedPass) and applied.needs_calibration


def apply_calibrated(
    model: Model,
    passes: Sequence[Pass],
    samples: Samples | None,
    progress: Progress,
    path: Path | None = None,
    sensitivities: bool = False,
) -> Calibration:
    costs = [
        50 if needs_calibration(one) or (sensitivities and isinstance(one, Quantize)) else 1 for one in passes
    ]
    result = Calibration(model)
    for at, one in enumerate(passes):
        stage = progress.part(sum(costs[:at]) / sum(costs), sum(costs[: at + 1]) / sum(costs))
        before, measured, whole = result.model, None, one
        reaches_main = not (isinstance(before, Pipeline) and before.folder.graphs[0] in one.skip)
        if needs_calibration(one) and isinstance(one, Quantize | Int8):
            others = _of_other_graphs(before, one, samples, stage.part(0, 0 if reaches_main else 1), path)
            file = None
            if reaches_main:
                one, file, measured = calibrated(before, one, samples, stage, path, sensitivities)
            whole = with_calibrations([one, *(applied for applied, _, _ in others)])
            files = filter(None, [file, *(other for _, other, _ in others)])
            result = replace(result, files=(*result.files, *files))
        if sensitivities and reaches_main and isinstance(one, Quantize):
            measured = _with_sensitivities(before, one, samples, stage)
        result = replace(result, model=before.apply(whole, progress=stage.part(1, 1)))
        if measured and isinstance(one, Quantize) and measured.made_for.get("sensitivities"):
            result = replace(result, sensitivities=layer_sensitivities(result.model, one, measured))
    return result


def _of_other_graphs(
    model: Model, applied: Quantize | Int8, samples: Samples | None, progress: Progress, path: Path | None
) -> list[tuple[Pass, Path | None, Measurements | None]]:
    """Each graph of a whole model has a calibration of its own. The samples of a pair are its encoder's."""
    if not isinstance(model, Pipeline) or len(model.graphs) == 1:
        return []
    if path is not None:
        raise WorkbenchError(f"One file holds the calibration of one graph, and {model.name} has several.")
    return [
        (applied, None, None)
        if name in applied.skip
        else calibrated(graph, applied, samples if graph is model.encoder else None, progress)
        for name, graph in list(model.graphs.items())[1:]
    ]


def calibrated(
    model: Model,
    applied: Quantize | Int8,
    samples: Samples | None,
    progress: Progress,
    path: Path | None = None,
    sensitivities: bool = False,
) -> tuple[Pass, Path | None, Measurements | None]:
    """The pass with its calibration named, that file, and what it holds. Without layers there is none."""
    wanted = replace(applied, skip=(), embeddings=True)  # so that one file serves any choice of layers
    if isinstance(wanted, Quantize):
        model = _without_attention_rewrites(model)
        wanted = replace(wanted, headroom=1) if sensitivities else wanted
    edit = prepared(model, wanted.looks_for)
    keys = [one.key for one in matches(edit, wanted.match).values() if isinstance(one, Layer)]
    if not keys:
        return applied, None, None
    graph = model.original if isinstance(wanted, Quantize) else model  # only ranges go by tensors' names
    data = samples and [digests.of_arrays(inputs) for inputs in samples.inputs]
    richer = [replace(wanted, headroom=1)] if isinstance(wanted, Quantize) else []
    files = [
        records.folder("calibrations")
        / f"{digests.of_json(METHOD_VERSION, graph.fingerprint, sorted(keys), data, one.measures)[:16]}.npz"
        for one in (*richer, wanted)
    ]
    for file in files:
        with contextlib.suppress(WorkbenchError):
            measured = Measurements.load(file)
            break
    else:
        measured = _measure(model, edit, wanted, samples, keys, progress)
        if path is None:
            measured.save(file)
    if path is not None:
        measured.save(file := path)
    return replace(applied, calibration=measured.reference(file)), file, measured


def _with_sensitivities(
    model: Model, applied: Quantize, samples: Samples | None, progress: Progress
) -> Measurements | None:
    if (
        applied.measures
        and applied.calibration
        and (own := applied.measurements()).made_for.get("sensitivities")
    ):
        return own
    return calibrated(model, replace(applied, calibration=""), samples, progress, sensitivities=True)[2]


def _without_attention_rewrites(model: Model) -> Model:
    """With the same layers. A static cache would make each short text cost as much as the longest."""
    first, snapshot = None, model
    while snapshot.parent:
        if isinstance(snapshot.steps[-1].applied, StaticCache | FlashDecoding):
            first = snapshot.parent
        snapshot = snapshot.parent
    if first is None:
        return model
    later = (step.applied for step in model.steps[len(first.steps) :])
    return first.apply(*(one for one in later if not isinstance(one, StaticCache | FlashDecoding)))


def _measure(
    model: Model,
    edit: Edit,
    applied: Quantize | Int8,
    samples: Samples | None,
    keys: list[str],
    progress: Progress,
) -> Measurements:
    is_real = isinstance(applied, Int8) or applied.method == "gptq"
    with Runner("cpu", None, progress.part(0, 0)) as runner:
        with runner.temporarily(sampling := progress.part(0, 0.25)):
            examples = gather(runner, model, samples, is_real, sampling)
        target, stage = Target(runner.file(edit.model)), progress.part(0.25, 1)
        if isinstance(applied, Int8):
            numbers = runner.worker.call(ranges.measure, stage, target, applied, examples.feeds)
            return Measurements(applied.measures, examples.source, {**numbers, "weights": keys})
        probes = examples.probes if applied.headroom else []
        found = runner.worker.call(
            weights.measure, stage, target, applied, examples.feeds, probes, examples.logits
        )
    measure = "KL divergence" if examples.logits else "squared relative error"
    return Measurements({**applied.measures, "harm": measure}, examples.source, *found)
