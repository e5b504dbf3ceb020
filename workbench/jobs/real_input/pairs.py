"""An encoder and its decoder: what the decoder reads of the encoder's results, and how it starts."""

import posixpath
import time
from collections.abc import Mapping
from typing import Any

import numpy.typing as npt

from workbench.errors import WorkbenchError
from workbench.interface import Input, Kind, Role
from workbench.jobs import decoders
from workbench.jobs.real_input.configs import Configs
from workbench.jobs.runner import Runner
from workbench.measure.inputs import Draw, InputMaker
from workbench.measure.user_inputs import cast
from workbench.model import Model
from workbench.model_folder import ENCODER
from workbench.pipeline import Pipeline
from workbench.progress import Progress
from workbench.runtime import host, tensors
from workbench.runtime.sessions import Target

Arrays = dict[str, npt.NDArray[Any]]


def encoder_of(model: Model) -> Model | None:
    """None for a decoder that needs none. That of a single file is the one beside it, as it is."""
    if not (wanted := _encoder_side(model)):
        return None
    origin = model.origin
    if isinstance(model, Pipeline):
        found = model.encoder
    elif origin.source.startswith("hf://"):
        found = decoders.load(posixpath.join(posixpath.dirname(origin.source), ENCODER))
    else:
        beside = origin.path and origin.path.with_name(ENCODER)
        found = decoders.load(beside) if beside and beside.is_file() else None
    if found is None:
        raise WorkbenchError(
            f"The input {wanted[0].name!r} of {model.name} comes from an encoder. "
            f"Name the folder that holds both this decoder and its {ENCODER}."
        )
    return found


def token_inputs(encoder: Model, ids: npt.NDArray[Any], mask: npt.NDArray[Any]) -> Arrays:
    by_role = {Role.TOKENS: ids, Role.MASK: mask, Role.TOKEN_TYPES: 0 * ids}
    return {item.name: by_role[item.role] for item in encoder.interface.inputs if item.role in by_role}


def encode(
    runner: Runner, encoder: Model, decoder: Model, inputs: Arrays, progress: Progress
) -> tuple[Arrays, float]:
    """The decoder's inputs that stay the same in every step, and the seconds that the encoder took."""
    progress.report("Encoding")
    for item in encoder.interface.inputs:
        if item.name not in inputs:
            needs = "an audio file" if item.dtype.is_floating_point() else "a text prompt"
            raise WorkbenchError(f"The encoder of {decoder.name} takes {item.name}. Give it {needs}.")
    feed = {item.name: cast(inputs[item.name], item.dtype) for item in encoder.interface.inputs}
    results, seconds = runner.worker.call(_run, progress, runner.stage(encoder, progress).best, feed)
    masks = [feed[item.name] for item in encoder.interface.inputs if item.role is Role.MASK]
    hidden = next(iter(results.values()))
    given: Arrays = {}
    for item in _encoder_side(decoder):
        found = {Role.MASK: next(iter(masks), None), Role.CACHE: results.get(present_of(item.name))}.get(
            item.role, hidden
        )
        if found is not None:
            given[item.name] = cast(found, item.dtype)
    outputs = {value.name for value in decoder.ir.graph.outputs}
    if missing := [item.name for item in _encoder_side(decoder) if item.name not in given]:
        if absent := [name for name in missing if present_of(name) not in outputs]:
            raise WorkbenchError(f"The encoder gives nothing for the decoder's input {absent[0]!r}.")
        made = first_step(runner, decoder, given, 1, progress)  # that is where a merged decoder makes them
        given |= {name: made[present_of(name)] for name in missing}
    return given, seconds


def first_step(runner: Runner, decoder: Model, given: Arrays, tokens: int, progress: Progress) -> Arrays:
    """The decoder's outputs for this many made-up tokens, with no past."""
    maker, longest = InputMaker(decoder), max(given.values(), key=lambda array: array.ndim)
    wishes = {Kind.BATCH: len(longest), Kind.ENCODED: longest.shape[-2], Kind.NEW: tokens, Kind.PAST: 0}
    feed = maker.generate(maker.dimensions.solve({}, wishes), Draw(), given).for_model(decoder)
    return runner.worker.call(_run, progress, runner.stage(decoder, progress).best, feed)[0]


def start_tokens(configs: Configs, language: int | None = None) -> list[int]:
    """What the decoder reads first. Whisper is asked for a transcript without timestamps."""
    start = configs.integers("decoder_start_token_id") or configs.integers("bos_token_id")
    if not start:
        raise WorkbenchError("The model's config.json is missing, or gives no decoder_start_token_id.")
    if language is not None:
        start += [language, *_named_tokens(configs, "task_to_id", "transcribe")]
    return start + configs.integers("no_timestamps_token_id") + configs.integers("forced_bos_token_id")


def languages(configs: Configs) -> list[int]:
    """The tokens among which a multilingual Whisper chooses after its start token, English first."""
    if not configs.settings.get("is_multilingual"):
        return []
    return _named_tokens(configs, "lang_to_id", "<|en|>") + _named_tokens(configs, "lang_to_id")


def _named_tokens(configs: Configs, key: str, name: str | None = None) -> list[int]:
    table = configs.settings.get(key)
    entries = table.items() if isinstance(table, Mapping) else ()
    return [token for own, token in entries if name in (None, own) and isinstance(token, int)]


def _encoder_side(decoder: Model) -> list[Input]:
    return [item for item in decoder.interface.inputs if item.is_encoder_side]


def present_of(past: str) -> str:
    return past.replace("past_key_values", "present")


def _run(progress: Progress, target: Target, feed: Arrays) -> tuple[Arrays, float]:
    with host.as_run_error():
        session, began = host.opened(target), time.perf_counter()
        return tensors.run(session, feed), time.perf_counter() - began
