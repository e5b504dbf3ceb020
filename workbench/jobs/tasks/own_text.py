"""A decoder with no data: it writes text of its own, on which a rewrite is calibrated or judged."""

import functools
import math
from dataclasses import dataclass, replace

import numpy as np

from workbench.errors import RunError, WorkbenchError
from workbench.graph.arrays import Array
from workbench.jobs.prompts import find_tokenizer
from workbench.jobs.tasks.language import vocabulary_size
from workbench.jobs.tasks.subject import Ports, Subject
from workbench.jobs.tasks.task import Findings, Settings
from workbench.measure import decoding
from workbench.measure.divergence import divergences, log_probabilities, sampled
from workbench.measure.scores import DIVERGENCE, Paired
from workbench.progress import Progress
from workbench.runtime.sessions import Target

JUDGED_TEXTS, JUDGED_LENGTH = 16, 128
JUDGED_SEED, CALIBRATION_SEED = 1, 2
_MOST_SCORES = 100_000_000  # that are kept of one model
_CACHE_BYTES = 1 << 30  # of the texts that are written side by side


def writes_text(ports: Ports) -> bool:
    """Whether the model is a decoder with a cache, whose output scores the tokens that it takes."""
    try:
        plan = decoding.plan(ports.model.ir, ports.fixed_batch or 1, 1, 1)
    except WorkbenchError:
        return False
    width, size = [None, *(ports.outputs[plan.logits].shape or ())][-1], vocabulary_size(ports)
    is_over_words = width == size if isinstance(width, int) else "logits" in plan.logits
    return bool(plan.present_of and size and is_over_words and plan.fixed_step in (None, 1))


def own_texts(subject: Subject, count: int, length: int, seed: int) -> Array:
    """[count, length] token ids. Each text starts from a random token, so they cover many subjects."""
    ports, random = subject.ports, np.random.default_rng(seed)
    tokenizer = None if ports.fixed_length else find_tokenizer(None, ports.model)
    opening = tokenizer.encode("").ids[:1] if tokenizer else []  # which some models need to make sense
    firsts = random.integers(0, vocabulary_size(ports) or 1, count)
    prompts = np.array([[*opening, first] for first in firsts], np.int64)
    caches = decoding.plan(ports.model.ir, ports.fixed_batch or 1, 1, 1).caches
    each = sum(
        math.prod(size or length for size in cache.shape) * cache.dtype.numpy().itemsize for cache in caches
    )
    together, parts = max(1, _CACHE_BYTES // each), []

    def run(start: int, chosen: Array) -> list[Array]:
        ids, plan = prompts[start + chosen], decoding.plan(ports.model.ir, len(chosen), 1, 1)
        new = subject.call(_sample, plan, ids, length - ids.shape[1], int(random.integers(1 << 32)))
        return [np.hstack([ids, new])]

    for start in range(0, count, together):
        subject.reach("Sampling text", start / count, min(1, (start + together) / count))
        parts += subject.in_batches(min(together, count - start), functools.partial(run, start))
    return np.concatenate(parts)


def _sample(
    progress: Progress, target: Target, plan: decoding.Plan, ids: Array, new: int, seed: int
) -> Array:
    choose = functools.partial(sampled, random=np.random.default_rng(seed))
    return decoding.decode(progress, target, plan, ids, np.ones_like(ids), new, choose=choose)[0]


@dataclass(frozen=True)
class Expectations:
    scores: list[Array]  # for each text, the log-probabilities at each position, in float16
    likeliest: Array


class OwnText:
    """On text that the original wrote, the KL divergence is the rise of the log of its perplexity."""

    def __init__(self, settings: Settings) -> None:
        self._output, self._texts = settings.before.model.interface.logits, np.empty(0)
        self._length = settings.window_or(JUDGED_LENGTH)
        affordable = _MOST_SCORES // (vocabulary_size(settings.before) or 1) // self._length + 1
        self._count = min(JUDGED_TEXTS, max(4, affordable))

    def predict(self, subject: Subject) -> Expectations:
        """The original comes first."""
        if not self._texts.size:
            self._texts = own_texts(subject, self._count, self._length, JUDGED_SEED)
        plan = decoding.plan(subject.ports.model.ir, subject.ports.fixed_batch or 1, 1, 1)
        plans = [
            replace(plan, logits=self._output, fixed_step=plan.fixed_step or step) for step in self._steps
        ]
        texts = subject.through(list(zip(plans, self._texts, strict=True)), "Scoring")
        scores, likeliest = zip(*(subject.call(_expect, *text) for text in texts), strict=True)
        return Expectations(list(scores), np.concatenate(likeliest))

    @property
    def _steps(self) -> list[int]:
        """Texts are read through the cache: one a token at a time, as in use, and the rest in halves."""
        return [1, *[self._length // 2] * (self._count - 1)]

    def judge(self, before: Expectations, after: Expectations) -> Findings:
        pairs = zip(before.scores, after.scores, strict=True)
        found = np.concatenate([divergences(*map(log_probabilities, pair)) for pair in pairs])
        paired = Paired(np.zeros_like(found), found)
        scores = (
            replace(paired.mean(DIVERGENCE), lower_is_better=True),
            Paired.agreement(before.likeliest == after.likeliest).mean("next-token agreement", "%"),
        )
        method = (
            f"The original sampled {self._count} texts of {self._length} tokens, and both models read them."
        )
        return Findings(scores, len(found), "token", method, (), paired.curve())


def _expect(progress: Progress, target: Target, plan: decoding.Plan, ids: Array) -> tuple[Array, Array]:
    logits = np.concatenate([part.copy() for _, part in decoding.logits_of(target, plan, ids)])
    if not (logits < np.inf).all():
        raise RunError(f"Its output {plan.logits!r} holds NaN or Inf.")
    return log_probabilities(logits).astype(np.float16), logits.argmax(-1)
