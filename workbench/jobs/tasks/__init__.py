"""Score a model and its rewrite on the user's own data, by the measure of their task."""

from collections.abc import Mapping
from typing import Any

from workbench.errors import check_amount
from workbench.files import PathLike
from workbench.jobs.tasks.judge import DEFAULT_MAX_DROP, TASKS, UserData
from workbench.jobs.tasks.own import Metric
from workbench.measure.scores import Evaluation
from workbench.model import ModelSource, load
from workbench.progress import Progress

__all__ = ["DEFAULT_MAX_DROP", "TASKS", "evaluate"]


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

    `task` is "squad", "perplexity", "top-1", "cosine", "closeness", "wer", or a function `(run, data)` that
    scores. `data` may also be a folder of images or sounds.
    Long texts are read in windows of `window` tokens, `stride` apart. `limit` takes only the first examples.
    The verdict is "fail" where the first score is worse by more than `max_drop` of the original's.
    """
    progress = progress or Progress()
    user = UserData(data, task, tokenizer, output, window, stride, limit)
    check_amount("drop that is allowed", max_drop)
    progress.report("Reading the data")
    original, tuned = load(before), load(after)
    with user.judge(original, tuned, max_drop, provider, provider_options) as judge:
        return judge.evaluate(tuned, progress)
