"""`Workbench`: the panels put together, and the handles by which Python drives them."""

import os
import weakref
from collections.abc import Hashable, Iterable, Mapping
from concurrent.futures import Future
from typing import Any, Self

import ipywidgets

from workbench.files import PathLike
from workbench.jobs.history import History
from workbench.measure.results import Comparison
from workbench.model import Model, ModelSource
from workbench.notebooks import MODEL_VARIABLE
from workbench.ops.region import region_functions
from workbench.passes import Quantize
from workbench.passes.base import Pass
from workbench.pipeline import total_weight_bytes
from workbench.recipes import Recipe
from workbench.reports.export_folder import Export
from workbench.reports.markup import tag
from workbench.reports.page import Report
from workbench.reports.sentences import size
from workbench.widgets.graph.view import GraphView
from workbench.widgets.panels.changes import ChangesPanel
from workbench.widgets.panels.errors import DiagnosisPanel, WaterfallPanel
from workbench.widgets.panels.export import ExportPanel
from workbench.widgets.panels.generation import GenerationPanel
from workbench.widgets.panels.history import HistoryPanel
from workbench.widgets.panels.layers import LayersPanel
from workbench.widgets.panels.passes import PassesPanel
from workbench.widgets.panels.picker import ModelPicker
from workbench.widgets.panels.profile import ProfilePanel
from workbench.widgets.panels.regions import RegionsPanel
from workbench.widgets.panels.results import ResultsPanel
from workbench.widgets.panels.roles import RolesPanel
from workbench.widgets.panels.setup import SetupPanel
from workbench.widgets.panels.status import StatusLine
from workbench.widgets.panels.suite import SuitePanel
from workbench.widgets.panels.target import CheckPanel, LogPanel, ParityPanel
from workbench.widgets.panels.task import TaskPanel
from workbench.widgets.panels.tuning import TuningPanel
from workbench.widgets.state.cells import call_identity
from workbench.widgets.state.pass_list import PassList
from workbench.widgets.state.runs import Runs
from workbench.widgets.state.shared import State
from workbench.widgets.toolkit.job_panel import JobPanel
from workbench.widgets.toolkit.panel import (
    Panel,
    Stack,
    Switch,
    button,
    close_tree,
    column,
    row,
    set_class,
    set_shown,
    text,
    tree,
)

DEFAULT_MODEL = "sample:decoder"
SHOWN_TRAITS = {"value", "description", "disabled", "_dom_classes", "children", "scene"}
_of_cells: "weakref.WeakValueDictionary[Hashable, Any]" = weakref.WeakValueDictionary()


