"""Deciding whether a candidate computes what the original does."""

import contextlib
import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import onnx_ir as ir

from workbench.errors import RunError
from workbench.jobs import locating
from workbench.jobs.coverage import Coverage
from workbench.jobs.reference import Case, Reference
from workbench.jobs.runner import Runner, Staged
from workbench.measure import accuracy, blame, probes, small_parts, stand_ins
from workbench.measure.accuracy import Accuracy, Difference, OutputError
from workbench.measure.answers import Answers
from workbench.measure.caveats import Caveat, CaveatKind
from workbench.measure.inputs import InputSet
from workbench.measure.probes import Probe, Trace
from workbench.measure.tolerance import FLOAT32, WIDEST, Tolerance
from workbench.model import Model
from workbench.progress import Progress
from workbench.runtime import old_releases
from workbench.runtime.sessions import Target

MOST_CHANGED_ANSWERS = 0.1  # a larger share gets a caveat
_LOST = 0.9  # a small part that is this far off is as good as zeroed
_REAL_FP16 = 0.05  # with every result rounded, the ordinary error is several times what the CPU shows


@dataclass(frozen=True)
class Verified:
    accuracy: Accuracy
    failing: InputSet | None = None  # the inputs on which the model failed
    trace: Trace | None = None  # of those, if one was made
    culprit: Probe | None = None


def verify(
    runner: Runner, reference: Reference, model: Model, tolerance: Tolerance, progress: Progress
) -> Accuracy:
    return verify_and_trace(runner, reference, model, tolerance, progress).accuracy


def verify_and_trace(
    runner: Runner, reference: Reference, model: Model, tolerance: Tolerance, progress: Progress
) -> Verified:
    used = tolerance
    if tolerance.may_widen and not (reference.failure or reference.is_misread):
        used = tolerance.widened(reference.rounding_noise(progress))
    sets = tuple(case.inputs.dims for case in reference.cases)
    draft = Accuracy("error", "", tolerance=used.rel_l2, tolerance_basis=used.basis, input_sets=sets)
    if reference.failure:
        return Verified(replace(draft, reason=reference.failure))
    verification = _Verification(runner, reference, model, used, progress)
    result = verification.decide(draft)
    is_coarse = used is not tolerance and (result.worst_rel_l2 or 0.0) > FLOAT32
    if result.verdict == "pass" and is_coarse:
        result = result.with_caveats(Caveat(CaveatKind.COARSE, "So only a large fault would show."))
    culprit = verification.culprit
    result = replace(result, first_divergence=culprit.node if culprit else None)
    return Verified(result, verification.failing, verification.trace, culprit)


@dataclass(frozen=True)
class _Judged:
    """One output on one input set."""

    case: Case
    output: OutputError
    error: Difference  # the worse of those with the fused kernel and without
    doubt: Caveat | None = None

    @property
    def original_is_as_far_off(self) -> bool:
        """Whether the provider alone moves the output as much, as with a chaotic model."""
        own = self.case.own_error.get(self.output.name, Difference()).severity
        return own > accuracy.OWN_ERROR_LIMIT and own >= self.error.severity / 2


