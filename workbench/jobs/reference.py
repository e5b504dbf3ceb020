"""The outputs that a rewrite must keep, and how far a run is from them."""

import contextlib
import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from workbench.errors import LoadError, RunError
from workbench.graph import nbits, walk
from workbench.interface import Role
from workbench.jobs.runner import Runner, Staged
from workbench.measure import own_cache, runs, stand_ins
from workbench.measure.accuracy import Difference
from workbench.measure.inputs import InputMaker, InputSet
from workbench.measure.probes import Run
from workbench.measure.runs import Content
from workbench.model import Model
from workbench.progress import Progress
from workbench.runtime.sessions import Target
from workbench.runtime.stored import Stored


@dataclass(frozen=True, eq=False)
class Case:
    inputs: InputSet
    outputs: Stored
    is_blank: bool
    own_error: dict[str, Difference]  # the original's, on the provider; empty where it does not run there


class Reference:
    """The original on the CPU provider, with its graph optimisations off, run once on each input set."""

    def __init__(
        self, runner: Runner, original: Model, input_sets: Sequence[InputSet], progress: Progress
    ) -> None:
        self._runner, self.source, self._in_numpy = runner, original, False
        self.cases: list[Case] = []
        self.failure: str | None = None
        self.original = runner.stage(self.repeatable(original), progress)
        self.target = Target(self.original.stock.path, optimized=False)
        nodes = list(walk.nodes(original.ir.graph))
        self.is_misread = any(map(nbits.runtime_misreads, nodes))
        # After a row's end, this operator writes zeros on the CPU, and keeps the past on CUDA.
        self._has_ragged_cache = any(node.op_type == "GroupQueryAttention" for node in nodes)
        if any(map(nbits.is_prepacked, nodes)):
            self.failure = (
                "The original gives no reference: its weights are prepacked, and only CUDA reads those."
            )
            return
        for position, inputs in enumerate(input_sets):
            progress.report("Running the reference", position / len(input_sets))
            try:
                self.cases.append(self._case_or_fallback(inputs, progress))
            except RunError as error:
                if position == 0:  # the other sizes are our choice, and not every model takes them
                    self.failure = f"The original gives no reference. {error}"
                    return

    def repeatable(self, model: Model) -> Model:
        if not stand_ins.random_nodes(model.ir):
            return model
        if not (fixed := stand_ins.with_fixed_noise(model.ir, self.source.ir)):
            return model
        self._runner.note(
            "Accuracy was judged with the random operators' noise fixed, the same in both models."
        )
        return Model(fixed, model.origin)

    def errors(self, target: Target, model: Model, case: Case, progress: Progress) -> dict[str, Difference]:
        """By output. `target` runs `model`."""
        exact, feed = self._runner.exact(target), self._runner.feed(case.inputs, model)
        caches = [one.interface.cache for one in (self.original.model, model)]
        used = {
            name: case.inputs.total
            for cache in caches
            if cache.static_length
            for name in cache.names.values()
        }
        scores, presents = self.source.interface.scores, [*self.source.interface.cache.names.values()]
        quantized = {name for cache in caches for name in cache.quantized.values()}
        ragged = presents if self._has_ragged_cache else []
        return self._runner.worker.call(
            runs.errors, progress, exact, feed, case.outputs, used, scores, presents, quantized, ragged
        )

    def runs(self, candidate: Staged, inputs: InputSet) -> tuple[Run, Run | None]:
        """The candidate and the reference, to step through. ONNX's evaluator takes no steps."""
        runner = self._runner
        original = None if self._in_numpy else (self.target, runner.feed(inputs, self.original.model))
        return (runner.exact(candidate.best), runner.feed(inputs, candidate.model)), original

    def with_own_cache(self, progress: Progress) -> "Reference":
        """For a decoder: the same cases, on keys and values that the original has made itself.

        Random keys and values are nothing that a trained model has met. On them a small change to its
        weights moves its logits ten times as far as in use.
        """
        if not self.source.interface.is_decoder:
            return self

        def presents(inputs: InputSet) -> dict[str, Any]:
            self._run(inputs, outputs := self._runner.new_store(), progress)
            names = [*self.source.interface.cache.names.values()]
            return self._runner.worker.call(runs.selected, progress, outputs, names)

        natural, maker = copy.copy(self), InputMaker(self.source)
        natural.cases = list(self.cases)
        for position, case in enumerate(self.cases):
            with contextlib.suppress(RunError):  # then the random cache must do
                if filled := own_cache.filled(self.source, maker, case.inputs, presents):
                    natural.cases[position] = self._case(filled, progress)
                    self._runner.note(
                        "With a lossy pass, accuracy was judged on a cache that the model filled itself."
                    )
        return natural

    def rounding_noise(self, progress: Progress) -> float:
        """How far the outputs move when only the rounding changes. Quantised activations can amplify that."""
        model = self.original.model
        nudged = replace(self.target, path=self._runner.file(stand_ins.with_nudged_weights(model.ir)))
        try:
            found = [
                error for case in self.cases for error in self.errors(nudged, model, case, progress).values()
            ]
        except RunError:
            return 0.0
        return max((error.severity for error in found if not error.problem), default=0.0)

    def nudged_errors(self, case: Case, by: float, progress: Progress) -> dict[str, Difference]:
        """By output, how far the original moves when its inputs and small weights move by this share."""
        model, random = self.original.model, np.random.default_rng(0)
        data = {item.name for item in model.interface.inputs if item.role in (Role.DATA, Role.EMBEDDINGS)}
        floats = {
            name: np.asarray(array * random.uniform(1 - by, 1 + by, array.shape), array.dtype)
            for name, array in case.inputs.arrays.items()
            if name in data and isinstance(array, np.ndarray) and array.dtype.kind == "f"
        }
        nudged = replace(case, inputs=replace(case.inputs, arrays=case.inputs.arrays | floats))
        with self._runner.temporarily(progress), contextlib.suppress(RunError):
            path = self._runner.file(stand_ins.with_nudged_weights(model.ir, by))
            return self.errors(replace(self.target, path=path), model, nudged, progress)
        return {}

    def _case_or_fallback(self, inputs: InputSet, progress: Progress) -> Case:
        try:
            return self._case(inputs, progress)
        except RunError:
            if inputs.fallback is None:
                raise
            return self._case_or_fallback(inputs.fallback(), progress)

    def _case(self, inputs: InputSet, progress: Progress) -> Case:
        outputs = self._runner.new_store()
        content = (self._run if self.cases else self._first_run)(inputs, outputs, progress)
        if content is Content.NAN:
            raise RunError("An output is all NaN on these inputs.")
        case = Case(inputs, outputs, content is Content.BLANK, {})
        with contextlib.suppress(RunError):
            case.own_error.update(self.errors(self.original.best, self.original.model, case, progress))
        return case

    def _run(self, inputs: InputSet, into: Stored, progress: Progress) -> Content:
        feed = self._runner.feed(inputs, self.original.model)
        return self._runner.worker.call(
            runs.make_reference, progress, self.target, feed, into, self._in_numpy
        )

    def _first_run(self, inputs: InputSet, into: Stored, progress: Progress) -> Content:
        """Settle on the original as it is, with dense layers, or in NumPy."""
        model, refusal = self.original.model.ir, None
        if not self.is_misread:
            try:
                return self._run(inputs, into, progress)
            except RunError as error:
                refusal = error
        if any(map(nbits.is_nbits, walk.nodes(model.graph))):
            self.target = replace(self.target, path=self._runner.file(stand_ins.with_dense_layers(model)))
            with contextlib.suppress(RunError):
                content = self._run(inputs, into, progress)
                self._runner.note(
                    "The CPU provider refuses or misreads a MatMulNBits, so NumPy computes that layer for "
                    "the reference."
                )
                return content
        if refusal and not isinstance(refusal, LoadError):
            raise refusal
        self._in_numpy = True
        try:
            content = self._run(inputs, into, progress)
        except RunError as error:
            raise refusal or error from None
        self._runner.note("The CPU provider cannot load the original: ONNX's evaluator is the reference.")
        return content
