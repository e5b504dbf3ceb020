"""Deciding whether a candidate computes what the original does."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from workbench.errors import LoadError, RunError
from workbench.graph import kv_cache, nbits, walk
from workbench.jobs.bench import Bench, Staged
from workbench.measure import accuracy, probes, runs, stand_ins
from workbench.measure.accuracy import Accuracy, Difference, OutputError
from workbench.measure.inputs import InputSet
from workbench.measure.tolerance import Tolerance
from workbench.model import Model
from workbench.progress import Progress
from workbench.runtime.sessions import Target
from workbench.runtime.stored import Stored


@dataclass(frozen=True, eq=False)
class Case:
    inputs: InputSet
    reference: Stored
    own_error: dict[str, Difference]  # the original's, on the provider; empty where it does not run there


class Verifier:
    """Runs the reference once: the original on the CPU provider, with its graph optimisations off."""

    def __init__(
        self, bench: Bench, original: Model, input_sets: Sequence[InputSet], progress: Progress
    ) -> None:
        self._bench, self._cases = bench, list[Case]()
        self.failure: str | None = None
        self._original = bench.stage(self._repeatable(original), progress)
        self._reference = Target(self._original.stock.path, optimized=False)
        self._in_numpy = False
        for position, inputs in enumerate(input_sets):
            progress.report("Running the reference", position / len(input_sets))
            reference = bench.new_store()
            try:
                run = self._run_reference if position else self._find_reference
                is_usable = run(inputs, reference, progress)
            except RunError as error:
                if position == 0:
                    self.failure = f"The original gives no reference. {error}"
                    return
                continue  # we chose these sizes, and not every model takes them
            if is_usable:
                self._cases.append(Case(inputs, reference, self._own_error(inputs, reference, progress)))
            elif position == 0:
                self.failure = "The original gives only NaN on these inputs. Give it others in an .npz file."
                return

    def verify(self, model: Model, tolerance: Tolerance, progress: Progress) -> Accuracy:
        sets = tuple(case.inputs.dims for case in self._cases)
        draft = Accuracy(
            "error", "", tolerance=tolerance.rel_l2, tolerance_basis=tolerance.basis, input_sets=sets
        )
        if self.failure:
            return replace(draft, reason=self.failure)
        candidate = self._bench.stage(self._repeatable(model), progress)
        try:
            judged = [list(self._judge(candidate, case, tolerance, progress)) for case in self._cases]
        except RunError as error:
            return replace(draft, verdict="fail", reason=f"The second model does not run. {error}")
        result = accuracy.conclude((output for outputs in judged for output in outputs), draft)
        if result.verdict == "pass":
            return self._check_range(candidate, result, progress)
        if stand_ins.random_nodes(candidate.model.ir):
            return replace(
                result, verdict="error", reason="The model draws random numbers that cannot be fixed."
            )
        case = next(
            c for c, outputs in zip(self._cases, judged, strict=True) if not all(o.passed for o in outputs)
        )
        if self._original_is_as_far_off(result):
            return self._judge_unoptimized(candidate, result, tolerance, progress)
        return replace(result, first_divergence=self._locate(candidate, case, tolerance, progress))

    def _repeatable(self, model: Model) -> Model:
        if not stand_ins.random_nodes(model.ir) or not (fixed := stand_ins.with_fixed_noise(model.ir)):
            return model
        self._bench.note(
            "Accuracy was judged with the random operators' noise fixed, the same in both models."
        )
        return Model(fixed, model.origin)

    def _run_reference(self, inputs: InputSet, into: Stored, progress: Progress) -> bool:
        feed = self._bench.feed(inputs, self._original.model)
        return self._bench.worker.call(
            runs.make_reference, progress, self._reference, feed, into, self._in_numpy
        )

    def _find_reference(self, inputs: InputSet, into: Stored, progress: Progress) -> bool:
        """The first run, which settles on the original as it is, with dense layers, or in NumPy."""
        model, refusal = self._original.model.ir, None
        layers = [node for node in walk.nodes(model.graph) if nbits.is_nbits(node)]
        if not any(map(nbits.runtime_misreads, layers)):
            try:
                return self._run_reference(inputs, into, progress)
            except RunError as error:
                refusal = error
        if layers:
            self._reference = replace(
                self._reference, path=self._bench.file(stand_ins.with_dense_layers(model))
            )
            with contextlib.suppress(RunError):
                is_usable = self._run_reference(inputs, into, progress)
                self._bench.note(
                    "The CPU provider refuses or misreads a MatMulNBits: NumPy's is the reference."
                )
                return is_usable
        if refusal and not isinstance(refusal, LoadError):
            raise refusal
        self._in_numpy = True
        try:
            is_usable = self._run_reference(inputs, into, progress)
        except RunError as error:
            raise refusal or error from None
        self._bench.note("The CPU provider cannot load the original: ONNX's evaluator is the reference.")
        return is_usable

    def _own_error(self, inputs: InputSet, reference: Stored, progress: Progress) -> dict[str, Difference]:
        try:
            return self._errors(self._original.best, self._original.model, inputs, reference, progress)
        except RunError:
            return {}

    def _errors(
        self, target: Target, model: Model, inputs: InputSet, reference: Stored, progress: Progress
    ) -> dict[str, Difference]:
        exact, feed = self._bench.exact(target), self._bench.feed(inputs, model)
        caches = (kv_cache.find(one.ir) for one in (self._original.model, model))
        used = {
            name: inputs.total for cache in caches if cache.static_length for name in cache.names.values()
        }
        return self._bench.worker.call(runs.errors, progress, exact, feed, reference, used)

    def _judge(
        self, candidate: Staged, case: Case, tolerance: Tolerance, progress: Progress
    ) -> Iterator[OutputError]:
        progress.report("Checking accuracy", self._cases.index(case) / len(self._cases))
        stock = after = self._errors(candidate.stock, candidate.model, case.inputs, case.reference, progress)
        if candidate.fused:
            after = self._errors(candidate.fused, candidate.model, case.inputs, case.reference, progress)
        for name in after:
            yield accuracy.judge(name, after[name], stock[name], case.own_error.get(name), tolerance.rel_l2)

    def _original_is_as_far_off(self, result: Accuracy) -> bool:
        """Whether the provider alone moves each failed output as much, as with a chaotic model."""
        if any(map(nbits.runtime_misreads, walk.nodes(self._original.model.ir.graph))):
            return False
        return all(
            o.rel_l2 and o.before_rel_l2 and max(o.rel_l2 / 2, accuracy.OWN_ERROR_LIMIT) < o.before_rel_l2
            for o in result.outputs
            if not o.passed
        )

    def _judge_unoptimized(
        self, candidate: Staged, result: Accuracy, tolerance: Tolerance, progress: Progress
    ) -> Accuracy:
        """Run the candidate just as the reference was run, which leaves only the rewrite to blame."""
        plain = Target(candidate.stock.path, optimized=False)
        own = max(output.before_rel_l2 or 0.0 for output in result.outputs)
        context = f"The original itself is off by {own:.1e} as this provider runs it"
        with contextlib.suppress(RunError):
            found = [
                self._errors(plain, candidate.model, c.inputs, c.reference, progress) for c in self._cases
            ]
            if (
                error := accuracy.worst(d for errors in found for d in errors.values())
            ).severity <= tolerance.rel_l2:
                reason = (
                    f"{context}. Run as the reference is, the rewritten model is off by {error.rel_l2:.1e}."
                )
                outputs = tuple(replace(output, passed=True) for output in result.outputs)
                return replace(result, verdict="pass", reason=reason, outputs=outputs)
        return replace(
            result, verdict="error", reason=f"{context}, so a rewrite cannot be judged by its outputs."
        )

    def _check_range(self, candidate: Staged, result: Accuracy, progress: Progress) -> Accuracy:
        before, after = self._original.model, candidate.model
        if self._bench.provider != "cpu" or not (narrowed := probes.narrowed_tensors(before.ir, after.ir)):
            return result
        progress.report("Checking the range of fp16 tensors", 1.0)
        feed = self._bench.feed(self._cases[0].inputs, after)
        try:
            node = self._bench.worker.call(probes.first_overflow, progress, candidate.stock, feed, narrowed)
        except RunError as error:
            return replace(
                result, verdict="error", reason=f"The range of the fp16 tensors is unknown. {error}"
            )
        if node is None:
            return result
        reason = f"{node} overflows fp16. The CPU hides that by computing in fp32, but a GPU will not."
        return replace(result, verdict="fail", reason=reason, first_divergence=node)

    def _locate(self, candidate: Staged, case: Case, tolerance: Tolerance, progress: Progress) -> str | None:
        before, after = self._original.model, candidate.model
        pair = [
            (self._reference, self._bench.feed(case.inputs, before)),
            (self._bench.exact(candidate.best), self._bench.feed(case.inputs, after)),
        ]
        shared = probes.shared_tensors(before.ir, after.ir)
        try:
            return self._bench.worker.call(probes.first_divergence, progress, pair, shared, tolerance.rel_l2)
        except RunError:
            return None  # the verdict stands without it
