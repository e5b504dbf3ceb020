"""The state that the panels share: the model, the passes and their result, with undo."""

import os
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any

import traitlets

from workbench.errors import WorkbenchError, unknown
from workbench.files import user_path
from workbench.jobs.trials import Settings
from workbench.jobs.trials.rewriter import Rewriter
from workbench.model import Model, ModelSource, load
from workbench.passes.base import Pass
from workbench.passes.record import Step
from workbench.progress import Progress
from workbench.recipes import Recipe
from workbench.registration import on_register
from workbench.runtime.providers import short_name
from workbench.widgets.state.background import Background, sentence
from workbench.widgets.state.pass_list import PassList


@dataclass(frozen=True)
class RunSetup:
    """How to measure."""

    provider: str = "auto"
    dims: Mapping[str, int] = field(default_factory=dict)  # only those that the user chose
    inputs: str | None = None
    tolerance: float | None = None
    curve: bool | None = None  # whether a run also times each split count; by default, for a small model
    scheduler: str | None = None

    @property
    def place(self) -> str:
        return "the cluster" if self.scheduler else "this machine"

    def arguments(self) -> dict[str, Any]:
        """For `compare` and `sweep`."""
        return {key: value for key, value in vars(self).items() if key != "curve"}

    def local_arguments(self) -> dict[str, Any]:
        """For the jobs that look into a run, which they do on this machine."""
        return {"provider": self.provider, "dims": self.dims, "inputs": self.inputs}


@dataclass(frozen=True)
class Request:
    """The model and the controls at one moment. Later changes do not reach it."""

    loading: Future[Rewriter]
    pass_list: PassList
    setup: RunSetup

    def tuned(self, progress: Progress | None = None) -> Model:
        progress = progress or Progress()
        while not wait([self.loading], 0.1).done:
            progress.raise_if_cancelled()
        return self.loading.result().apply(self.pass_list.recipe().passes, progress)

    def models(self, progress: Progress) -> tuple[Model, Model | None]:
        """The original, and the tuned model if the passes have changed anything."""
        tuned = self.tuned(progress.part(0, 0))
        return tuned.original, tuned if any(step.rewritten for step in tuned.steps) else None


class State(traitlets.HasTraits):
    source = traitlets.Instance(Model, allow_none=True)
    tuned = traitlets.Instance(Model, allow_none=True)  # None where the passes cannot be applied
    pass_list = traitlets.Instance(PassList)
    setup = traitlets.Instance(RunSetup, ())
    rewriting = traitlets.Bool(False)  # `tuned` is that of an earlier pass_list
    loading = traitlets.Unicode()  # what is being loaded
    problem = traitlets.Unicode()

    def __init__(self, model: ModelSource) -> None:
        super().__init__(pass_list=PassList.of(Recipe.load("default").passes))
        self.background = Background()
        self.lock = self.background.lock
        self.past: list[PassList] = []
        self.future: list[PassList] = []
        self._loading: Future[Rewriter]
        self._loaded: Future[Rewriter] | None = None  # the last load that succeeded
        self.load(model)
        on_register(self.learn)

    def follow(self, show: Callable[[], None], *traits: str) -> None:
        """Call `show` now, and whenever one of these changes."""
        with self.lock:
            self.observe(lambda _: show(), list(traits))
            show()

    def request(self) -> Request:
        with self.lock:
            return Request(self._loading, self.pass_list, self.setup)

    def steps(self) -> dict[str, Step]:
        """What each pass that is on did, by the key of its entry."""
        steps = self.tuned.steps if self.tuned and not self.rewriting else ()
        return {entry.key: step for entry, step in zip(self.pass_list.active, steps, strict=False)}

    def load(self, model: ModelSource) -> Future[Rewriter]:
        """Start loading. If that fails, the model that was there stays."""
        with self.lock:
            self.background.cancel("rewrite", quietly=True)
            self.problem, earlier, dims = "", self.pass_list, self.setup.dims
            self.loading = os.fspath(model) if isinstance(model, str | os.PathLike) else "the model"
            tuned_already = isinstance(model, Model) and model.steps
            fitted = PassList.of(load(model).recipe.passes) if tuned_already else earlier.for_another_model()
            self._adopt(fitted)
            self.configure(dims={})

            def failed(error: Exception) -> None:
                self._loading, self.loading = self._loaded or self._loading, ""
                self._adopt(earlier if self.pass_list is fitted else self.pass_list)
                self.configure(dims=self.setup.dims or dims)
                self.complain(error)

            self._loading = self.background.start(
                "load", lambda _: Rewriter(load(model).original), self._take, failed
            )
            return self._loading

    def edit(self, pass_list: PassList) -> None:
        with self.lock:
            if pass_list != self.pass_list:
                self.past.append(self.pass_list)
                self.future.clear()
                self._adopt(pass_list)

    def learn(self, kind: type[Pass]) -> None:
        """Take in a pass that has just been registered. That is no edit, and cannot be undone."""
        with self.lock:
            for lists in (self.past, self.future):
                lists[:] = (pass_list.knowing(kind) for pass_list in lists)
            if (pass_list := self.pass_list.knowing(kind)) != self.pass_list:
                self._adopt(pass_list)

    def configure(self, **changes: Any) -> None:
        with self.lock:
            for name in changes.keys() - vars(self.setup).keys():
                raise unknown("setting", name, vars(self.setup))
            setup = replace(self.setup, **changes)
            if not isinstance(setup.inputs, str | os.PathLike | None):
                raise WorkbenchError("The widget takes inputs as an .npz file. Save them with numpy.savez.")
            dims = {label: int(n) if isinstance(n, Integral) else n for label, n in setup.dims.items()}
            inputs = str(user_path(setup.inputs).absolute()) if setup.inputs else None
            Settings(scheduler=setup.scheduler)  # which checks it
            self.dismiss_problem()
            self.setup = replace(setup, provider=short_name(setup.provider), dims=dims, inputs=inputs)

    def undo(self) -> None:
        self._travel(self.past, self.future)

    def redo(self) -> None:
        self._travel(self.future, self.past)

    def complain(self, error: Exception) -> None:
        with self.lock:
            self.problem = sentence(error)

    def dismiss_problem(self) -> None:
        """Unless it is the reason why there is no tuned model."""
        if self.tuned:
            self.problem = ""

    def _travel(self, towards: list[PassList], away: list[PassList]) -> None:
        with self.lock:
            if towards:
                away.append(self.pass_list)
                self._adopt(towards.pop())

    def _adopt(self, pass_list: PassList) -> None:
        self.rewriting = True
        self.pass_list = pass_list
        self._rewrite()

    def _rewrite(self) -> None:
        if self.loading or not self._loaded:
            return
        self.problem = ""
        self.background.start("rewrite", self.request().tuned, self._rewritten, self._not_rewritten)

    def _take(self, rewriter: Rewriter) -> None:
        self._loaded = self._loading
        self.past[:] = map(PassList.for_another_model, self.past)
        self.future[:] = map(PassList.for_another_model, self.future)
        self.rewriting, self.tuned, self.source, self.loading = True, None, rewriter.source, ""
        self._rewrite()

    def _rewritten(self, tuned: Model | None) -> None:
        self.tuned, self.rewriting = tuned, False

    def _not_rewritten(self, error: Exception) -> None:
        self.complain(error)
        self._rewritten(None)
