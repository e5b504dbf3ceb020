"""Find where a model goes wrong: against its original, or by itself."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from workbench.errors import Cancelled, WorkbenchError
from workbench.files import PathLike, protecting_inputs
from workbench.jobs import locating
from workbench.jobs.parts import main_graph_alone
from workbench.jobs.preparing import prepare
from workbench.jobs.reference import Reference
from workbench.jobs.runner import Runner
from workbench.jobs.verifying import verify_and_trace
from workbench.measure import blame, findings, probes
from workbench.measure import cut_out as cutting
from workbench.measure.accuracy import Accuracy
from workbench.measure.contributions import ErrorGrowth, contributions
from workbench.measure.diagnosis import Diagnosis
from workbench.measure.inputs import InputMaker, InputSet
from workbench.measure.probes import Probe, Run, Trace
from workbench.measure.tolerance import FLOAT32, WIDEST, Tolerance, default_tolerance
from workbench.measure.user_inputs import UserInputs
from workbench.model import Model, ModelSource, load
from workbench.progress import Progress


@protecting_inputs()
def diagnose(
    before: ModelSource,
    after: ModelSource | None = None,
    *,
    provider: str = "auto",
    dims: Mapping[str, int] | None = None,
    inputs: UserInputs | None = None,
    provider_options: Mapping[str, Any] | None = None,
    tolerance: float | None = None,
    cut_out: PathLike | None = None,
    progress: Progress | None = None,
) -> Diagnosis:
    """Compare every tensor that two models share, and look for NaN and Inf.

    One model alone is searched for NaN and Inf and, on a GPU, compared with its own run on the CPU.
    `cut_out` is a folder for the nodes around the fault, as small models with their inputs.
    The other arguments are `compare`'s.
    """
    progress = progress or Progress()
    first = load(before)
    second = first if after is None else load(after)
    folder = None if cut_out is None else cutting.usable_folder(cut_out)
    usual = default_tolerance(first, second)
    allowed = usual.unless_asked(tolerance)
    with Runner(provider, provider_options, progress) as runner:
        job, stage = _Job(runner, first, second, allowed), progress.part(0, 0.9 if folder else 1)
        if after is None:
            seen = job.alone(InputMaker(first).sets(first, dims or {}, inputs), stage)
        else:
            reference, timed = prepare(runner, first, second, dims or {}, inputs, stage.part(0, 0.2))
            if usual.is_lossy and inputs is None:
                reference = reference.with_own_cache(stage.part(0.2, 0.2))
            seen = job.against(reference, timed, stage.part(0.2, 1))
        result = job.conclude(seen)
        if folder:
            result = replace(result, cut_out=job.cut(seen, folder, progress.part(0.9, 1)))
        progress.report("Done", 1.0)
        return replace(result, notes=(*runner.notes, *main_graph_alone(first, second)))


@dataclass(frozen=True)
class _Seen:
    """One input set, followed through the graph."""

    inputs: InputSet
    runs: tuple[Run, Run | None]
    trace: Trace
    tolerance: float
    accuracy: Accuracy | None = None
    culprit: Probe | None = None  # the one that the verdict names
    contributions: Sequence[ErrorGrowth] = ()

    @property
    def divergence(self) -> Probe | None:
        if self.accuracy and self.accuracy.verdict == "pass":
            return None
        return self.culprit or blame.first_divergence(self.trace, self.tolerance)

    @property
    def fault(self) -> Probe | None:
        """What there is to mend, if anything."""
        spoilt, reaches_output = blame.first_nonfinite(self.trace)
        return self.divergence or (spoilt if reaches_output else blame.first_overflow(self.trace))


class _Job:
    def __init__(self, runner: Runner, before: Model, after: Model, tolerance: Tolerance) -> None:
        self._runner, self._before, self._after, self._tolerance = runner, before, after, tolerance

    def against(self, reference: Reference, timed: InputSet, progress: Progress) -> _Seen:
        runner, after = self._runner, reference.repeatable(self._after)
        verified = verify_and_trace(runner, reference, after, self._tolerance, progress.part(0, 0.5))
        accuracy = verified.accuracy
        inputs = verified.failing or (reference.cases[0].inputs if reference.cases else timed)
        runs = reference.runs(runner.stage(after, progress.part(0.5, 0.5)), inputs)
        trace = verified.trace or runner.worker.call(probes.trace, progress.part(0.5, 1), *runs)
        lossy = locating.lossy_names(self._before, after)
        is_exact = (accuracy.worst_rel_l2 or 0.0) <= FLOAT32 and accuracy.verdict == "pass"
        is_faulty = accuracy.verdict != "pass" and not lossy  # then the first divergence says it all
        growth = [] if is_exact or is_faulty else contributions(trace, lossy)
        return _Seen(inputs, runs, trace, accuracy.tolerance or 0.0, accuracy, verified.culprit, growth)

    def alone(self, sets: list[InputSet], progress: Progress) -> _Seen:
        """The first set that shows a fault, or else the first. The model need not take the others."""
        runner, seen = self._runner, list[_Seen]()
        reference = Reference(runner, self._before, [], progress)
        for position, inputs in enumerate(sets):
            run, original = reference.runs(reference.original, inputs)
            runs = run, None if runner.provider == "cpu" else original
            stage = progress.part(position / len(sets), (position + 1) / len(sets))
            seen.append(
                _Seen(inputs, runs, runner.worker.call(probes.trace, stage, *runs), self._tolerance.rel_l2)
            )
            if seen[-1].fault and not (position and seen[-1].trace.failure):
                return seen[-1]
            if seen[0].trace.failure:
                break
        return seen[0]

    def conclude(self, seen: _Seen) -> Diagnosis:
        trace, divergence, before, after = seen.trace, seen.divergence, self._before.ir, self._after.ir
        spoilt, reaches_output = blame.first_nonfinite(trace)
        verdict, reason = (
            (seen.accuracy.verdict, seen.accuracy.reason) if seen.accuracy else self._verdict(seen)
        )
        self._note(seen)
        return Diagnosis(
            model=self._before.name,
            passes=self._after.passes_since(self._before),
            dims=seen.inputs.dims,
            environment=self._runner.environment,
            verdict=verdict,
            reason=reason,
            tolerance=seen.tolerance,
            accuracy=seen.accuracy,
            tensors=tuple(findings.tensor_error(probe, seen.tolerance) for probe in trace.probes.values()),
            divergence=findings.divergence(trace, divergence, before, after) if divergence else None,
            nonfinite=findings.nonfinite(trace, spoilt, reaches_output, after) if spoilt else None,
            entry=findings.entry(seen.contributions[0]) if seen.contributions else None,
            contributors=tuple(sorted(seen.contributions, key=lambda one: -one.added)),
        )

    def cut(self, seen: _Seen, folder: Path, progress: Progress) -> cutting.CutOut | None:
        (run, original), fault, tolerance = seen.runs, seen.fault, seen.tolerance
        if seen.contributions and (fault is None or fault.passes_tolerance_at):
            fault = fault or seen.trace.probes[seen.contributions[0].tensor]
            tolerance = fault.severity / 2  # what that node loses is to be shown, though it fails nothing
        if fault is None:
            self._runner.note("Nothing was cut out, as no node is to blame.")
            return None
        if original is None or fault.counterpart is None:  # then the model is its own reference
            original = replace(run[0], provider="cpu", provider_options=(), library=None), run[1]
            fault = replace(fault, counterpart=None)
        try:
            return self._runner.worker.call(
                cutting.write, progress, run, original, seen.trace, fault, tolerance, folder
            )
        except Cancelled:
            raise
        except WorkbenchError as error:
            self._runner.note(f"Nothing was cut out. {error}")
            return None

    def _verdict(self, seen: _Seen) -> tuple[Literal["pass", "fail", "error"], str]:
        if seen.divergence:
            return "fail", f"On this provider an output is more than {seen.tolerance:.2g} from the CPU's."
        if fault := seen.fault:
            is_overflow = blame.is_overflow(seen.trace, fault)
            return "fail", "A tensor overflows fp16." if is_overflow else "An output holds NaN or Inf."
        if seen.trace.failure:
            return "error", "The model does not run to its end."
        agrees = f", and all are within {seen.tolerance:.2g} of the CPU's" if seen.runs[1] else ""
        return "pass", f"No output holds a stray NaN or Inf{agrees}."

    def _note(self, seen: _Seen) -> None:
        note, trace = self._runner.note, seen.trace
        differing = [probe for probe in trace.probes.values() if probe.severity > seen.tolerance]
        if trace.failure:
            note(f"The run ended early. {trace.failure}")
        if trace.by_structure:
            note("The models share few names, so tensors were paired by their operators, wiring and weights.")
        if seen.accuracy and seen.runs[1] is None:
            note("ONNX Runtime cannot run the original, so no tensor inside could be compared.")
        elif (
            seen.accuracy
            and seen.accuracy.verdict == "fail"
            and not (differing or trace.failure or seen.fault)
        ):
            note(
                "Node by node, no tensor differs. Check that both models have the same outputs. Otherwise "
                "the likely cause is ONNX Runtime's own graph optimisations, which are off in this run."
            )
        blamed = seen.divergence
        is_blamed = blamed and differing and (blamed.passes_tolerance_at or blamed.name == differing[0].name)
        if differing and not is_blamed and not (blamed is None and (seen.fault or seen.contributions)):
            note(
                f"{differing[0].node} differs {'earlier' if seen.divergence else 'too much'}, but that "
                "does not make an output fail."
                + " A rewrite may keep a tensor's name and change what it holds."
                * (differing[0].severity > WIDEST)
            )
        if looped := next((p for p in trace.probes.values() if p.op_type in ("Loop", "Scan")), None):
            note(f"The tensors inside a Loop or a Scan, such as {looped.node}, are not looked at.")
