"""Score a model and its rewrite on the user's own data, by the measure of their task."""

import math
import re
from collections.abc import Callable, Mapping
from numbers import Integral
from typing import Any

from workbench.errors import RunError, WorkbenchError, check_amount, unknown
from workbench.files import PathLike
from workbench.jobs.bench import Bench
from workbench.jobs.tasks.answering import Answering, span_outputs
from workbench.jobs.tasks.data import Data, read_data
from workbench.jobs.tasks.encoders import Classifying, Embedding
from workbench.jobs.tasks.language import Language, vocabulary_size
from workbench.jobs.tasks.own import Metric, Own
from workbench.jobs.tasks.subject import Ports, Subject
from workbench.jobs.tasks.task import Settings, Task
from workbench.measure.scores import Evaluation
from workbench.model import ModelSource, load
from workbench.progress import Progress

TASKS: dict[str, Callable[[Data, Settings], Task]] = {
    "squad": Answering,
    "perplexity": Language,
    "top-1": Classifying,
    "cosine": Embedding,
}
DEFAULT_MAX_DROP = 0.01


def evaluate(
    before: ModelSource,
    after: ModelSource,
    data: Any,
    task: str | Metric = "auto",
    *,
    tokenizer: PathLike | None = None,
    output: str | None = None,
    window: int | None = None,
    stride: int | None = None,
    limit: int | None = None,
    max_drop: float = DEFAULT_MAX_DROP,
    provider: str = "auto",
    provider_options: Mapping[str, Any] | None = None,
    progress: Progress | None = None,
) -> Evaluation:
    """Run both models over `data`: a text, JSON, CSV or .npz file, a list of texts, or arrays by name.

    `task` is "squad", "perplexity", "top-1", "cosine", or a function `(run, data)` that returns a score.
    Long texts are read in windows of `window` tokens, `stride` apart. `limit` takes only the first examples.
    The verdict is "fail" where the first score is worse by more than `max_drop` of the original's.
    """
    progress = progress or Progress()
    for what, count in (("window", window), ("stride", stride), ("limit", limit)):
        if count is not None and not (isinstance(count, Integral) and count > 0):
            raise WorkbenchError(f"The {what} must be a whole number from 1, not {count!r}.")
    check_amount("drop that is allowed", max_drop)
    progress.report("Reading the data")
    original, tuned = load(before), load(after)
    settings = Settings(Ports(original), Ports(tuned), tokenizer, output, window, stride, limit)
    chosen: Task
    if callable(task):
        name, chosen = "custom", Own(task, data)
    else:
        examples = read_data(data)
        chosen = TASKS[name := _named(task) or _guess(settings)](examples, settings)
    predictions = []
    with Bench(provider, provider_options, progress) as bench:
        sides = ("Before", "first", settings.before), ("After", "second", settings.after)
        for done, (side, ordinal, ports) in enumerate(sides):
            stage = progress.part(done / 2, (done + 1) / 2, f"{side}: ")
            try:
                with bench.temporarily(stage):
                    predictions.append(chosen.predict(Subject(bench, ports, stage)))
            except RunError as error:
                raise RunError(f"The {ordinal} model has no score. {error}") from error
    found = vars(chosen.judge(*predictions))
    found["notes"] = (*bench.notes, *found["notes"])
    passes = tuned.passes_since(original)
    return Evaluation(name, original.name, passes, max_drop=max_drop, environment=bench.environment, **found)


def _named(task: str) -> str | None:
    """The task of this name, however it is spelt; None for "auto"."""
    known = {name.replace("-", ""): name for name in TASKS}
    if (key := re.sub(r"[-_\s]", "", str(task).lower())) not in (*known, "auto"):
        raise unknown("task", task, TASKS)
    return known.get(key)


def _guess(settings: Settings) -> str:
    ports = settings.before
    if span_outputs(ports):
        return "squad"
    name = ports.output(settings.output, "logit|prob|score", "embed|hidden|pool|feature")
    if re.search("embed|hidden|pool|feature", name.lower()):
        return "cosine"
    shape = list(ports.outputs[name].shape or ())
    width = shape[-1] if len(shape) == 3 else None
    is_over_words = isinstance(width, int) and width >= (vocabulary_size(ports) or math.inf)
    if ports.dimensions.has_cache or is_over_words:
        return "perplexity"
    if len(shape) == 2 or re.search("logit|prob|score|label|class", name.lower()):
        return "top-1"
    raise WorkbenchError(f"The output {name!r} does not tell the task. Name one of: {', '.join(TASKS)}.")
