"""A metric that the user wrote. It runs in the caller's process, and the models in the worker."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from workbench.errors import RunError, WorkbenchError
from workbench.graph.arrays import Array
from workbench.jobs.tasks.subject import Subject
from workbench.jobs.tasks.task import Findings
from workbench.measure.scores import Paired

Run = Callable[[Mapping[str, Any]], dict[str, Any]]
Metric = Callable[[Run, Any], Any]


class Own:
    def __init__(self, metric: Metric, data: Any) -> None:
        self._metric, self._data, self._name = metric, data, getattr(metric, "__name__", "score").strip("<>")

    def predict(self, subject: Subject) -> dict[str, Array]:
        subject.reach(f"Running {self._name}", 0)
        result = self._metric(subject.run, self._data)
        named = result if isinstance(result, Mapping) and result else {self._name: result}
        return {str(name): self._figures(name, value) for name, value in named.items()}

    def judge(self, before: dict[str, Array], after: dict[str, Array]) -> Findings:
        sizes = [{name: len(values) for name, values in side.items()} for side in (before, after)]
        if sizes[0] != sizes[1]:
            raise WorkbenchError(
                f"{self._name} gave the two models different kinds of score: {sizes[0]}, {sizes[1]}."
            )
        pairs = {name: Paired(values, after[name]) for name, values in before.items()}
        first = next(iter(pairs.values()))
        scores = tuple(paired.mean(name) for name, paired in pairs.items())
        examples, curve = (len(first), first.curve()) if len(first) > 1 else (None, None)
        return Findings(scores, examples, "example", f"Scored by {self._name}; higher is better.", (), curve)

    def _figures(self, name: str, value: Any) -> Array:
        figures = np.asarray(value)
        if figures.dtype.kind not in "biuf" or figures.ndim > 1 or not figures.size:
            raise WorkbenchError(
                f"{self._name} must return a number, a list of numbers or a dict of those, not {value!r:.60}."
            )
        if not np.isfinite(figures).all():
            raise RunError(f"Its score {name!r} is NaN or Inf.")
        return figures.reshape(-1)
