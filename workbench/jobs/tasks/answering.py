"""Extractive question answering: the best span of a context that is read in overlapping windows."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from workbench.errors import WorkbenchError
from workbench.graph.arrays import Array
from workbench.jobs.prompts import load_tokenizer, pad_id
from workbench.jobs.tasks.data import Data
from workbench.jobs.tasks.subject import Ports, Subject
from workbench.jobs.tasks.task import MOST_SAMPLES, Findings, Samples, Settings, parted
from workbench.measure import squad
from workbench.measure.scores import Change, Paired

WINDOW, QUESTION_TOKENS, ANSWER_TOKENS = 384, 64, 30  # as BERT was evaluated
NO_ANSWER = "(no answer)"


@dataclass(frozen=True)
class Window:
    ids: list[int]
    types: list[int]
    start: int  # where its part of the context begins
    offsets: Sequence[tuple[int, int]]  # of that part's tokens, in the context's characters


def span_outputs(ports: Ports) -> list[str]:
    """The outputs that score each token as an answer's first and as its last, if the model has both."""
    found = [next((name for name in ports.outputs if end in name.lower()), "") for end in ("start", "end")]
    return found if all(found) else []


class Answering:
    def __init__(self, data: Data, settings: Settings) -> None:
        self._outputs = span_outputs(settings.before) or list(settings.before.outputs)
        if len(self._outputs) != 2:
            raise WorkbenchError("SQuAD needs a model with the outputs start_logits and end_logits.")
        for name in self._outputs:
            settings.after.output(name)
        self._ports = settings.before
        read = squad.question_set(data.content, data.label)
        self._questions, self._may_abstain = read.questions[: settings.limit], read.may_abstain
        self._tokenizer = load_tokenizer(settings.tokenizer, settings.before.model, settings.after.model)
        self._window = settings.window_or(WINDOW)
        self._stride = settings.stride_or(self._window // 3, self._window)

    def set_aside(self, hold_out: bool) -> Samples:
        chosen, judged = parted(len(self._questions), MOST_SAMPLES, hold_out)
        windows = [
            window for at in chosen for window in itertools.islice(self._windows(self._questions[at]), 1)
        ]
        self._questions = tuple(self._questions[at] for at in judged)
        inputs = [self._ports.for_tokens(one.ids, one.types, pad_id(self._tokenizer)) for one in windows]
        return Samples(inputs, f"{len(inputs):,} of your questions")

    def predict(self, subject: Subject) -> list[str]:
        return [self._answer(subject, question) for question in subject.through(self._questions, "Answering")]

    def judge(self, before: list[str], after: list[str]) -> Findings:
        same = [squad.words(one) == squad.words(other) for one, other in zip(before, after, strict=True)]
        first = Paired.agreement(same)
        scores = [first.mean("same answer", "%")]
        if self._questions[0].answers is not None:
            (exact, f1), (exact_after, f1_after) = map(self._graded, (before, after))
            first = Paired.percent(f1, f1_after)
            scores[:0] = [first.mean("F1", "%"), Paired.percent(exact, exact_after).mean("exact match", "%")]
            answerable = np.array([bool(question.answers) for question in self._questions])
            if 0 < answerable.sum() < len(answerable):
                for name, part in (("F1, answerable", answerable), ("F1, unanswerable", ~answerable)):
                    scores.insert(-1, Paired.percent(f1[part], f1_after[part]).mean(name, "%"))
        changes = tuple(
            Change(question.text, old or NO_ANSWER, new or NO_ANSWER, _expected(question))
            for question, old, new, agrees in zip(self._questions, before, after, same, strict=True)
            if not agrees
        )
        notes: tuple[str, ...] = ()
        if not scores[0].before:  # any model at all would keep that
            first, scores = Paired.agreement(same), [scores[-1], *scores[:-1]]
            notes = ("The original gets no word of any answer right, so agreement decides.",)
        rules = "v2.0, which allows no answer" if self._may_abstain else "v1.1"
        method = f"Scored as SQuAD {rules}; windows of {self._window} tokens, {self._stride} apart."
        return Findings(tuple(scores), len(same), "question", method, changes, first.curve(), notes)

    def _graded(self, answers: list[str]) -> Array:
        pairs = zip(answers, self._questions, strict=True)
        return np.array([squad.exact_match_and_f1(a, q.answers or (), self._may_abstain) for a, q in pairs]).T

    def _answer(self, subject: Subject, question: squad.SquadQuestion) -> str:
        """No answer needs every window to prefer none, since only one of them may hold it."""
        best, answer, none = -math.inf, "", math.inf
        for window in self._windows(question):
            inputs = subject.ports.for_tokens(window.ids, window.types, pad_id(self._tokenizer))
            starts, ends = (scores.reshape(-1) for scores in subject.rows(inputs, self._outputs))
            if min(len(starts), len(ends)) < len(window.ids):
                raise WorkbenchError(f"{' and '.join(self._outputs)} do not hold a score for each token.")
            none = min(none, starts[0] + ends[0])
            part = slice(window.start, window.start + len(window.offsets))
            score, first, last = best_span(starts[part], ends[part])
            if score > best:
                best, answer = score, question.context[window.offsets[first][0] : window.offsets[last][1]]
        return "" if self._may_abstain and none > best else answer.strip()

    def _windows(self, question: squad.SquadQuestion) -> Iterator[Window]:
        pair = self._tokenizer.encode(question.text, question.context)
        ids, types, offsets, sides = pair.ids, pair.type_ids, pair.offsets, pair.sequence_ids
        asked, context = ([at for at, side in enumerate(sides) if side == wanted] for wanted in (0, 1))
        if not context:
            return
        cut = set(asked[min(QUESTION_TOKENS, self._window // 2) :])
        head, tail = [at for at in range(context[0]) if at not in cut], range(context[-1] + 1, len(ids))
        if (room := self._window - len(head) - len(tail)) < 1:
            raise WorkbenchError(f"A window of {self._window} tokens leaves no room for the context.")
        step = min(self._stride, room)
        for start in range(0, max(len(context) - room, 0) + step, step):
            part = context[start : start + room]
            kept = [*head, *part, *tail]
            yield Window(
                [ids[i] for i in kept], [types[i] for i in kept], len(head), [offsets[i] for i in part]
            )


def best_span(starts: Array, ends: Array) -> tuple[float, int, int]:
    """The highest sum of a start's and an end's score, with its first and last token."""
    padded = np.pad(ends, (0, ANSWER_TOKENS - 1), constant_values=-np.inf)
    sums = starts[:, None] + np.lib.stride_tricks.sliding_window_view(padded, ANSWER_TOKENS)
    first, further = divmod(int(sums.argmax()), ANSWER_TOKENS)
    return float(sums[first, further]), first, first + further


def _expected(question: squad.SquadQuestion) -> str | None:
    return None if question.answers is None else next(iter(question.answers), NO_ANSWER)
