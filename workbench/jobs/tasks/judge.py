"""Choosing a model's task, and scoring any number of its rewrites on it."""

import contextlib
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Self

from workbench.errors import RunError, WorkbenchError, check_amount, unknown
from workbench.files import PathLike
from workbench.jobs.runner import Runner
from workbench.jobs.tasks.answering import Answering, span_outputs
from workbench.jobs.tasks.data import Data, read_data
from workbench.jobs.tasks.encoders import Classifying, Closeness, Embedding, class_names
from workbench.jobs.tasks.language import CALIBRATION_TOKENS, JUDGED_TOKENS, Language, vocabulary_size
from workbench.jobs.tasks.media import is_media, read_media
from workbench.jobs.tasks.own import Metric, Own
from workbench.jobs.tasks.own_text import OwnText
from workbench.jobs.tasks.subject import Ports, Subject
from workbench.jobs.tasks.task import DataTask, Samples, Settings, Task
from workbench.jobs.tasks.transcribing import Transcribing
from workbench.measure.scores import Evaluation
from workbench.model import Model
from workbench.progress import Progress

TASKS: dict[str, Callable[[Data, Settings], DataTask]] = {
    "squad": Answering,
    "perplexity": Language,
    "top-1": Classifying,
    "cosine": Embedding,
    "closeness": Closeness,
}
WER = "wer"  # of an encoder and a decoder, which reads its own data
DEFAULT_MAX_DROP = 0.01
USUAL_EXAMPLES = 1000


class Judge:
    """Open it with `with`. The original runs once, and the worker lasts from one rewrite to the next."""

    def __init__(
        self,
        name: str,
        task: Task,
        original: Ports,
        max_drop: float,
        provider: str,
        provider_options: Mapping[str, Any] | None,
        notes: tuple[str, ...] = (),
    ) -> None:
        check_amount("drop that is allowed", max_drop)
        self.name, self.max_drop, self._task, self._original = name, max_drop, task, original
        self._place, self._cleanup = (provider, provider_options), contextlib.ExitStack()
        self._notes = notes
        self._runner: Runner | None = None
        self._expected: list[Any] = []

    @classmethod
    def on_own_text(
        cls, before: Model, after: Model, max_drop: float, provider: str, options: Mapping[str, Any] | None
    ) -> Self:
        settings = Settings(Ports(before), Ports(after))
        return cls("own text", OwnText(settings), settings.before, max_drop, provider, options)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    def prepare(self, progress: Progress) -> None:
        """Run the original, unless that has been done."""
        if not self._expected:
            self._expected.append(self._predict(self._original, "first", progress.part(0, 1, "Before: ")))

    def evaluate(self, model: Model, progress: Progress) -> Evaluation:
        middle, original = 0 if self._expected else 0.5, self._original.model
        self.prepare(progress.part(0, middle))
        predicted = self._predict(Ports(model), "second", progress.part(middle, 1, "After: "))
        assert self._runner
        found = vars(self._task.judge(self._expected[0], predicted))
        found["notes"] = (*self._runner.notes, *self._notes, *found["notes"])
        passes, where = model.passes_since(original), self._runner.environment
        return Evaluation(
            self.name, original.name, passes, max_drop=self.max_drop, environment=where, **found
        )

    def _predict(self, ports: Ports, ordinal: str, progress: Progress) -> Any:
        self._runner = self._runner or self._cleanup.enter_context(Runner(*self._place, progress))
        try:
            with self._runner.temporarily(progress):
                return self._task.predict(Subject(self._runner, ports, progress))
        except RunError as error:
            raise RunError(f"The {ordinal} model has no score. {error}") from error


@dataclass(frozen=True)
class UserData:
    """The user's examples, and how to read them. The fields are `evaluate`'s arguments."""

    data: Any
    task: str | Metric = "auto"
    tokenizer: PathLike | None = None
    output: str | None = None
    window: int | None = None
    stride: int | None = None
    limit: int | None = None
    is_for_a_recipe: bool = False  # then any model has a task, and a large file is not read to its end

    def __post_init__(self) -> None:
        for what in ("window", "stride", "limit"):
            if (count := getattr(self, what)) is not None and not (
                isinstance(count, Integral) and int(count) > 0
            ):
                raise WorkbenchError(f"The {what} must be a whole number from 1, not {count!r}.")

    def samples(self, model: Model, hold_out: bool) -> Samples:
        """Inputs to calibrate on. With `hold_out`, only those that `judge` can leave out."""
        if callable(self.task):
            raise WorkbenchError("Only your function can read this data. Calibrate first, with calibrate.")
        return self._read(Ports(model), Ports(model), calibrates=True)[1].set_aside(hold_out)

    def judge(
        self,
        before: Model,
        after: Model,
        max_drop: float,
        provider: str,
        provider_options: Mapping[str, Any] | None,
        hold_out: bool = False,
    ) -> Judge:
        """With `hold_out`, it leaves out the examples that `samples` gives."""
        ports = Ports(before)
        if callable(self.task):
            return Judge("custom", Own(self.task, self.data), ports, max_drop, provider, provider_options)
        name, task, notes = self._read(ports, Ports(after), hold_out)
        if hold_out:
            task.set_aside(hold_out=True)
        return Judge(name, task, ports, max_drop, provider, provider_options, notes)

    def _read(self, before: Ports, after: Ports, calibrates: bool) -> tuple[str, DataTask, tuple[str, ...]]:
        """The task's name, the task, and the notes on its data."""
        limit, is_pair = self.limit, before.model.interface.has_encoder
        name = _named(str(self.task)) or (WER if is_pair else None)
        examples = None if name == WER or is_media(self.data) else read_data(self.data)
        name = name or _guess(before, self.output, self.is_for_a_recipe)
        if self.is_for_a_recipe and limit is None:
            limit = (
                JUDGED_TOKENS + CALIBRATION_TOKENS * calibrates if name == "perplexity" else USUAL_EXAMPLES
            )
        settings = Settings(before, after, self.tokenizer, self.output, self.window, self.stride, limit)
        if name == WER:
            return name, Transcribing(self.data, settings), ()
        examples = examples or read_media(self.data, before.model, class_names(before.model).values(), limit)
        return name, TASKS[name](examples, settings), examples.notes


def _named(task: str) -> str | None:
    """The task of this name, however it is spelt; None for "auto"."""
    known = {name.replace("-", ""): name for name in (*TASKS, WER)}
    if (key := re.sub(r"[-_\s]", "", task.lower())) not in (*known, "auto"):
        raise unknown("task", task, known.values())
    return known.get(key)


def _guess(ports: Ports, output: str | None, must_find: bool) -> str:
    if span_outputs(ports):
        return "squad"
    name = ports.output(output, "logit|prob|score", "embed|hidden|pool|feature")
    if re.search("embed|hidden|pool|feature", name.lower()):
        return "cosine"
    shape = list(ports.outputs[name].shape or ())
    width = shape[-1] if len(shape) == 3 else None
    is_over_words = isinstance(width, int) and width >= (vocabulary_size(ports) or width + 1)
    if ports.dimensions.has_cache or is_over_words:
        return "perplexity"
    if len(shape) == 2 or re.search("logit|prob|score|label|class", name.lower()):
        return "top-1"
    if must_find:
        return "closeness"
    raise WorkbenchError(
        f"The task cannot be guessed from the output {name!r}. Name one of: {', '.join(TASKS)}."
    )
