"""An encoder and its decoder, judged by the words that they write for each sound or text."""

import copy
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from workbench.errors import WorkbenchError
from workbench.jobs.generate import Generator
from workbench.jobs.real_input import pairs
from workbench.jobs.real_input.audio import SoundPreprocessor
from workbench.jobs.real_input.text import Text
from workbench.jobs.tasks.data import read_data
from workbench.jobs.tasks.media import is_media, read_clips
from workbench.jobs.tasks.subject import Subject
from workbench.jobs.tasks.task import MOST_SAMPLES, Findings, Samples, Settings, parted
from workbench.measure.scores import Change, Paired, Score


def words(text: str) -> list[str]:
    """Without letter case and punctuation."""
    return re.findall(r"\w+(?:'\w+)*", text.casefold().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'"))


def word_errors(got: Sequence[str], expected: Sequence[str]) -> int:
    """The fewest words to insert, delete or replace."""
    costs = list(range(len(expected) + 1))
    for done, word in enumerate(got, 1):
        above, costs = costs, [done]
        for at, wanted in enumerate(expected):
            costs.append(min(above[at] + (word != wanted), above[at + 1] + 1, costs[at] + 1))
    return costs[-1]


class Transcribing:
    def __init__(self, source: Any, settings: Settings) -> None:
        model = settings.before.model
        if (encoder := pairs.encoder_of(model)) is None:
            raise WorkbenchError(
                f"The task wer needs an encoder and a decoder, and {model.name} does not have both."
            )
        self._encoder = encoder
        self._text, self._preprocessor = Text(model), SoundPreprocessor(model) if is_media(source) else None
        self._notes: tuple[str, ...] = ()
        references: Sequence[Any]
        if self._preprocessor:
            clips = read_clips(source, settings.limit)
            self._names, references = [c.name for c in clips], [c.transcript for c in clips]
            self._rows: Sequence[str | Path] = [clip.path for clip in clips]
        else:
            data = read_data(source)
            (texts, labels), self._notes = data.texts(), data.notes + data.unused_labels(takes_labels=True)
            self._rows = self._names = texts[: settings.limit]
            references = (labels or [None] * len(texts))[: settings.limit]
        absent = [name for name, one in zip(self._names, references, strict=True) if one is None]
        if 0 < len(absent) < len(references):
            raise WorkbenchError(f"{absent[0]} has no transcript, but other clips have.")
        self._references = None if absent else list(map(str, references))

    def set_aside(self, hold_out: bool) -> Samples:
        """The encoder's inputs. The decoder's follow from them."""
        chosen, judged = parted(len(self._names), MOST_SAMPLES, hold_out)
        inputs = [self._source(self._rows[at]) for at in chosen]
        self._rows = [self._rows[at] for at in judged]
        self._references = self._references and [self._references[at] for at in judged]
        self._names = [self._names[at] for at in judged]
        return Samples(inputs, f"{len(chosen)} of your {'clips' if self._preprocessor else 'texts'}")

    def _source(self, row: str | Path) -> pairs.Arrays:
        if self._preprocessor:
            taken = {item.name for item in self._encoder.interface.inputs}
            return {name: x for name, x in self._preprocessor.features(row).items() if name in taken}
        ids = np.array([self._text.encode(str(row))], np.int64)
        return pairs.token_inputs(self._encoder, ids, np.ones_like(ids))

    def predict(self, subject: Subject) -> list[str]:
        model = subject.ports.model
        # A copy, since what is remembered of a model that generates must not outlive the subject's files.
        decoder, encoder, written = copy.copy(model), pairs.encoder_of(model), []
        for at in subject.through(range(len(self._rows)), "Writing"):
            generator = Generator(subject.runner, decoder, encoder, subject.step)
            result = generator.write(self._text, None, features=self._source(self._rows[at]))
            written.append((result.text or "").strip())
        return written

    def judge(self, before: list[str], after: list[str]) -> Findings:
        first = Paired(np.full(len(before), 100), 100 - _rates(after, before))
        scores: list[Score] = [first.mean("word agreement", "%")]
        if self._references:
            first = Paired(_rates(before, self._references), _rates(after, self._references))
            scores.insert(0, replace(first.mean("word error rate", "%"), lower_is_better=True))
        expected: Sequence[str | None] = self._references or [None] * len(before)
        rows = zip(self._names, before, after, expected, strict=True)
        changes = tuple(Change(*row) for row in rows if row[1] != row[2])
        method = "Greedy decoding. Words are compared without letter case and punctuation."
        counted = "clip" if self._preprocessor else "text"
        return Findings(tuple(scores), len(before), counted, method, changes, first.curve(), self._notes)


def _rates(texts: Sequence[str], references: Sequence[str]) -> Any:
    """A figure for each example, whose mean is the errors of all over the words of all, in percent."""
    expected = list(map(words, references))
    errors = np.array([word_errors(words(text), own) for text, own in zip(texts, expected, strict=True)])
    return 100 * errors * len(errors) / max(1, sum(map(len, expected)))
