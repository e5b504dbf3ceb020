"""A decoder on running text: its perplexity, and whether it still picks the original's tokens."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from workbench.errors import RunError, WorkbenchError
from workbench.graph import tables
from workbench.graph.arrays import Array
from workbench.graph.facts import Facts
from workbench.jobs.prompts import encode_up_to, find_tokenizer, load_tokenizer
from workbench.jobs.tasks.data import Data
from workbench.jobs.tasks.subject import Ports, Subject
from workbench.jobs.tasks.task import Findings, Samples, Settings
from workbench.measure import decoding
from workbench.measure.scores import Change, Curve, Paired, Score

WINDOW = 1024
CALIBRATION_TOKENS, CALIBRATION_LENGTH, JUDGED_TOKENS = 16384, 256, 4096
PROMPTS, NEW_TOKENS = 4, 32  # a prompt is as long as its continuation
_LARGEST_LOSS = 700  # whose exponential still is a float


@dataclass(frozen=True)
class TokenScores:
    losses: Array  # of each token but a document's first
    likeliest: Array  # what the model expected there
    continuations: list[Array]  # of the prompts


def windows(length: int, window: int, stride: int) -> Iterator[tuple[int, int, int]]:
    """Start, end and how many of the last tokens to score, so that all but the first are scored once."""
    scored = 1
    for start in range(0, length, stride):
        if scored >= length:
            return
        end = min(start + window + 1, length)  # the last is only predicted
        yield start, end, end - scored
        scored = end


def vocabulary_size(ports: Ports) -> int | None:
    model = ports.model.interface.plain
    return tables.rows_indexed_by(ports.tokens.value, Facts(model), model) if ports.tokens else None


class Language:
    def __init__(self, data: Data, settings: Settings) -> None:
        sides = settings.before, settings.after
        if settings.before.tokens is None:
            raise WorkbenchError("Perplexity needs a decoder that takes token ids, such as input_ids.")
        self._output, self._original = settings.output_like("logits"), settings.before
        find = load_tokenizer if data.arrays is None else find_tokenizer
        self._tokenizer = find(settings.tokenizer, *(ports.model for ports in sides))
        self._documents = _limited(self._read(data, settings), settings.limit)
        if not self._documents:
            raise WorkbenchError(f"{data.label} holds no text of two tokens or more.")
        largest, size = max(ids.max() for ids in self._documents), vocabulary_size(settings.before)
        if size and largest >= size:
            raise WorkbenchError(f"{data.label} has the token {largest}, but the model knows only {size}.")
        width = [None, *(settings.before.outputs[self._output].shape or ())][-1]
        if isinstance(width, int) and (largest >= width or 2 * width <= (size or 0)):
            raise WorkbenchError(
                f"Perplexity needs a score for each word of the vocabulary, but the output {self._output!r} "
                f"holds {width} for a token. For hidden states, use the task cosine."
            )
        self._window = settings.window_or(WINDOW)
        self._stride = settings.stride_or(self._window // 2, self._window)
        self._new_tokens, self._sides = min(NEW_TOKENS, self._window // 2), sides
        self._lay_out()

    def set_aside(self, hold_out: bool) -> Samples:
        """The start of the text. The rest is judged as a text of its own."""
        whole, length = sum(len(ids) - 1 for ids in self._documents), min(CALIBRATION_LENGTH, self._window)
        count = min(CALIBRATION_TOKENS, whole - min(JUDGED_TOKENS, (whole + 1) // 2) * hold_out)
        if count < 1:
            raise WorkbenchError(
                "The text is too short to be divided between calibration and scoring. Give a longer one."
            )
        taken = _limited(self._documents, count)
        if hold_out:
            rest = [self._documents[len(taken) - 1][len(taken[-1]) - 1 :], *self._documents[len(taken) :]]
            self._documents = _limited(rest, None)
            self._lay_out()
        ports = self._original
        assert ports.tokens
        parts = [ids[:-1][at : at + length] for ids in taken for at in range(0, len(ids) - 1, length)]
        parts = [np.resize(ids, ports.fixed_length or len(ids)) for ids in parts]
        return Samples([{ports.tokens.name: ids[None]} for ids in parts], f"{count:,} tokens of your text")

    def _lay_out(self) -> None:
        self._spans = [
            (ids[start:end], scored)
            for ids in self._documents
            for start, end, scored in windows(len(ids), self._window, self._stride)
        ]
        self._prompts = self._choose_prompts(self._sides)

    def predict(self, subject: Subject) -> TokenScores:
        plan = self._plan(subject, subject.ports.fixed_batch or 1)
        if subject.ports is self._original and not plan.present_of:
            subject.call(decoding.require_causal, plan, self._spans[0][0])
        parts = [
            subject.call(decoding.score, plan, ids, scored)
            for ids, scored in subject.through(self._spans, "Scoring", end=0.8)
        ]
        losses, likeliest = map(np.concatenate, zip(*parts, strict=True))
        if not np.isfinite(losses).all():
            raise RunError(f"Its output {self._output!r} holds NaN or Inf.")
        return TokenScores(losses, likeliest, self._continue(subject))

    def judge(self, before: TokenScores, after: TokenScores) -> Findings:
        losses = Paired(before.losses, after.losses)
        scores = [
            _perplexity(losses.mean("perplexity")),
            Paired.agreement(before.likeliest == after.likeliest).mean("next-token agreement", "%"),
        ]
        method = f"Windows of {self._window} tokens, {self._stride} apart."
        continued = list(zip(self._prompts, before.continuations, after.continuations, strict=True))
        if continued:
            in_step = np.mean([np.cumprod(old == new) for _, old, new in continued])
            scores.append(Score("greedy agreement", 100.0, 100 * float(in_step), "%"))
            method += f" Greedy agreement is over {len(continued)} × {self._new_tokens} new tokens."
        changes = tuple(Change(*map(self._text, one)) for one in continued if (one[1] != one[2]).any())
        logs = losses.curve()
        curve = Curve(logs.counts, tuple(map(_exp, logs.before)), tuple(map(_exp, logs.after)))
        return Findings(tuple(scores), len(losses), "token", method, changes, curve)

    def _read(self, data: Data, settings: Settings) -> list[Array]:
        if data.arrays is None:
            assert self._tokenizer
            texts = [data.content] if isinstance(data.content, str) else data.texts()[0]
            return list(encode_up_to(self._tokenizer, texts, settings.limit))
        tokens, mask = settings.before.tokens, settings.before.mask
        assert tokens
        ids = np.atleast_2d(data.arrays.get(tokens.name, ()))
        kept = np.atleast_2d(data.arrays.get(mask.name if mask else "attention_mask", np.ones_like(ids))) != 0
        if ids.ndim != 2 or ids.dtype.kind not in "iu" or kept.shape != ids.shape or (ids[kept] < 0).any():
            raise WorkbenchError(
                f"{data.label} needs token ids [texts, length] under the name {tokens.name}."
            )
        return [row[real].astype(np.int64) for row, real in zip(ids, kept, strict=True)]

    def _choose_prompts(self, sides: tuple[Ports, Ports]) -> list[Array]:
        """Spread over the text. Their continuations run a token at a time on the cache, as in use."""
        fixed = {ports.fixed_length for ports in sides} - {None}
        if fixed - {1} or not self._new_tokens:
            return []
        length = 1 if fixed else min(self._new_tokens, max(map(len, self._documents)))
        parts = [ids[at : at + length] for ids in self._documents for at in range(0, len(ids), length)]
        whole = [part for part in parts if len(part) == length]  # so that they run as one batch
        return whole[:: math.ceil(len(whole) / PROMPTS)]

    def _continue(self, subject: Subject) -> list[Array]:
        def run(chosen: Array) -> list[Array]:
            ids, plan = np.array(self._prompts)[chosen], self._plan(subject, len(chosen))
            return [subject.call(decoding.decode, plan, ids, np.ones_like(ids), self._new_tokens)[0]]

        if not self._prompts:
            return []
        subject.reach("Generating", 0.8)
        return list(subject.in_batches(len(self._prompts), run)[0])

    def _plan(self, subject: Subject, rows: int) -> decoding.Plan:
        return replace(decoding.plan(subject.ports.model.ir, rows, 1, 1, "Perplexity"), logits=self._output)

    def _text(self, ids: Array) -> str:
        if self._tokenizer:
            return str(self._tokenizer.decode(ids.tolist(), skip_special_tokens=False))
        return " ".join(map(str, ids))


def _limited(documents: list[Array], limit: int | None) -> list[Array]:
    """As much as has `limit` tokens to score."""
    kept, left = [], limit or sum(map(len, documents))
    for ids in documents:
        if left and len(ids) > 1:
            kept.append(ids[: left + 1])
            left -= len(kept[-1]) - 1
    return kept


def _perplexity(loss: Score) -> Score:
    before, interval = _exp(loss.before), None
    if loss.interval:
        low, high = (_exp(loss.before + gap) - before for gap in loss.interval)
        interval = low, high
    return Score(loss.name, before, _exp(loss.after), interval=interval, lower_is_better=True)


def _exp(loss: float) -> float:
    return math.exp(min(loss, _LARGEST_LOSS))