class _Verification:
    def __init__(
        self, runner: Runner, reference: Reference, model: Model, tolerance: Tolerance, progress: Progress
    ) -> None:
        self._runner, self._reference, self._tolerance, self._progress = (
            runner,
            reference,
            tolerance,
            progress,
        )
        self._candidate = runner.stage(reference.repeatable(model), progress)
        self._is_alone = model is reference.source
        self._cases = [case for case in reference.cases if not case.inputs.namesakes]  # those that can fail
        self.failing: InputSet | None = None
        self.trace: Trace | None = None
        self.culprit: Probe | None = None

    def decide(self, draft: Accuracy) -> Accuracy:
        cases, judged, caveats = self._reference.cases, list[_Judged](), list[Caveat]()
        for position, case in enumerate(cases):
            self._progress.report("Checking accuracy", position / len(cases))
            if case.inputs.namesakes:
                caveats += self._needs_equal_axes(case)
                continue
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
        if counts := [one.error.answers for one in judged if one.error.answers]:
            result = replace(result, answers=sum(counts, Answers()))
        if failed := [one for one in judged if not one.output.passed]:
            result = self._explain(result, failed)
        else:
            if result.answers and result.answers.total and result.worst_rel_l2:
                result = replace(result, reason=f"{result.reason} {result.answers.in_words}")
            caveats += self._doubts(result, judged)
        if result.verdict == "pass":
            result = self._check_range(result)
        if result.verdict != "pass":
            return result
        coverage = Coverage(self._runner, self._reference, self._candidate, self._tolerance, self._progress)
        return result.with_caveats(*caveats, *coverage.caveats())

    def _doubts(self, result: Accuracy, judged: Sequence[_Judged]) -> Iterator[Caveat]:
        """What outputs within their tolerance still leave open."""
        if all(one.case.is_blank for one in judged):
            yield Caveat(CaveatKind.BLANK_OUTPUTS, "But they are empty, zero or infinite: try real inputs.")
        advice = "Check the model on its task, with `evaluate`."
        # On a few rows, one near tie is no sign of anything.
        if result.answers and result.answers.changed > max(1, MOST_CHANGED_ANSWERS * result.answers.total):
            yield Caveat(CaveatKind.ANSWERS_CHANGED, f"That is more than one in ten. {advice}")
        presents = self._reference.source.interface.cache.names.values()
        for one in sorted(judged, key=lambda one: -one.error.rel_l2):
            name, error = one.output.name, one.error
            if error.is_discrete and error.rel_l2 > MOST_CHANGED_ANSWERS:
                yield Caveat(CaveatKind.ANSWERS_CHANGED, f"{name} {error.in_words}. {advice}")
            elif error.rel_l2 > WIDEST and name not in presents and not self._tolerance.is_asked:
                yield Caveat(CaveatKind.LARGE_ERROR, f"{name} {error.in_words}, which can ruin a model.")
        yield from (one.doubt for one in judged if one.doubt)

    def _needs_equal_axes(self, case: Case) -> list[Caveat]:
        """ONNX lets a rewrite assume that axes of one name are equal, so this is no failure."""
        with contextlib.suppress(RunError):
            if all(one.output.passed for one in self._judge(case)):
                return []
        axes = " and ".join(f"axis {axis} of {name}" for name, axis in case.inputs.namesakes)
        sentence = f"The models differ when {axes}, which share a name, have different sizes."
        return [Caveat(CaveatKind.EQUAL_AXES, sentence)] * bool(case.own_error)

    def _errors(self, target: Target, case: Case) -> dict[str, Difference]:
        return self._reference.errors(target, self._candidate.model, case, self._progress)

    def _judge(self, case: Case) -> list[_Judged]:
        stock = self._errors(self._candidate.stock, case)
        after = self._errors(self._candidate.fused, case) if self._candidate.fused else stock
        judged = []
        for name, error in after.items():
            output = accuracy.judge(
                name, error, stock[name], case.own_error.get(name), *self._tolerance.of(name)
            )
            one = _Judged(case, output, accuracy.worst([error, stock[name]]))
            judged.append(self._with_small_parts(one, [error, stock[name]]) if output.passed else one)
        return judged

    def _with_small_parts(self, whole: _Judged, errors: Sequence[Difference]) -> _Judged:
        """Values may be small because large ones cancel. Then they are also unsteady in the original."""
        name, allowed = whole.output.name, whole.output.allowed
        limit = small_parts.FACTOR * allowed
        may_be_large = self._tolerance.is_asked or whole.error.answers  # small chances count through answers
        doubtful = min(limit, _LOST if may_be_large else WIDEST)
        parts = [part for error in errors for part in error.small_parts if part.rel_l2 > doubtful]
        if not parts:
            return whole
        nudged = self._reference.nudged_errors(whole.case, min(allowed / 4, 0.01), self._progress)
        noise = [
            part for one in (nudged, whole.case.own_error) for part in one.get(name, Difference()).small_parts
        ]
        for part in sorted(parts, key=lambda part: -part.rel_l2):
            own = [other.rel_l2 for other in noise if (other.axis, other.first) == (part.axis, part.first)]
            if part.rel_l2 <= small_parts.FACTOR * max(own, default=0.0):
                continue
            if part.rel_l2 > limit and not self._tolerance.is_lossy:
                return replace(whole, output=replace(whole.output, passed=False, problem=part.in_words))
            return replace(whole, doubt=Caveat(CaveatKind.LARGE_ERROR, f"{name} {part.in_words}."))
        return whole

    def _explain(self, result: Accuracy, failed: Sequence[_Judged]) -> Accuracy:
        if stand_ins.random_nodes(self._candidate.model.ir):
            return replace(
                result, verdict="error", reason="The model draws random numbers that cannot be fixed."
            )
        if not self._reference.is_misread and all(one.original_is_as_far_off for one in failed):
            return self._judge_unoptimized(result)
        case = failed[0].case
        self._locate(case, self._candidate, min(one.output.allowed for one in failed))
        return self._with_runtime_fault(replace(result, reason=result.reason + self._sizes_of(case)))

    def _with_runtime_fault(self, result: Accuracy) -> Accuracy:
        """An old release's fault can part the models only if just one of them meets it."""
        before, after = (
            old_releases.faults_in(m.ir) for m in (self._reference.source, self._candidate.model)
        )
        if spoilt := [fault for fault in before if fault not in after and fault.effect != "refused"]:
            doubt = " ".join(["But the original's outputs may be wrong.", *(one.sentence for one in spoilt)])
            return replace(result, verdict="error", reason=f"{result.reason} {doubt}")
        blamed = self.culprit.op_type if self.culprit and self._runner.provider == "cpu" else None
        causes = [fault.sentence for fault in after if fault not in before and fault.operator == blamed]
        return replace(result, reason=" ".join([result.reason, *causes]))

    def _sizes_of(self, case: Case) -> str:
        """A sentence for a fault that the sizes in the report would not show."""
        if case.inputs.dims == self._reference.cases[0].inputs.dims:
            return ""
        return f" This shows at {', '.join(f'{label}={size}' for label, size in case.inputs.dims.items())}."

    def _judge_unoptimized(self, result: Accuracy) -> Accuracy:
        """Run the candidate just as the reference was run, which leaves only the rewrite to blame."""
        cases, plain = self._cases, Target(self._candidate.stock.path, optimized=False)
        own = accuracy.worst(error for case in cases for error in case.own_error.values())
        context = f"As this provider runs it, the original itself {_how_far(own)}"
        unjudged = replace(result, verdict="error", reason=f"{context}, so a rewrite cannot be judged.")
        try:
            found = [self._errors(plain, case) for case in cases]
        except RunError:
            return unjudged
        errors = {name: accuracy.worst(one[name] for one in found) for name in found[0]}
        worst = accuracy.worst(errors.values())
        if any(error.severity > self._tolerance.of(name).rel_l2 for name, error in errors.items()):
            reason = (
                f"{unjudged.reason} On the CPU with optimisations off, the second model {_how_far(worst)}."
            )
            return replace(unjudged, reason=reason)
        kernel = " The fused kernel could not be checked." if self._candidate.fused else ""
        sentence = f"{context}, so the errors there say nothing about the rewrite.{kernel}"
        return replace(
            result,
            verdict="pass",
            reason=f"On the CPU with optimisations off, the second model {_how_far(worst)}.",
            outputs=_resting_on(errors, result.outputs),
        ).with_caveats(Caveat(CaveatKind.UNOPTIMIZED_ONLY, sentence))

    def _check_range(self, result: Accuracy) -> Accuracy:
        before, after = self._reference.original.model, self._candidate.model
        if self._runner.provider != "cpu" or not probes.narrows(before.ir, after.ir):
            return self._check_as_written(result)
        case = self._reference.cases[0]
        trace = self._follow(case, alone=True)
        if blame.first_overflow(trace):  # unless the original has the same Inf
            trace = self._follow(case)
        if overflow := blame.first_overflow(trace):
            self.culprit, node = overflow, overflow.node
            reason = f"{node} overflows fp16. The CPU hides that by computing in fp32, but a GPU will not."
            return result.judged_by("fail", reason)
        if trace.failure:
            return result.judged_by("error", f"The range of the fp16 tensors is unknown. {trace.failure}")
        # Numbers too small for fp16 become zero there. The CPU hides that, as it hides overflow.
        stored = stand_ins.with_real_fp16(after.ir)
        if fault := self._fault_without_optimizations(result, stored, self._cases[:2], _REAL_FP16):
            reason = f"When every fp16 result is stored in fp16, as on a GPU, {fault}"
            return result.judged_by("fail", f"{reason} The CPU hides that by computing in fp32.")
        return result

    def _check_as_written(self, result: Accuracy) -> Accuracy:
        """ONNX Runtime may fuse a pattern that is only nearly right, and so mend it. Others will not."""
        reference = self._reference
        if self._is_alone or reference.is_misread or result.has_caveat(CaveatKind.UNOPTIMIZED_ONLY):
            return result
        twin = copy.copy(self._candidate.model.ir)  # its file and its session go when the check is done
        if fault := self._fault_without_optimizations(result, twin, self._cases[:2][-1:], 0.0):
            return result.judged_by("fail", f"With ONNX Runtime's graph optimisations off, {fault}")
        return result

    def _fault_without_optimizations(
        self, result: Accuracy, stand_in: ir.Model, cases: Sequence[Case], least_limit: float
    ) -> str | None:
        """How an output fails when this form of the candidate runs as the reference did, if one does."""
        model = Model(stand_in, self._candidate.model.origin)
        with self._runner.temporarily(self._progress), contextlib.suppress(RunError):
            staged = Staged(model, Target(self._runner.file(stand_in), optimized=False), None)
            for case in cases:
                errors = self._reference.errors(staged.stock, model, case, self._progress)
                for output in result.outputs:
                    error, limit = errors[output.name], max(2 * output.allowed, least_limit)
                    if error.severity > limit:
                        self._locate(case, staged, limit)
                        return f"{output.name} {error.in_words}.{self._sizes_of(case)}"
        return None

    def _locate(self, case: Case, candidate: Staged, tolerance: float) -> None:
        trace, runs = self._follow(case, candidate=candidate), self._reference.runs(candidate, case.inputs)
        lossy = locating.lossy_names(self._reference.original.model, candidate.model)
        self.culprit = locating.culprit(
            self._runner, runs, trace, tolerance, lossy, self._progress.part(1, 1)
        )

    def _follow(self, case: Case, alone: bool = False, candidate: Staged | None = None) -> Trace:
        run, original = self._reference.runs(candidate or self._candidate, case.inputs)
        try:
            trace = self._runner.worker.call(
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
