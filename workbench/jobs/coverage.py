"""What the runs behind a pass did not reach, as caveats."""

import contextlib
import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from workbench.errors import RunError, WorkbenchError
from workbench.graph import formulas
from workbench.jobs.reference import Case, Reference
from workbench.jobs.runner import Runner, Staged
from workbench.measure import runs, unreached
from workbench.measure.caveats import Caveat, CaveatKind
from workbench.measure.inputs import InputMaker
from workbench.measure.runs import Content
from workbench.measure.tolerance import FLOAT32, Tolerance
from workbench.passes.fix_dims import FixDims
from workbench.progress import Progress
from workbench.recipes import parse_pass
from workbench.runtime.sessions import Target

MOST_WEIGHTS, MOST_BRANCHES = 3, 4  # each costs a session of its own


class Coverage:
    def __init__(
        self,
        runner: Runner,
        reference: Reference,
        candidate: Staged,
        tolerance: Tolerance,
        progress: Progress,
    ) -> None:
        self._runner, self._reference, self._candidate = runner, reference, candidate
        self._before, self._after = reference.original.model, candidate.model
        self._tolerance, self._progress = tolerance, progress

    def caveats(self) -> list[Caveat]:
        if self._before.ir is self._after.ir:
            return []
        found = (self._fixed_sizes(), itertools.chain(self._weights(), self._tables()), self._branches())
        with self._runner.temporarily(self._progress):
            return [caveat for one in found if (caveat := next(one, None))]

    def _fixed_sizes(self) -> Iterator[Caveat]:
        """Sizes that the second model has fixed, unless that was the stated job of a pass."""
        maker, asked = InputMaker(self._before), set[str]()
        for text in self._tolerance.passes:
            with contextlib.suppress(WorkbenchError):
                if isinstance(applied := parse_pass(text), FixDims):
                    asked |= {maker.dimensions.label_of(name) for name in applied.settings()}
        fixed = [
            f"{label} at {size}"
            for label, size in maker.pinned_by(self._after).items()
            if label not in asked and not (asked and formulas.parse(label))
            if not maker.dimensions.has_one_size(label)
        ]
        if fixed:
            sentence = f"The second model fixes {' and '.join(fixed)}, so no other size was checked."
            yield Caveat(CaveatKind.FIXED_SIZES, sentence)

    def _weights(self) -> Iterator[Caveat]:
        """A changed weight was reached if it moves the original's outputs when it alone is put in."""
        outputs = self._before.ir.graph.outputs
        only_labels = all(
            isinstance(v.type, ir.TensorType) and not v.type.dtype.is_floating_point() for v in outputs
        )
        for change in unreached.changed_weights(self._before.ir, self._after.ir)[:MOST_WEIGHTS]:
            share = f"{change.count:,} of {change.tensor.size:,} elements"
            differs = f"The weight {change.value.name} differs in {share}"
            if only_labels:
                yield Caveat(CaveatKind.UNREACHED_WEIGHTS, f"{differs}, which labels alone may not show.")
            elif not self._moves_outputs(unreached.with_weight(self._before.ir, change)):
                yield Caveat(CaveatKind.UNREACHED_WEIGHTS, f"{differs}, and the inputs never reached those.")

    def _tables(self) -> Iterator[Caveat]:
        """A table that has changed its form is read in both models, row by row."""
        runner = self._runner
        for lookup in unreached.rewritten_lookups(self._before.ir, self._after.ir):
            targets = [Target(runner.file(part), optimized=False) for part in lookup.parts]
            try:
                ruined = runner.worker.call(runs.ruined_rows, self._progress, targets, lookup.rows)
            except RunError:
                continue
            if ruined:
                share = f"{len(ruined):,} of {lookup.rows:,} rows, first in row {ruined[0]}"
                yield Caveat(CaveatKind.UNREACHED_WEIGHTS, f"The table {lookup.table} is wrong in {share}.")

    def _moves_outputs(self, model: ir.Model) -> bool:
        target = self._as_reference(model)
        try:
            return any(
                error.severity > FLOAT32 / 10 or any(part.rel_l2 > FLOAT32 for part in error.small_parts)
                for case in self._reference.cases
                for error in self._reference.errors(target, self._before, case, self._progress).values()
            )
        except RunError:
            return True

    def _branches(self) -> Iterator[Caveat]:
        """A branch that no input took is forced in both models. No user does that, so it fails nothing."""
        tries = MOST_BRANCHES
        for choice, branch in self._untaken():
            twin = unreached.counterpart(choice, self._before.ir, self._after.ir)
            on_values = unreached.depends_on_values(choice)
            is_same = twin is not None and unreached.same_branch(choice, twin, branch)
            if not on_values and (twin is None or is_same):
                continue
            never = f"No input took the {unreached.branch_name(branch)} of {choice.name}"
            agrees = self._agree_when_forced(choice, twin, branch) if twin and tries > 0 else None
            tries -= 1
            if agrees is False:
                yield Caveat(
                    CaveatKind.UNREACHED_BRANCH,
                    f"{never}. When that branch is forced to run, the models differ.",
                )
            elif agrees is None and not is_same:
                if not self._tolerance.passes:
                    yield Caveat(CaveatKind.UNREACHED_BRANCH, f"{never}, in which the models differ.")
                self._runner.note(f"{never}, so what the passes did there was not run.")

    def _untaken(self) -> list[tuple[ir.Node, bool]]:
        if not (choices := unreached.choices(self._before.ir)):
            return []
        target = self._as_reference(unreached.with_conditions_as_outputs(self._before.ir, choices))
        taken: list[set[bool]] = [set() for _ in choices]
        with contextlib.suppress(RunError):
            for case in self._reference.cases:
                feed = self._runner.feed(case.inputs, self._before)
                conditions = self._runner.worker.call(runs.outputs, self._progress, target, feed)
                for seen, condition in zip(taken, conditions, strict=True):
                    seen.add(bool(np.all(condition)))
        return [(node, not seen.pop()) for node, seen in zip(choices, taken, strict=True) if len(seen) == 1]

    def _agree_when_forced(self, choice: ir.Node, twin: ir.Node, branch: bool) -> bool | None:
        """None where the original does not run that way."""
        runner, inputs = self._runner, self._reference.cases[-1].inputs
        original = self._as_reference(unreached.with_branch_forced(self._before.ir, choice, branch))
        case, feed = Case(inputs, runner.new_store(), False, {}), runner.feed(inputs, self._before)
        try:
            content = runner.worker.call(
                runs.make_reference, self._progress, original, feed, case.outputs, False
            )
        except RunError:
            return None
        if content is Content.NAN:
            return None
        path = runner.file(unreached.with_branch_forced(self._after.ir, twin, branch))
        try:
            target = replace(self._candidate.stock, path=path, optimized=False)
            errors = self._reference.errors(target, self._after, case, self._progress)
        except RunError:
            return False
        return all(error.severity <= self._tolerance.of(name).rel_l2 for name, error in errors.items())

    def _as_reference(self, model: ir.Model) -> Target:
        return replace(self._reference.target, path=self._runner.file(model))
