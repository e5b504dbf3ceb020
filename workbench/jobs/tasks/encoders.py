"""Models that give one result for an example: classifiers by their top class, embedders by direction."""

import contextlib
import json
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from workbench.errors import RunError, WorkbenchError, unknown
from workbench.files import read_text
from workbench.graph.arrays import Array
from workbench.jobs.prompts import companion, load_tokenizer, pad_id
from workbench.jobs.tasks.data import Arrays, Data
from workbench.jobs.tasks.subject import Ports, Subject
from workbench.jobs.tasks.task import MOST_SAMPLES, Findings, Samples, Settings, parted
from workbench.measure.accuracy import difference
from workbench.measure.scores import Change, Paired, Score
from workbench.model import Model

WINDOW, BATCH = 512, 8
SAMPLE_BYTES = 40_000_000  # of the inputs to calibrate on, which is 66 images of 224 × 224
IGNORED = -100  # PyTorch's label for a position that does not count
CHANGED_COSINE = 0.9999
_NO_BETTER_THAN_CHANCE = (
    "The original does no better on these labels than guessing might, so agreement decides. "
    "Are there enough of them, and are they numbered as the model's classes are?"
)


class TaskExamples:
    """Texts or rows of arrays. A text runs alone, so that no other's length moves its result."""

    def __init__(self, data: Data, settings: Settings, takes_labels: bool = False) -> None:
        self.notes = data.unused_labels(takes_labels)
        self.labels: Any
        self._ports = settings.before
        self._arrays: Arrays = {}
        self._texts: list[Any] = []
        if data.arrays is not None:
            self._arrays, self.labels = data.rows(settings.limit)
            settings.before.completed(
                {
                    name: rows[:1].repeat(settings.before.fixed_batch or 1, 0)
                    for name, rows in self._arrays.items()
                }
            )
            self.names = [f"row {row}" for row in range(len(next(iter(self._arrays.values()))))]
            return
        settings.before.for_tokens([0], [0], 0)  # a model of images is told so, not asked for a tokenizer
        texts, labels = data.texts()
        self.names, self.labels = texts[: settings.limit], labels and labels[: settings.limit]
        tokenizer = load_tokenizer(settings.tokenizer, settings.before.model, settings.after.model)
        tokenizer.enable_truncation(window := settings.window_or(WINDOW))
        self._texts, self._pad_id = tokenizer.encode_batch(self.names), pad_id(tokenizer)
        for number, text in enumerate(self._texts, 1):
            if not len(text):
                raise WorkbenchError(f"Text {number} of {data.label} has no tokens.")
        if cut := sum(bool(text.overflowing) for text in self._texts):
            self.notes += (f"{cut:,} of the texts were cut to {window} tokens.",)

    def set_aside(self, hold_out: bool) -> Samples:
        each = sum(rows[0].nbytes for rows in self._arrays.values())
        most = min(MOST_SAMPLES, max(BATCH, SAMPLE_BYTES // max(each, 1)))
        chosen, judged = parted(len(self.names), most, hold_out)
        inputs = [self._inputs(self._ports, at, 1) for at in chosen]
        self.names = [self.names[at] for at in judged]
        self.labels = None if self.labels is None else [self.labels[at] for at in judged]
        self._texts = self._texts and [self._texts[at] for at in judged]
        self._arrays = {name: rows[judged] for name, rows in self._arrays.items()}
        return Samples(inputs, f"{len(inputs):,} of your examples")

    def _inputs(self, ports: Ports, start: int, count: int) -> Arrays:
        if self._texts:
            return ports.for_tokens(self._texts[start].ids, self._texts[start].type_ids, self._pad_id)
        return {name: rows[start : start + count] for name, rows in self._arrays.items()}

    def batches(self, subject: Subject) -> Iterator[Arrays]:
        for start in subject.through(range(0, len(self.names), 1 if self._texts else BATCH), "Running"):
            yield self._inputs(subject.ports, start, BATCH)

    def results(self, subject: Subject, output: str) -> Iterator[tuple[Array, Array | None]]:
        """Each example's output and, if that has a row for each token, which of these are no padding."""
        ports = subject.ports
        for inputs in self.batches(subject):
            (values,) = subject.rows(inputs, [output])
            mask = inputs.get(ports.mask.name) if ports.mask else None
            by_token = mask is not None and values.ndim == 3 and values.shape[:2] == mask.shape
            for row, value in enumerate(values):
                yield value, mask[row] != 0 if by_token and mask is not None else None


class Classifying:
    def __init__(self, data: Data, settings: Settings) -> None:
        self._output = settings.output_like("logit|prob|score")
        self._examples = TaskExamples(data, settings, takes_labels=True)
        self._classes = class_names(settings.before.model)
        self._class_count: int | None = None
        self._source = data.label
        self._read_labels()

    def set_aside(self, hold_out: bool) -> Samples:
        samples = self._examples.set_aside(hold_out)
        self._read_labels()
        return samples

    def _read_labels(self) -> None:
        labels = self._examples.labels
        self._labels = None if labels is None else [self._numbers(label, self._source) for label in labels]

    def predict(self, subject: Subject) -> list[tuple[Array, Array]]:
        """For each example its class, or that of each of its tokens or pixels, beside the true ones."""
        found = []
        for row, (scores, real) in enumerate(self._examples.results(subject, self._output)):
            classes, count = self._top(scores, real is not None)
            self._class_count = count
            truth = np.zeros_like(classes) if self._labels is None else self._labels[row]
            if truth.size != classes.size:
                raise WorkbenchError(
                    f"An example has {truth.size} labels, but the model gives {classes.size}."
                )
            kept = (truth != IGNORED) & (True if real is None else real)
            if count and (wrong := truth[kept & ((truth < 0) | (truth >= count))]).size:
                raise WorkbenchError(f"There is a label {wrong[0]}, but the classes are 0 to {count - 1}.")
            found.append((classes[kept], truth[kept]))
        return found

    def judge(self, before: list[tuple[Array, Array]], after: list[tuple[Array, Array]]) -> Findings:
        (old, truth), (new, _) = (map(np.concatenate, zip(*side, strict=True)) for side in (before, after))
        if not len(old):
            raise WorkbenchError(f"Nothing is left to judge: every label is {IGNORED} or masked.")
        if old.shape != new.shape:
            raise RunError(f"The two models' outputs {self._output!r} differ in shape.")
        first = Paired.agreement(old == new)
        scores, notes = [first.mean("top-1 agreement", "%")], self._examples.notes
        if self._labels is not None:
            accuracy = Paired.percent(old == truth, new == truth)
            if _may_be_guesses(old == truth, self._class_count):
                scores.append(accuracy.mean("accuracy", "%"))
                notes += (_NO_BETTER_THAN_CHANCE,)
            else:
                first = accuracy
                scores.insert(0, first.mean("accuracy", "%"))
        changes = []
        for name, (was, true), (now, _) in zip(self._examples.names, before, after, strict=True):
            for at in np.flatnonzero(was != now)[:1]:
                expected = None if self._labels is None else self._name(true[at])
                changes.append(Change(name, self._name(was[at]), self._name(now[at]), expected))
        counted = "example" if len(old) <= len(before) else "position"
        method = f"The top class of {self._output}."
        return Findings(tuple(scores), len(old), counted, method, tuple(changes), first.curve(), notes)

    def _top(self, scores: Array, by_token: bool) -> tuple[Array, int | None]:
        """The classes, and how many there are. Those of a map of pixels lie on its first axis."""
        if scores.dtype.kind in "biu" and scores.size == 1:
            return scores.reshape(1).astype(np.int64), None
        axis = 0 if scores.ndim == 3 and not by_token else -1
        if scores.dtype.kind not in "fiu" or not scores.ndim or scores.shape[axis] < 2:
            raise WorkbenchError(f"The output {self._output!r} does not hold scores for two classes or more.")
        return scores.argmax(axis).reshape(-1), scores.shape[axis]

    def _numbers(self, label: Any, source: str) -> Array:
        if isinstance(label, str):
            with contextlib.suppress(ValueError):
                label = float(label)
        if isinstance(label, str):
            numbers = {name.casefold(): number for number, name in self._classes.items()}
            if label.strip().casefold() not in numbers:
                raise unknown(
                    "label", label, self._classes.values(), f"in {source}, by the model's config.json"
                )
            return np.array([numbers[label.strip().casefold()]])
        given = np.asarray(label).reshape(-1)
        if given.dtype.kind not in "biuf" or not (np.isfinite(given) & (given == np.floor(given))).all():
            raise WorkbenchError(
                f"The label {label!s:.40} in {source} is not the number or the name of a class."
            )
        return given.astype(np.int64)

    def _name(self, number: int) -> str:
        return self._classes.get(int(number), str(number))


class Embedding:
    def __init__(self, data: Data, settings: Settings) -> None:
        self._output = settings.output_like("sentence_emb", "^(?!token).*embed", "last_hidden")
        self._examples, self._pooled = TaskExamples(data, settings), False

    def set_aside(self, hold_out: bool) -> Samples:
        return self._examples.set_aside(hold_out)

    def predict(self, subject: Subject) -> list[Array]:
        vectors = []
        for value, real in self._examples.results(subject, self._output):
            if value.ndim == 2:
                self._pooled, value = True, (value if real is None else value[real]).sum(0, np.float64)
            if value.dtype.kind not in "fiu" or not np.isfinite(value).all():
                raise RunError(f"Its output {self._output!r} does not hold finite numbers.")
            vectors.append(value.reshape(-1).astype(np.float32))
        return vectors

    def judge(self, before: list[Array], after: list[Array]) -> Findings:
        if any(old.shape != new.shape for old, new in zip(before, after, strict=True)):
            raise RunError(f"The two models' outputs {self._output!r} differ in shape.")
        cosines = np.array(list(map(_cosine, before, after)))
        paired, names = Paired(np.ones_like(cosines), cosines), self._examples.names
        scores = paired.mean("mean cosine"), Score("lowest cosine", 1.0, float(cosines.min()))
        moved = [row for row in cosines.argsort(kind="stable") if cosines[row] < CHANGED_COSINE]
        changes = tuple(Change(names[row], "1", f"{cosines[row]:.4f}") for row in moved)
        pooling = ", averaged over the tokens that are not padding" * self._pooled
        method, notes = f"The cosine between the two models' {self._output}{pooling}.", self._examples.notes
        return Findings(scores, len(cosines), "example", method, changes, paired.curve(), notes)


class Closeness:
    """For a model of any other kind: one minus the relative L2 error of its worst output."""

    def __init__(self, data: Data, settings: Settings) -> None:
        floats = (
            name for name, v in settings.before.outputs.items() if v.dtype and v.dtype.is_floating_point()
        )
        self._outputs = (
            [settings.output_like()] if settings.output else list(floats) or [settings.output_like()]
        )
        self._examples = TaskExamples(data, settings)

    def set_aside(self, hold_out: bool) -> Samples:
        return self._examples.set_aside(hold_out)

    def predict(self, subject: Subject) -> list[tuple[Array, ...]]:
        batches = (subject.rows(inputs, self._outputs) for inputs in self._examples.batches(subject))
        return [example for outputs in batches for example in zip(*outputs, strict=True)]

    def judge(self, before: list[tuple[Array, ...]], after: list[tuple[Array, ...]]) -> Findings:
        pairs = zip(after, before, strict=True)
        errors = np.array([min(1.0, max(one.rel_l2 for one in map(difference, *pair))) for pair in pairs])
        paired = Paired(np.ones_like(errors), 1 - errors)
        scores = paired.mean("mean closeness"), Score("lowest closeness", 1.0, float(1 - errors.max()))
        method = f"One minus the relative L2 error of the worst of {', '.join(self._outputs)}."
        return Findings(scores, len(errors), "example", method, (), paired.curve(), self._examples.notes)


def _may_be_guesses(right: Array, classes: int | None) -> bool:
    """Within two standard errors of chance. Any model at all would keep such an accuracy."""
    chance = 1 / classes if classes else 0.0
    return not right.all() and right.mean() <= chance + 2 * math.sqrt(chance * (1 - chance) / len(right))


def _cosine(one: Array, other: Array) -> float:
    if np.array_equal(one, other):
        return 1.0
    one, other = one.astype(np.float64), other.astype(np.float64)
    return float(one @ other / (np.linalg.norm(one) * np.linalg.norm(other) or 1))


def class_names(model: Model) -> dict[int, str]:
    """From the config.json that came with the model, if one did and it names them."""
    with contextlib.suppress(WorkbenchError, ValueError, KeyError, AttributeError, TypeError):
        if path := companion(model, "config.json"):
            return {int(key): str(name) for key, name in json.loads(read_text(path))["id2label"].items()}
    return {}
