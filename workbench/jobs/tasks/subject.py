"""A model under evaluation: it takes examples, whatever sizes and extra inputs it insists on."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from workbench.errors import RunError, WorkbenchError, unknown
from workbench.graph.arrays import Array
from workbench.interface import Input, Kind, Role
from workbench.jobs.runner import Runner
from workbench.jobs.tasks.data import Arrays
from workbench.measure import user_inputs
from workbench.measure.inputs import Draw, InputMaker, InputSet
from workbench.model import Model
from workbench.progress import Progress
from workbench.runtime import host, tensors
from workbench.runtime.sessions import Target

T = TypeVar("T")
_NOT_GUESSED = (Role.TOKENS, Role.EMBEDDINGS, Role.DATA)


class Ports:
    """What a model takes and gives."""

    def __init__(self, model: Model) -> None:
        self.model, self._maker = model, InputMaker(model)
        self.dimensions = self._maker.dimensions
        self.outputs = {value.name or "": value for value in model.ir.graph.outputs}
        self.types = self._input(lambda item: item.role is Role.TOKEN_TYPES)
        self.tokens = self._input(lambda item: item.role is Role.TOKENS)
        self.mask = self._input(lambda item: item.role is Role.MASK and len(item.axes or ()) == 2)

    @property
    def fixed_batch(self) -> int | None:
        main = self.tokens or max(self.dimensions.inputs, key=lambda item: len(item.axes or ()), default=None)
        return _fixed(main, 0) if main else None

    @property
    def fixed_length(self) -> int | None:
        return _fixed(self.tokens, -1) if self.tokens else None

    @property
    def longest(self) -> int | None:
        """The most tokens that are known to fit."""
        fixed = None if self.dimensions.has_cache else self.fixed_length
        known = (fixed, self.dimensions.capacity, self.dimensions.position_table.safe)
        return min(filter(None, known), default=None)

    def output(self, asked: str | None, *patterns: str) -> str:
        """The output that was asked for, or the one that the earliest pattern finds, or the first."""
        if asked is not None and asked not in self.outputs:
            raise unknown("output", asked, self.outputs)
        found = (name for pattern in patterns for name in self.outputs if re.search(pattern, name.lower()))
        return asked or next(found, next(iter(self.outputs)))

    def for_tokens(self, ids: Sequence[int], types: Sequence[int], pad_id: int) -> Arrays:
        """The inputs for one sequence."""
        if self.tokens is None:
            raise WorkbenchError(f"{self.model.name} takes no token ids. Give its inputs as an .npz file.")
        room = (0, max(0, (self.fixed_length or 0) - len(ids)))
        rows = [
            (self.tokens, np.pad(ids, room, constant_values=pad_id)),
            (self.types, np.pad(types, room)),
            (self.mask, np.pad(np.ones(len(ids)), room)),
        ]
        return {item.name: row[None].astype(item.dtype.numpy()) for item, row in rows if item}

    def completed(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """In the model's types, with what follows from the tokens: a mask, positions, an empty cache."""
        arrays = user_inputs.read(given, self.model.ir)
        missing = [item for item in self.dimensions.inputs if item.name not in arrays]
        if not missing:
            return InputSet({}, arrays, 0).for_model(self.model)
        ids = arrays.get(self.tokens.name) if self.tokens else None
        has_past = any(item.role is Role.CACHE and item.name in arrays for item in self.dimensions.inputs)
        for item in missing:
            if ids is None or has_past or item.role in _NOT_GUESSED:
                raise WorkbenchError(f"The data has nothing for the input {item.name!r}.")
        assert ids is not None
        if self.types:
            arrays.setdefault(self.types.name, np.zeros_like(ids))
        sizes = self.dimensions.solve({}, {Kind.BATCH: len(ids), Kind.NEW: ids.shape[-1], Kind.PAST: 0})
        return self._maker.generate(sizes, Draw(), arrays).for_model(self.model)

    def _input(self, fits: Callable[[Input], bool]) -> Input | None:
        return next(filter(fits, self.dimensions.inputs), None)


class Subject:
    """It runs in the runner's worker: with the fused kernel where there is one, and without TF32."""

    def __init__(self, runner: Runner, ports: Ports, progress: Progress) -> None:
        self.ports, self._progress, self.runner = ports, progress, runner
        self._target = replace(runner.exact(runner.stage(ports.model, progress).best), spins=False)
        self.step, self._batch = progress, ports.fixed_batch

    def reach(self, activity: str, fraction: float, until: float | None = None) -> None:
        """Report progress. What the worker reports from now on stays at this point, or goes on `until`."""
        self.step = self._progress.part(fraction, until or fraction)
        self.step.report(activity)

    def through(self, items: Sequence[T], activity: str, end: float = 1) -> Iterator[T]:
        for done, item in enumerate(items):
            if not done % max(1, len(items) // 100):
                self.reach(f"{activity}, {done + 1:,} of {len(items):,}", end * done / len(items))
            yield item

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """`function(progress, target, *arguments)` in the worker."""
        return self.runner.worker.call(function, self.step, self._target, *arguments)

    def run(self, inputs: Mapping[str, Any], outputs: Sequence[str] = ()) -> dict[str, Any]:
        results: dict[str, Any] = self.call(_run, self.ports.completed(inputs), outputs)
        return results

    def rows(self, inputs: Arrays, outputs: Sequence[str]) -> list[Array]:
        """These outputs, for any number of rows."""

        def run(chosen: Array) -> list[Array]:
            results = self.run({name: array[chosen] for name, array in inputs.items()}, outputs)
            for name, value in results.items():
                if not isinstance(value, np.ndarray) or value.shape[:1] != chosen.shape:
                    raise WorkbenchError(f"The output {name!r} does not have one row for each example.")
            return list(results.values())

        return list(map(_checked, outputs, self.in_batches(len(next(iter(inputs.values()))), run)))

    def in_batches(self, count: int, run: Callable[[Array], list[Array]]) -> list[Array]:
        """What `run` gives for rows 0 to `count`, joined. A fixed batch is filled with copies of the last."""
        size = self._batch or count
        try:
            parts = [run(np.arange(at, at + size).clip(max=count - 1)) for at in range(0, count, size)]
        except RunError as error:
            if self._batch or count == 1:
                raise
            self._batch = 1
            self.runner.note(f"A model took its examples only one at a time. On {count} at once: {error}")
            return self.in_batches(count, run)
        return [np.concatenate(arrays)[:count] for arrays in zip(*parts, strict=True)]


def _checked(name: str, values: Array) -> Array:
    if values.dtype.kind not in "fV":
        return values
    values = values.astype(np.float32)
    if not (values < np.inf).all():  # -inf is how a class is ruled out
        raise RunError(f"Its output {name!r} holds NaN or Inf.")
    return values


def _fixed(item: Input, axis: int) -> int | None:
    return size if item.axes and isinstance(size := item.axes[axis], int) else None


def _run(progress: Progress, target: Target, feed: dict[str, Any], names: Sequence[str]) -> dict[str, Any]:
    outputs = tensors.run(host.opened(target), feed)
    return {name: outputs[name] for name in names or outputs}
