"""The state that the panels share: the model, the passes and their result, with undo."""

import os
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from numbers import Integral
from typing import Any

import traitlets

from workbench.errors import WorkbenchError, unknown
from workbench.files import user_path
from workbench.jobs.trials import TrialRequest
from workbench.model import Model, ModelSource, load
from workbench.passes.base import Pass
from workbench.passes.record import Step
from workbench.progress import Progress
from workbench.recipes import Recipe
from workbench.registration import on_register
from workbench.runtime.providers import short_name
from workbench.widgets.state.background import Background, sentence
from workbench.widgets.state.pass_list import PassEntry, PassList
from workbench.widgets.state.request import InvalidField, Request, RunSetup
from workbench.widgets.state.rewriter import CalibratingRewriter

# The traits on which it depends whether a result is stale.
BASIS_TRAITS = ("source", "loading", "rewriting", "pass_list", "setup", "invalid", "looks")


class State(traitlets.HasTraits):
    source = traitlets.Instance(Model, allow_none=True)
    tuned = traitlets.Instance(Model, allow_none=True)  # None where the passes cannot be applied
    pass_list = traitlets.Instance(PassList)
    setup = traitlets.Instance(RunSetup, ())
    rewriting = traitlets.Bool(False)  # `tuned` is that of an earlier pass_list
    loading = traitlets.Unicode()  # what is being loaded
    stage = traitlets.Unicode()  # how far a long load or a calibration is
    problem = traitlets.Unicode()
    notice = traitlets.Unicode()  # of something that the widget did by itself
    invalid: dict[object, InvalidField] = traitlets.Dict()  # type: ignore[assignment]  # by field
    looks = traitlets.Int()  # rises when it is time to look whether the user's files have changed

    def __init__(self, model: ModelSource) -> None:
        super().__init__(pass_list=PassList.of(Recipe.load("default").passes))
        self.background = Background()
        self.lock = self.background.lock
        self.past: list[PassList] = []
        self.future: list[PassList] = []
        self._loading: Future[CalibratingRewriter]
        self._loaded: Future[CalibratingRewriter] | None = None  # the last load that succeeded
        self._inherited: tuple[PassEntry, ...] = ()
        self.load(model)
        on_register(self.learn)

    def follow(self, show: Callable[[], None], *traits: str) -> None:
        """Call `show` now, and whenever one of these changes."""
        with self.lock:
            self.observe(lambda _: show(), list(traits))
            show()

    def request(self) -> Request:
        with self.lock:
            request = Request.of(self._loading, self.pass_list, self.setup)
            return replace(request, invalid=tuple(self.invalid.values()), inherited=self._inherited)

    def steps(self) -> dict[str, Step]:
        """What each pass that is on did, by the key of its entry."""
        steps = self.tuned.steps if self.tuned and not self.rewriting else ()
        return {entry.key: step for entry, step in zip(self.pass_list.active, steps, strict=False)}

    def load(self, model: ModelSource) -> Future[CalibratingRewriter]:
        """Start loading. If that fails, the model that was there stays."""
        with self.lock:
            self.background.cancel("rewrite", quietly=True)
            self.background.cancel("restore")
            self.problem, earlier, dims = "", self.pass_list, self.setup.dims
            self.loading = os.fspath(model) if isinstance(model, str | os.PathLike) else "the model"
            tuned_already = isinstance(model, Model) and model.steps
            fitted = PassList.of(load(model).recipe.passes) if tuned_already else earlier.for_another_model()
            self._inherited = tuple(fitted.active) if self.source and not tuned_already else ()
            self._adopt(fitted)
            self.configure(dims={})

            def failed(error: Exception) -> None:
                self._loading, self.loading = self._loaded or self._loading, ""
                self._inherited = ()
                self._adopt(earlier if self.pass_list is fitted else self.pass_list)
                self.configure(dims=self.setup.dims or dims)
                self.complain(error)

            def work(progress: Progress) -> CalibratingRewriter:
                return CalibratingRewriter(load(model, progress=progress).original)

            self.stage = ""
            self._loading = self.background.start("load", work, self._take, failed, self._heard)
            return self._loading

    def replace_all(self, rewriter: CalibratingRewriter, pass_list: PassList, setup: RunSetup) -> None:
        """Take a model that is loaded already, with passes and settings that are known to fit it."""
        with self.lock:
            self.background.cancel("load", quietly=True)
            self._loading, self._inherited = Future(), ()
            self._loading.set_result(rewriter)
            self.revert_invalid()
            self.loading = rewriter.source.name  # nothing is rewritten until all is in place
            self.edit(pass_list)
            self.setup = setup
            if rewriter.source is self.source:
                self._loaded, self.loading = self._loading, ""
                self._adopt(pass_list)
            else:
                self._take(rewriter)

    def edit(self, pass_list: PassList) -> None:
        with self.lock:
            if pass_list != self.pass_list:
                self.past.append(self.pass_list)
                self.future.clear()
                self.notice = ""
                self._adopt(pass_list)

    def set_invalid(self, field: object, invalid: InvalidField | None) -> None:
        with self.lock:
            others = {key: one for key, one in self.invalid.items() if key is not field}
            self.invalid = {**others, field: invalid} if invalid else others

    def revert_invalid(self) -> None:
        with self.lock:
            for invalid in list(self.invalid.values()):
                invalid.revert()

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
            self.setup = self.checked(replace(self.setup, **changes))
            self.dismiss_problem()
            if "examples" in changes and self.pass_list.needs_calibration:
                self._adopt(self.pass_list)

    @staticmethod
    def checked(setup: RunSetup) -> RunSetup:
        """The same settings in their usual form."""
        if not isinstance(setup.inputs, str | os.PathLike | None):
            raise WorkbenchError("The widget takes inputs as an .npz file. Save them with numpy.savez.")
        dims = {label: int(n) if isinstance(n, Integral) else n for label, n in setup.dims.items()}
        inputs = str(user_path(setup.inputs).absolute()) if setup.inputs else None
        examples = str(user_path(setup.examples).absolute()) if setup.examples else None
        TrialRequest(scheduler=setup.scheduler, tolerance=setup.tolerance)  # which checks them
        return replace(
            setup, provider=short_name(setup.provider), dims=dims, inputs=inputs, examples=examples
        )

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
        self.problem = self.stage = ""
        work = self.request().rewrite
        self.background.start("rewrite", work, self._rewritten, self._not_rewritten, self._heard)

    def _heard(self, activity: str, fraction: float) -> None:
        if self.loading or self.pass_list.needs_calibration:  # other passes are too quick to be read
            self.stage = activity

    def _take(self, rewriter: CalibratingRewriter) -> None:
        self._loaded, self.notice = self._loading, ""
        self.background.cancel("rewrite", quietly=True)
        self.revert_invalid()
        self.past[:] = map(PassList.for_another_model, self.past)
        self.future[:] = map(PassList.for_another_model, self.future)
        self.rewriting, self.tuned, self.source, self.loading = True, None, rewriter.source, ""
        self._rewrite()

    def _rewritten(self, result: tuple[Model, dict[str, str]]) -> None:
        tuned, unfit = result
        self._inherited = ()
        for key in unfit:
            self.pass_list = self.pass_list.changed(key, on=False)
        if unfit:
            self.notice = " ".join(
                f"{key} is switched off for this model. {why}" for key, why in unfit.items()
            )
        self.tuned, self.rewriting = tuned, False

    def _not_rewritten(self, error: Exception) -> None:
        self.complain(error)
        self.tuned, self.rewriting = None, False
