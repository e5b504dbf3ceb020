"""The inputs that a calibration runs on: the user's, a decoder's own text, or generated ones."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.errors import WorkbenchError
from workbench.graph.writing import weight_bytes
from workbench.jobs.calibrate.pairs import decoder_feeds
from workbench.jobs.runner import Runner
from workbench.jobs.tasks.data import Arrays
from workbench.jobs.tasks.language import CALIBRATION_LENGTH, CALIBRATION_TOKENS
from workbench.jobs.tasks.own_text import CALIBRATION_SEED, own_texts, writes_text
from workbench.jobs.tasks.subject import Ports, Subject
from workbench.jobs.tasks.task import Samples
from workbench.measure.inputs import make_inputs
from workbench.model import Model
from workbench.progress import Progress

PROBES, PROBE_LENGTH = 3, 128
_LARGE_WEIGHTS = 10_000_000  # from this many bytes, quantising a model takes less time than it saves


@dataclass(frozen=True)
class Examples:
    feeds: list[dict[str, Any]]
    probes: list[dict[str, Any]]  # a few short ones, which run once for each layer
    source: str
    logits: str | None  # the output of a model that writes text


def gather(
    runner: Runner, model: Model, given: Samples | None, needs_real_inputs: bool, progress: Progress
) -> Examples:
    """A decoder's own text makes up for what the user's lacks."""
    ports = Ports(model)
    if given and model.interface.has_encoder:
        feeds = decoder_feeds(runner, model, given.inputs, progress)
        return Examples(feeds, _spread(feeds), given.source, None)
    inputs, sources = (list(given.inputs), [given.source]) if given else ([], [])
    if not (writes_text(ports) and ports.tokens):
        if not inputs and needs_real_inputs:
            raise WorkbenchError(
                f"To calibrate, this recipe needs examples of the inputs of {model.name}. Give them as data."
            )
        feeds = completed(ports, inputs) or [make_inputs(model, seed=seed) for seed in range(PROBES)]
        return Examples(feeds, _spread(feeds), sources[0] if given else "generated inputs", None)
    if ports.fixed_length:
        raise WorkbenchError(
            f"{model.name} takes one token at a time. Calibrate a model that takes a prompt."
        )
    name, length = ports.tokens.name, min(CALIBRATION_LENGTH, ports.longest or CALIBRATION_LENGTH)
    wanted = CALIBRATION_TOKENS if needs_real_inputs else PROBES * length
    if (count := (wanted - sum(one[name].size for one in inputs)) // length) > 0:
        writer = Subject(runner, Ports(_faster(model)), progress)
        inputs += ({name: ids[None]} for ids in own_texts(writer, count, length, CALIBRATION_SEED))
        sources.append(f"{count * length:,} tokens that the model sampled itself")
    probes = [{name: one[name][:, :PROBE_LENGTH]} for one in _spread(inputs)]
    return Examples(
        completed(ports, inputs), completed(ports, probes), " and ".join(sources), model.interface.logits
    )


def _faster(model: Model) -> Model:
    """At 8 bits, and with no copies of grouped heads, it writes the same kind of text much sooner."""
    if weight_bytes(model.ir) < _LARGE_WEIGHTS:
        return model
    return model.apply("flash-decoding", "cleanup", "quantize:bits=8,block_size=64", "fuse:attention=true")


def _spread(items: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return items[:: max(1, len(items) // PROBES)][:PROBES]


def completed(ports: Ports, inputs: list[Arrays]) -> list[dict[str, Any]]:
    """With what follows from the tokens. Texts of one length share that: an empty cache can be large."""
    if batch := ports.fixed_batch:
        inputs = [{name: np.resize(a, (batch, *a.shape[1:])) for name, a in one.items()} for one in inputs]
    if not (ports.tokens and all(one.keys() == {ports.tokens.name} for one in inputs)):
        return list(map(ports.completed, inputs))
    name, dtype = ports.tokens.name, ports.tokens.dtype.numpy()
    rest = functools.cache(lambda shape: ports.completed({name: np.zeros(shape, dtype)}))
    return [rest(one[name].shape) | {name: one[name].astype(dtype)} for one in inputs]