class Workbench(Panel):
    """Load a model, tune passes, see the graph, run, and export.

    It returns at once and loads in the background. `graph`, `passes`, `setup`, `changes`, `results`,
    `generation`, `history`, `picker` and `exporter` are its panels, and each can have a cell of its own.
    A cell that is run again, unchanged, gets the widget that it made before, until that is closed.
    """

    _state: State

    def __new__(
        cls,
        model: ModelSource | None = None,
        *,
        provider: str = "auto",
        dims: Mapping[str, int] | None = None,
        inputs: PathLike | None = None,
        scheduler: str | None = None,
    ) -> Self:
        call = call_identity(model, repr((provider, dims, inputs, scheduler)))
        made: Self = _of_cells.get(call)  # type: ignore[assignment]
        if made is None or not (made.comm and made.children):
            made = super().__new__(cls)
            made._given = model if call else None  # it may be known by its id, so it must stay alive
            if call:
                _of_cells[call] = made
        return made

    def __init__(
        self,
        model: ModelSource | None = None,
        *,
        provider: str = "auto",
        dims: Mapping[str, int] | None = None,
        inputs: PathLike | None = None,
        scheduler: str | None = None,
    ) -> None:
        if hasattr(self, "_state"):
            self._state.notice = "Your work was kept when the cell ran again. To start afresh, edit the cell."
            return
        super().__init__("workbench")
        self._state = state = State(
            os.environ.get(MODEL_VARIABLE) or DEFAULT_MODEL if model is None else model
        )
        with state.lock:  # so that loading ends only once the panels listen
            self.configure(provider=provider, dims=dims or {}, inputs=inputs, scheduler=scheduler)
            self._runs = runs = Runs(state, History())
            self.graph = GraphView(background=state.background)
            self.passes, self.setup = PassesPanel(state, self._show_changes), SetupPanel(state)
            self.changes = ChangesPanel(state, self.graph)
            self.results, self.history = ResultsPanel(state, runs), HistoryPanel(state, runs)
            self.picker, self.exporter = ModelPicker(self._picked), ExportPanel(state, runs, self._jobs)
            self.diagnosis, self.waterfall = DiagnosisPanel(state, self.graph), WaterfallPanel(state)
            self.profile = ProfilePanel(state, self.graph)
            self.task, self.suite = TaskPanel(state), SuitePanel(state)
            self.generation = GenerationPanel(state)
            self.tuning = TuningPanel(state)
            self.check, self.atc_log = CheckPanel(state, self.graph), LogPanel(state, self.graph)
            self.layers = LayersPanel(state, self.graph)
            self.regions = RegionsPanel(state, self.graph)
            self.graph.actions["code"] = self._show_code
            self.roles = RolesPanel(state)
            self.parity = ParityPanel(state)
            self.status = StatusLine(state, runs)
            self._drawn_passes = state.pass_list
            self._lay_out()
            state.follow(self._show_model, "rewriting", "loading", "pass_list")
            runs.observe(lambda _: self._show_running(), "activity")
            runs.observe(lambda _: self._show_result(), "results")
            self._show_running()
            self._may_have_missed = False
            self.actions |= {"shown": self._send_again, "look": self._look_at_files}

    @property
    def model(self) -> Model:
        """The tuned model for the controls as they are now. It waits for loading and rewriting."""
        return self._state.request().tuned()

    @property
    def recipe(self) -> Recipe:
        """The passes that are on. Assign a `Recipe`, or a list of passes or their text forms."""
        return self._state.pass_list.recipe()

    @recipe.setter
    def recipe(self, passes: Recipe | Iterable[str | Pass]) -> None:
        self._state.edit(PassList.of((passes if isinstance(passes, Recipe) else Recipe(passes)).passes))

    def control(self, name: str, option: str | None = None) -> ipywidgets.Widget:
        """The control of a pass's option, or with no option the pass's toggle."""
        return self.passes.control(name, option)

    def load(self, model: ModelSource) -> None:
        """Start to load another model. The passes stay."""
        self._state.load(model)

    def configure(self, **settings: Any) -> None:
        """For later runs, set any field of `RunSetup`, such as `provider`, `dims` or `inputs` (a file)."""
        self._state.configure(**settings)

    def run(self) -> Future[Comparison]:
        """What the Run button does. A run that is under way is cancelled."""
        return self._runs.run()

    def cancel(self) -> None:
        """Stop the run, whose future then raises `Cancelled`."""
        self._runs.cancel()

    def export(self, path: PathLike) -> Export:
        """Save the model as the controls have it now, and beside it a folder that documents it.

        A model that was opened as a folder or a repository is saved as a folder.
        """
        return self.exporter.export(path)

    def report(self, title: str | None = None) -> Report:
        """The recipe and every current result as one page. Its `save` writes the HTML file."""
        return self.exporter.report(title)

    def undo(self) -> None:
        self._state.undo()

    def redo(self) -> None:
        self._state.redo()

    def wait(self, timeout: float | None = None) -> None:
        """Block until nothing is loading, rewriting, running or being drawn."""
        self._state.background.wait(timeout)

    def close(self) -> None:
        """Stop the run, take the widget off the page, and let go of its models."""
        if self.comm and self.children:
            self.cancel()
            for panel in self._jobs():
                panel.cancel()
            self.passes.close()
            close_tree(self)

    def __repr__(self) -> str:
        return f"Workbench({self._state.tuned or self._state.loading!r})"

    def _repr_mimebundle_(self, **options: Any) -> Any:
        self._may_have_missed = self._state.background.is_busy
        return super()._repr_mimebundle_(**options)

    def _send_again(self) -> None:
        """A page that is still starting misses what a job under way sends to it."""
        with self._state.lock:
            if self._may_have_missed:
                for widget in tree(self):
                    widget.send_state(SHOWN_TRAITS.intersection(widget.keys) or "_model_name")

    def _look_at_files(self) -> None:
        """The user is back in the widget, and may have changed a file that a result was made from."""
        with self._state.lock:
            if (
                self._state.setup.inputs
                or self._state.setup.examples
                or any(job.files for job in self._jobs())
            ):
                self._state.looks += 1

    def _jobs(self) -> list[JobPanel[Any]]:
        return [panel for panel in vars(self).values() if isinstance(panel, JobPanel)]

    def _lay_out(self) -> None:
        self._drawers = Switch(closable=True)
        self._name, picker = self._drawers.add("Open a model", "quiet model-name", self.picker)
        export, exporter = self._drawers.add("Export…", "", self.exporter)
        self._name.on_click(lambda _: self.picker.browse())
        self._about = text("about")
        self._run = button("Run", "primary run", self._run_or_cancel)
        header = row("header", self._name, self._about, export, self._run)

        self._tabs = Switch()
        self._tabbed = panels = {
            "Changes": self.changes,
            "Results": self.results,
            "Errors": Stack("errors", self.diagnosis, self.waterfall),
            "Profile": self.profile,
            "Layers": self.layers,
            "Regions": self.regions,
            "Task": self.task,
            "Text": self.generation,
            "Tune": self.tuning,
            "Target": Stack("targets", self.check, self.atc_log, self.parity),
            "Suite": self.suite,
            "Roles": self.roles,
            "History": self.history,
        }
        tabs, pages = zip(*(self._tabs.add(label, "quiet", p) for label, p in panels.items()), strict=True)
        by_label = dict(zip(panels, tabs, strict=True))
        by_label["History"].on_click(lambda _: self.history.refresh())
        by_label["Roles"].on_click(lambda _: self.roles.fill())
        self._tab_of = {panel: by_label[label] for label, panel in panels.items()}
        self._tabs.show(self.changes)
        main = column("main", self.graph, row("tabs", *tabs), *pages)
        body = row("body", column("side", self.passes, self.setup), main)
        self.arrange(header, picker, exporter, self.status, body)

    def _picked(self, source: str) -> None:
        self._drawers.show(None)
        self.load(source)

    def _show_changes(self, node: str) -> None:
        self._tabs.show(self.changes)
        self.graph.reveal([node])

    def _show_code(self, node: str) -> None:
        self._tabs.show(self.regions)
        self.regions.show_code(node)

    def _run_or_cancel(self) -> None:
        self.cancel() if self._runs.activity else self.run()

    def _show_running(self) -> None:
        """Run and Cancel are one button, so that the keyboard's focus stays on it."""
        running = bool(self._runs.activity)
        self._run.description = "Cancel" if running else "Run"
        self._run.tooltip = "Stop the run" if running else "Check accuracy and time both models (Ctrl+Enter)"
        set_class(self._run, "primary", not running)

    def _show_result(self) -> None:
        if self._runs.results and self._tabs.shown is self.changes and not self._runs.results[-1].curve:
            self._tabs.show(self.results)

    def _offer(self, panel: Panel, applies: bool) -> None:
        set_shown(self._tab_of[panel], applies)
        if not applies and self._tabs.shown is panel:
            self._tabs.show(self.changes)

    def _show_model(self) -> None:
        state = self._state
        if not (source := state.source):
            if not state.loading:
                self._drawers.show(self.picker)
            return
        self._name.description = source.name
        self._offer(self.generation, source.interface.is_decoder)
        self._offer(self.layers, any(entry.kind is Quantize for entry in state.pass_list.active))
        if state.loading or (state.rewriting and state.tuned):
            return  # the graphs stay until there are new ones
        self._offer(self.regions, bool(state.tuned and region_functions(state.tuned.ir)))
        notice = "Applying the passes…" if state.rewriting else "The passes could not be applied."
        self.graph.show(source, state.tuned, notice)
        step = state.steps().get(state.pass_list.tuned_since(self._drawn_passes) or "")
        self._drawn_passes = state.pass_list
        if step and step.rewritten:
            self.graph.reveal(item.node for item in step.rewritten)
        weights = [total_weight_bytes(model) for model in (source, state.tuned or source)]
        about = f"{' → '.join(dict.fromkeys(map(size, weights)))} of weights · " if weights[0] > 1000 else ""
        self._about.value = tag("span", about, source.origin.source, title=source.origin.source)
