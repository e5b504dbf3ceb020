"""Deciding whether a candidate computes what the original does."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from workbench.errors import RunError
from workbench.jobs.bench import Bench
from workbench.jobs.reference import Case, Reference
from workbench.measure import accuracy, blame, probes, stand_ins
from workbench.measure.accuracy import Accuracy, Difference, OutputError
from workbench.measure.inputs import InputSet
from workbench.measure.probes import Trace
from workbench.measure.tolerance import FLOAT32, Tolerance
from workbench.model import Model
from workbench.progress import Progress
from workbench.runtime.sessions import Target


def verify(
    bench: Bench, reference: Reference, model: Model, tolerance: Tolerance, progress: Progress
) -> Accuracy:
    return verify_and_trace(bench, reference, model, tolerance, progress)[0]


def verify_and_trace(
    bench: Bench, reference: Reference, model: Model, tolerance: Tolerance, progress: Progress
) -> tuple[Accuracy, InputSet | None, Trace | None]:
    """With the verdict come the inputs on which the model failed, and their trace if one was made."""
    used = tolerance
    if tolerance.may_widen and not (reference.failure or reference.is_misread):
        used = tolerance.widened(reference.rounding_noise(progress))
    sets = tuple(case.inputs.dims for case in reference.cases)
    draft = Accuracy("error", "", tolerance=used.rel_l2, tolerance_basis=used.basis, input_sets=sets)
    if reference.failure:
        return replace(draft, reason=reference.failure), None, None
    verification = _Verification(bench, reference, model, used.rel_l2, progress)
    result = verification.decide(draft)
    is_coarse = used is not tolerance and (result.worst_rel_l2 or 0.0) > FLOAT32
    if result.verdict == "pass" and is_coarse:
        result = replace(result, caveat=result.caveat or "coarse")
    return result, verification.failing, verification.trace


@dataclass(frozen=True)
class _Judged:
    """One output on one input set."""

    case: Case
    output: OutputError
    severity: float

    @property
    def original_is_as_far_off(self) -> bool:
        """Whether the provider alone moves the output as much, as with a chaotic model."""
        own = self.case.own_error.get(self.output.name, Difference()).severity
        return own > accuracy.OWN_ERROR_LIMIT and own >= self.severity / 2


class _Verification:
    def __init__(
        self, bench: Bench, reference: Reference, model: Model, tolerance: float, progress: Progress
    ) -> None:
        self._bench, self._reference, self._tolerance, self._progress = bench, reference, tolerance, progress
        self._candidate = bench.stage(reference.repeatable(model), progress)
        self._is_alone = model is reference.source
        self.failing: InputSet | None = None
        self.trace: Trace | None = None

    def decide(self, draft: Accuracy) -> Accuracy:
        cases, judged = self._reference.cases, list[_Judged]()
        for position, case in enumerate(cases):
            self._progress.report("Checking accuracy", position / len(cases))
            try:
                judged += self._judge(case)
            except RunError as error:
                self.failing = case.inputs
                if not case.own_error:
                    which = "The model does not run" if self._is_alone else "Neither model runs"
                    return replace(draft, reason=f"{which} on this provider. {error}")
                reason = f"The second model does not run. {error}{self._sizes_of(case)}"
                return replace(draft, verdict="fail", reason=reason)
        result = accuracy.conclude((one.output for one in judged), draft)
        if failed := [one for one in judged if not one.output.passed]:
            result = self._explain(result, failed)
        elif all(case.is_blank for case in cases):
            reason = f"{result.reason} But they are empty, zero or infinite: try real inputs."
            result = replace(result, reason=reason, caveat="blank outputs")
        return self._check_range(result) if result.verdict == "pass" else result

    def _errors(self, target: Target, case: Case) -> dict[str, Difference]:
        return self._reference.errors(target, self._candidate.model, case, self._progress)

    def _judge(self, case: Case) -> list[_Judged]:
        stock = self._errors(self._candidate.stock, case)
        after = self._errors(self._candidate.fused, case) if self._candidate.fused else stock
        return [
            _Judged(
                case,
                accuracy.judge(name, after[name], stock[name], case.own_error.get(name), self._tolerance),
                max(after[name].severity, stock[name].severity),
            )
            for name in after
        ]

    def _explain(self, result: Accuracy, failed: Sequence[_Judged]) -> Accuracy:
        if stand_ins.random_nodes(self._candidate.model.ir):
            return replace(
                result, verdict="error", reason="The model draws random numbers that cannot be fixed."
            )
        if not self._reference.is_misread and all(one.original_is_as_far_off for one in failed):
            return self._judge_unoptimized(result)
        case = failed[0].case
        return replace(
            result, reason=result.reason + self._sizes_of(case), first_divergence=self._locate(case)
        )

    def _sizes_of(self, case: Case) -> str:
        """A sentence for a fault that the sizes in the report would not show."""
        if case.inputs.dims == self._reference.cases[0].inputs.dims:
            return ""
        return f" This shows at {', '.join(f'{label}={size}' for label, size in case.inputs.dims.items())}."

    def _judge_unoptimized(self, result: Accuracy) -> Accuracy:
        """Run the candidate just as the reference was run, which leaves only the rewrite to blame."""
        cases, plain = self._reference.cases, Target(self._candidate.stock.path, optimized=False)
        own = accuracy.worst(error for case in cases for error in case.own_error.values())
        context = f"As this provider runs it, the original itself {_how_far(own)}"
        unjudged = replace(result, verdict="error", reason=f"{context}, so a rewrite cannot be judged.")
        try:
            found = [self._errors(plain, case) for case in cases]
        except RunError:
            return unjudged
        errors = {name: accuracy.worst(one[name] for one in found) for name in found[0]}
        if (worst := accuracy.worst(errors.values())).severity > self._tolerance:
            reason = f"{unjudged.reason} Run as the reference is, the second model {_how_far(worst)}."
            return replace(unjudged, reason=reason)
        kernel = " The fused kernel could not be checked." if self._candidate.fused else ""
        return replace(
            result,
            verdict="pass",
            caveat="on the CPU with optimisations off only",
            reason=f"Run as the reference is, the second model {_how_far(worst)}. {context}, "
            f"so the errors there say nothing about the rewrite.{kernel}",
            outputs=_resting_on(errors, result.outputs),
        )

    def _check_range(self, result: Accuracy) -> Accuracy:
        before, after = self._reference.original.model, self._candidate.model
        if self._bench.provider != "cpu" or not probes.narrows(before.ir, after.ir):
            return result
        case = self._reference.cases[0]
        trace = self._follow(case, alone=True)
        if blame.first_overflow(trace):  # unless the original has the same Inf
            trace = self._follow(case)
        if overflow := blame.first_overflow(trace):
            node = overflow.node
            reason = f"{node} overflows fp16. The CPU hides that by computing in fp32, but a GPU will not."
            return replace(result, verdict="fail", reason=reason, first_divergence=node, caveat=None)
        if trace.failure:
            reason = f"The range of the fp16 tensors is unknown. {trace.failure}"
            return replace(result, verdict="error", reason=reason, caveat=None)
        return result

    def _locate(self, case: Case) -> str | None:
        found = blame.first_divergence(self._follow(case), self._tolerance)
        return found.node if found else None

    def _follow(self, case: Case, alone: bool = False) -> Trace:
        run, original = self._reference.runs(self._candidate, case.inputs)
        try:
            trace = self._bench.worker.call(
                probes.trace, self._progress.part(1, 1), run, None if alone else original
            )
        except RunError as error:
            return Trace({}, {}, failure=str(error))
        if not alone:
            self.failing, self.trace = case.inputs, trace
        return trace


def _how_far(error: Difference) -> str:
    if error.problem:
        return f"has an output that {error.problem}"
    return f"is off by {error.rel_l2:.1e}" if error.max_abs else "is identical to it"


def _resting_on(errors: Mapping[str, Difference], outputs: Sequence[OutputError]) -> tuple[OutputError, ...]:
    return tuple(replace(o, passed=True, unoptimized_rel_l2=errors[o.name].rel_l2) for o in outputs)
