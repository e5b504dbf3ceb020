"""Greedy generation from text, sound or token ids, to see that a rewritten model still says the same."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import numpy.typing as npt

from workbench.errors import WorkbenchError
from workbench.files import PathLike
from workbench.graph import tables
from workbench.graph.facts import Facts
from workbench.interface import Role
from workbench.jobs import decoders
from workbench.jobs.real_input import pairs
from workbench.jobs.real_input.audio import SoundPreprocessor
from workbench.jobs.real_input.chat import Messages
from workbench.jobs.real_input.configs import Configs
from workbench.jobs.real_input.text import Stream, Text
from workbench.jobs.runner import Runner
from workbench.measure import decoding
from workbench.measure.decoding import Ids
from workbench.measure.results import FORMAT_VERSION
from workbench.model import Model, ModelSource
from workbench.progress import Progress
from workbench.runtime.environment import Environment

MOST_TOKENS_AFTER_TEXT = 256
_LENGTH_SETTINGS = ("max_target_positions", "max_position_embeddings")


class _NotGiven(int):
    """A default that can be told from the same number given by the caller."""


TOKENS_AFTER_IDS = _NotGiven(32)


@dataclass(frozen=True)
class Generation:
    tokens: npt.NDArray[np.int64]  # [batch, new tokens], with the end token if one came
    first_token_ms: float  # with the encoder, where there is one
    tokens_per_second: float | None  # for one row, after the first token
    cuda_graph: bool  # whether one captured graph served those steps
    environment: Environment
    text: str | None = None  # the new text alone; None where token ids were given
    load_ms: float = 0.0  # the rest of the call: loading the model, and preparing its input

    def to_dict(self) -> dict[str, Any]:
        """`tokens` is the first row."""
        return {"version": FORMAT_VERSION, **asdict(self), "tokens": self.tokens[0].tolist()}


def generate(
    model: ModelSource,
    input_ids: npt.ArrayLike | str | Messages | None = None,
    max_new_tokens: int | None = TOKENS_AFTER_IDS,
    *,
    prompt: str | Messages | None = None,
    chat: bool = False,
    audio: PathLike | None = None,
    on_text: Callable[[str], object] | None = None,
    attention_mask: npt.ArrayLike | None = None,
    provider: str = "auto",
    provider_options: Mapping[str, Any] | None = None,
    progress: Progress | None = None,
) -> Generation:
    """Continue a text or transcribe a sound, always choosing the most likely token.

    Text (as `prompt`, or in the place of `input_ids`) and `audio` are continued up to the end token, or for
    at most `max_new_tokens`, by default 256. `chat` puts the text into the model's chat template, as does a
    list of messages. `on_text` gets the new text in pieces, as it comes.

    Token ids give exactly `max_new_tokens`, by default 32. Pad a batch on the left, and pass its mask.
    """
    if sum(one is not None for one in (input_ids, prompt, audio)) != 1:
        raise WorkbenchError("Give one thing to continue: token ids, a prompt or an audio file.")
    if max_new_tokens is not None and (
        not isinstance(max_new_tokens, int | np.integer) or max_new_tokens < 1
    ):
        raise WorkbenchError(f"max_new_tokens must be 1 or more, as an integer, not {max_new_tokens!r}.")
    words: Any = input_ids if _is_text(input_ids) else prompt
    if chat and words is None:
        raise WorkbenchError("Only a text prompt can be put into the chat template.")
    batch = None if words is not None or audio is not None else _batch(input_ids, attention_mask)
    progress = progress or Progress()
    began, loaded = time.perf_counter(), decoders.load(model, progress)
    encoder, text = pairs.encoder_of(loaded), None if batch else Text(loaded)
    if audio is not None and encoder is None:
        raise WorkbenchError(f"{loaded.name} has no encoder, so it takes no audio. Give it a prompt.")
    features = None if audio is None else SoundPreprocessor(loaded).features(audio)
    with decoders.warm_runner(loaded, provider, provider_options, progress) as runner:
        generator = Generator(runner, loaded, encoder, progress)
        if text is None:
            result = generator.run(batch, int(max_new_tokens or TOKENS_AFTER_IDS))
        else:
            if words is not None:
                is_chat = chat or (_is_text(words) and not isinstance(words, str))
                batch = _batch(
                    text.encode_chat(words, runner.worker, progress) if is_chat else text.encode(words)
                )
            most = None if max_new_tokens is TOKENS_AFTER_IDS else max_new_tokens
            result = generator.write(text, batch, most, features, on_text)
    return replace(result, load_ms=(time.perf_counter() - began - generator.running_seconds) * 1e3)


class Generator:
    """A decoder, with its encoder if it has one, on a runner that can serve several prompts."""

    def __init__(self, runner: Runner, model: Model, encoder: Model | None, progress: Progress) -> None:
        self._runner, self._model, self._encoder, self._progress = runner, model, encoder, progress
        self.running_seconds = 0.0

    def write(
        self,
        text: Text,
        batch: tuple[Ids, Ids] | None,
        most: int | None = None,
        features: pairs.Arrays | None = None,
        on_text: Callable[[str], object] | None = None,
    ) -> Generation:
        """Generate up to the end token, for one prompt or one sound."""
        stop = text.end_tokens()
        stream = Stream(text, stop, on_text)
        result = self.run(batch, most, features, stop, stream.add)
        return replace(result, text=stream.finish())

    def run(
        self,
        batch: tuple[Ids, Ids] | None,
        count: int | None,
        features: pairs.Arrays | None = None,
        stop: Collection[int] = (),
        on_step: Callable[[list[int]], None] = lambda step: None,
    ) -> Generation:
        """The ids and mask of `batch` go to the encoder, where there is one."""
        given: pairs.Arrays = {}
        encoding_seconds = 0.0
        if self._encoder:
            inputs = pairs.token_inputs(self._encoder, *batch) if batch else features or {}
            given, encoding_seconds = pairs.encode(
                self._runner, self._encoder, self._model, inputs, self._progress
            )
            self.running_seconds += encoding_seconds
            batch = self._start(given)
        assert batch
        ids, mask = batch
        _check_in_vocabulary(self._model, ids)
        count = count or self._room_after(ids.shape[1])
        tokens, seconds, replayed = self._decode(
            ids, mask, count, given, stop, self._progress.receiving(on_step)
        )
        rate = 1 / float(np.median(seconds[1:])) if seconds[1:] else None
        return Generation(
            tokens, (encoding_seconds + seconds[0]) * 1e3, rate, replayed, self._runner.environment
        )

    def _room_after(self, prompt_length: int) -> int:
        dimensions, configs = self._model.interface.dimensions, Configs(self._model)
        stated = [limit for key in _LENGTH_SETTINGS for limit in configs.integers(key)]
        limits = filter(None, (dimensions.position_table.rows, dimensions.capacity, *stated))
        return max(1, min([MOST_TOKENS_AFTER_TEXT, *(limit - prompt_length + 1 for limit in limits)]))

    def _start(self, given: pairs.Arrays) -> tuple[Ids, Ids]:
        configs, rows = Configs(self._model), len(next(iter(given.values())))
        start = pairs.start_tokens(configs)
        if languages := pairs.languages(configs):
            heard = self._decode(*_batch([start[:1]] * rows), 1, given, (), self._progress)[0][0, 0]
            start = pairs.start_tokens(configs, int(heard) if heard in languages else languages[0])
        return _batch([start] * rows)

    def _decode(
        self, ids: Ids, mask: Ids, count: int, given: pairs.Arrays, stop: Collection[int], progress: Progress
    ) -> tuple[Ids, list[float], bool]:
        runner = self._runner
        plan = decoding.plan(self._model.interface, len(ids), ids.shape[1], count, given=given)
        if not mask.all():
            plan = decoding.with_padding(plan, self._model.interface)
        target = decoders.target(runner, self._model, progress)
        if target.in_place and not plan.capacity:
            plan = decoding.with_buffers(plan, self._model.interface, ids.shape[1] + count - 1)
        tokens, seconds = runner.worker.call(
            decoding.decode, progress, target, plan, ids, mask, count, stop, given
        )
        self.running_seconds += sum(seconds)
        return tokens, seconds, target.replays_graph


def _check_in_vocabulary(model: Model, ids: Ids) -> None:
    """On the CPU such an id gives ONNX Runtime's own words, and on a GPU it gives zeros and no error."""
    plain = model.interface.plain
    for item in model.interface.inputs:
        rows = item.role is Role.TOKENS and tables.rows_indexed_by(item.value, Facts(plain), plain)
        if rows and (wrong := ids[(ids < 0) | (ids >= rows)]).size:
            raise WorkbenchError(f"{model.name} has the token ids 0 to {rows - 1}, and no token {wrong[0]}.")


def _is_text(prompt: object) -> bool:
    """Whether it is text or a list of messages, and no token ids."""
    is_chat = isinstance(prompt, Sequence) and any(isinstance(one, Mapping) for one in prompt)
    return isinstance(prompt, str) or is_chat


def _batch(input_ids: Any, attention_mask: npt.ArrayLike | None = None) -> tuple[Ids, Ids]:
    try:
        ids = np.atleast_2d(input_ids)
        mask = np.ones_like(ids) if attention_mask is None else np.atleast_2d(attention_mask)
    except ValueError as error:
        raise WorkbenchError(
            "The prompts differ in length. Pad them on the left, and pass attention_mask."
        ) from error
    if ids.ndim != 2 or not ids.size or ids.dtype.kind not in "iu":
        raise WorkbenchError(
            f"input_ids must be integers [batch, length], not {ids.dtype} {list(ids.shape)}."
        )
    if mask.shape != ids.shape or not mask[:, -1].all():
        raise WorkbenchError("attention_mask must have the shape of input_ids, with any padding on the left.")
    return ids.astype(np.int64), mask.astype(np.int64)
