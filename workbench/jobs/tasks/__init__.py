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
    """Score two models on your own data.

    `data` is a text, JSON, CSV or .npz file, a folder of images or sounds, a list of texts, or arrays by
    name. `limit` takes only the first examples.
    `task` is "squad", "perplexity", "top-1", "cosine", "closeness", "wer", or your own function `(run,
    data)`. Long texts are read in windows of `window` tokens that start `stride` tokens apart.
    The verdict is "fail" if the first score becomes worse by more than the share `max_drop`.
    """
    progress = progress or Progress()
    user = UserData(data, task, tokenizer, output, window, stride, limit)
    check_amount("drop that is allowed", max_drop)
    progress.report("Reading the data")
    original, tuned = load(before), load(after)
    with user.judge(original, tuned, max_drop, provider, provider_options) as judge:
        return judge.evaluate(tuned, progress)
