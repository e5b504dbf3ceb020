"""Hidden states for a decoder that its own encoder has made.

Random ones can be many times as large as real ones. Cross-attention is then so sharp that it amplifies
rounding, and an exact rewrite would fail.
"""

import contextlib
from dataclasses import replace

import numpy as np

from workbench.errors import RunError
from workbench.graph.arrays import Array
from workbench.interface import Role
from workbench.jobs.runner import Runner
from workbench.measure import runs
from workbench.measure.inputs import Draw, InputMaker, InputSet
from workbench.model import Model
from workbench.pipeline import Pipeline
from workbench.progress import Progress
from workbench.runtime.sessions import Target


def with_own_encoding(
    runner: Runner, model: Model, sets: list[InputSet], progress: Progress
) -> list[InputSet]:
    """The encoder runs once. Each set draws its positions from that run, so it keeps its sizes."""
    names = [item.name for item in model.interface.inputs if item.is_encoder_side and item.role is Role.DATA]
    if names and isinstance(model, Pipeline) and model.encoder:
        with contextlib.suppress(RunError):  # then the random ones must do
            rows = _positions(runner, model.encoder, progress)
            return [_filled(inputs, names, rows) for inputs in sets]
    return sets


def _positions(runner: Runner, encoder: Model, progress: Progress) -> Array:
    maker, outputs, name = InputMaker(encoder), runner.new_store(), encoder.ir.graph.outputs[0].name or ""
    feed = runner.feed(maker.generate(maker.sizes({}), Draw()), encoder)
    with runner.temporarily(progress):
        runner.worker.call(
            runs.make_reference, progress, Target(runner.file(encoder.ir)), feed, outputs, False
        )
    hidden: Array = np.atleast_2d(runner.worker.call(runs.selected, progress, outputs, [name])[name])
    return hidden.reshape(-1, hidden.shape[-1])


def _filled(inputs: InputSet, names: list[str], rows: Array) -> InputSet:
    random, fallback = np.random.default_rng(0), inputs.fallback
    drawn = {
        name: rows[random.integers(len(rows), size=array.shape[:-1])].astype(array.dtype)
        for name in names
        if (array := inputs.arrays[name]).shape[2:] == rows.shape[1:]
    }
    later = fallback and (lambda: _filled(fallback(), names, rows))
    return replace(inputs, arrays=inputs.arrays | drawn, fallback=later)
