"""The model and the controls at one moment, and the parts of them that a result can depend on."""

import os
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from typing import Any

from workbench.errors import Cancelled, WorkbenchError
from workbench.files import user_path
from workbench.interface import Kind
from workbench.model import Model
from workbench.passes.base import Pass
from workbench.pipeline import graphs_of
from workbench.progress import Progress
from workbench.reports import sentences
from workbench.widgets.state.pass_list import PassEntry, PassList
from workbench.widgets.state.rewriter import CalibratingRewriter

# What a run depends on. Each is a key of `Request.basis`.
RUN_PARTS = ("model", "passes", "sizes", "provider", "inputs", "tolerance", "cluster", "examples")


@dataclass(frozen=True)
class Dependency:
    """One thing that a result was made from. The result is stale once `identity` differs."""

    identity: object
    words: str = field(default="", compare=False)  # how the result names it; empty where it is a default

    @classmethod
    def on_file(cls, path: str | None) -> "Dependency":
        """A file changes when it is written again, too."""
        try:
            status = user_path(path or "").stat()
            written = (status.st_mtime_ns, status.st_size) if os.path.isfile(path or "") else None  # noqa: PTH113
        except (OSError, WorkbenchError):
            written = None
        return cls((path, written), path or "")


Basis = Mapping[str, Dependency]  # by the word for each part, such as "passes"


@dataclass(frozen=True)
class InvalidField:
    """Typed text that cannot be used. It stays in its field, and blocks whatever depends on `part`."""

    part: str
    sentence: str
    revert: Callable[[], None]  # puts the last valid value back


@dataclass(frozen=True)
class RunSetup:
    """How to measure."""

    provider: str = "auto"
    dims: Mapping[str, int] = field(default_factory=dict)  # only those that the user chose
    inputs: str | None = None
    tolerance: float | None = None
    curve: bool | None = None  # whether a run also times each split count; by default, for a small model
    scheduler: str | None = None
    examples: str | None = None  # a file or folder of the user's data, to calibrate on and to tune by

    @property
    def place(self) -> str:
        return "the cluster" if self.scheduler else "this machine"

    def arguments(self) -> dict[str, Any]:
        """For `compare` and `sweep`."""
        return {key: value for key, value in vars(self).items() if key not in ("curve", "examples")}

    def local_arguments(self) -> dict[str, Any]:
        """For the jobs that look into a run, which they do on this machine."""
        return {"provider": self.provider, "dims": self.dims, "inputs": self.inputs}


@dataclass(frozen=True)
class Request:
    """The model and the controls at one moment. Later changes do not reach it."""

    loading: Future[CalibratingRewriter]
    pass_list: PassList
    setup: RunSetup
    inputs_file: Dependency
    examples_file: Dependency
    invalid: tuple[InvalidField, ...] = ()
    inherited: tuple[PassEntry, ...] = ()  # chosen for the model that was open before this one

    @classmethod
    def of(cls, loading: Future[CalibratingRewriter], pass_list: PassList, setup: RunSetup) -> "Request":
        """With the user's files as they are now."""
        return cls(
            loading, pass_list, setup, Dependency.on_file(setup.inputs), Dependency.on_file(setup.examples)
        )

    def basis(self, parts: Collection[str]) -> Basis:
        setup, active = self.setup, self.pass_list.active
        is_loaded = self.loading.done() and not self.loading.exception()
        source = self.loading.result().source if is_loaded else None
        known = {
            "model": Dependency(source or self.loading, source.name if source else ""),
            "passes": Dependency(active, ", ".join(entry.key for entry in active) or "no passes"),
            "sizes": Dependency(setup.dims, sentences.dims(setup.dims) if setup.dims else ""),
            "provider": Dependency(setup.provider, "" if setup.provider == "auto" else setup.provider),
            "inputs": self.inputs_file,
            "examples": self.examples_file,
            "tolerance": Dependency(
                setup.tolerance, f"tolerance {setup.tolerance:g}" if setup.tolerance else ""
            ),
            "cluster": Dependency(setup.scheduler, setup.scheduler or ""),
        }
        known |= {one.part: Dependency(one.sentence) for one in self.invalid}
        return {part: known[part] for part in self._with_examples(parts)}

    def check(self, parts: Collection[str], progress: Progress) -> None:
        """Refuse to go on with an old value of one of these parts, or with a size that measures nothing."""
        if sentence := " ".join(
            one.sentence for one in self.invalid if one.part in self._with_examples(parts)
        ):
            raise WorkbenchError(sentence)
        if "sizes" in parts:
            check_sizes(self.rewriter(progress).source, self.setup.dims)

    def rewriter(self, progress: Progress) -> CalibratingRewriter:
        while not wait([self.loading], 0.1).done:
            progress.raise_if_cancelled()
        return self.loading.result()

    def rewrite(self, progress: Progress) -> tuple[Model, dict[str, str]]:
        """The tuned model, and for each inherited pass that does not fit this model the reason."""
        rewriter, count = self.rewriter(progress), len(self.pass_list.active)
        tuned, applied, unfit = rewriter.source, list[Pass](), {}
        for done, entry in enumerate(self.pass_list.active):
            try:
                stage = progress.part(done / count, (done + 1) / count, "Calibrating: ")
                one = rewriter.calibrated(
                    applied, entry.build(), self.setup.examples, self.examples_file, stage
                )
                tuned = rewriter.apply([*applied, one], progress.part(done / count, (done + 1) / count))
                applied.append(one)
            except WorkbenchError as error:
                if isinstance(error, Cancelled) or entry not in self.inherited:
                    raise
                unfit[entry.key] = str(error)
        # The other graphs are rewritten on first use, which must not be in the page's thread.
        graphs_of(tuned)
        return tuned, unfit

    def tuned(self, progress: Progress | None = None) -> Model:
        self.check(["passes"], progress := progress or Progress())
        return self.rewrite(progress)[0]

    def models(self, progress: Progress) -> tuple[Model, Model | None]:
        """The original, and the tuned model if the passes have changed anything."""
        tuned = self.tuned(progress.part(0, 0))
        steps = (step for graph in graphs_of(tuned).values() for step in graph.steps)
        return tuned.original, tuned if any(step.rewritten for step in steps) else None

    def _with_examples(self, parts: Collection[str]) -> list[str]:
        """Passes that are calibrated depend on the examples."""
        return [*parts, *["examples"] * ("passes" in parts and self.pass_list.needs_calibration)]


def check_sizes(source: Model, dims: Mapping[str, int]) -> None:
    """Only a cache may be empty. With any other size of 0, a run would compare nothing."""
    for label, size in dims.items():
        if size == 0 and source.interface.dimensions.kinds.get(label) is not Kind.PAST:
            raise WorkbenchError(f"The size of {label} must be 1 or more: at 0 there is nothing to measure.")


def changed_parts(then: Basis, now: Basis) -> list[str]:
    return [part for part, dependency in then.items() if now.get(part) != dependency]
