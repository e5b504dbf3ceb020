"""The search for a recipe. Its trials fill in as they finish, and each can be put into the controls."""

import functools
import time
from collections.abc import Sequence
from concurrent.futures import Future

import ipywidgets

from workbench.jobs.folder.tuning import tune
from workbench.jobs.tune import Tuning
from workbench.jobs.tune.result import Candidate
from workbench.progress import Progress
from workbench.reports import sentences, tuning
from workbench.reports.markup import Markup, image, tag
from workbench.reports.tables import Table
from workbench.reports.tuning_figure import tuning_figure
from workbench.widgets.state.request import Request
from workbench.widgets.state.shared import State
from workbench.widgets.toolkit.documents import document_markup
from workbench.widgets.toolkit.fields import Field, typed_number
from workbench.widgets.toolkit.job_panel import JobPanel
from workbench.widgets.toolkit.panel import action, row

DRAWING_SHARE = 0.1  # of the time, which the search pays for out of its budget
Spot = tuple[Candidate, float, float]  # in percent of the picture, from its top left


class TuningPanel(JobPanel[Tuning]):
    USES = ("model", "sizes", "provider", "inputs", "cluster", "examples")

    def __init__(self, state: State) -> None:
        hint = "Searches the passes and their options for the fastest recipe, at the sizes under Measure."
        super().__init__("tuning", state, "Tune", self.tune, hint)
        self.tolerance = Field(
            description="error up to",
            placeholder="nothing lossy",
            tooltip="The relative L2 error that an output may have, such as 0.01",
        )
        self.max_drop = Field(
            description="score drop up to",
            placeholder="none",
            tooltip="The share of the task's score that may be lost, such as 0.01",
        )
        self.max_size = Field(description="MB up to", placeholder="any", tooltip="The size of the file")
        self.time_budget = Field(description="seconds", placeholder="by model size")
        self.stock = ipywidgets.Checkbox(description="without the fused kernel", indent=False)
        self.ask({"allowed error": self.tolerance, "time": self.time_budget, "kernel": self.stock})
        self.ask({"allowed drop": self.max_drop, "allowed size": self.max_size})
        self._picture = functools.lru_cache(maxsize=2)(_picture)
        self.actions["use"] = lambda passes, place: self._use(passes)
        state.observe(lambda _: self.redraw(), "tuned")
        asking = row(
            "asking", self.tolerance, self.max_drop, self.max_size, self.time_budget, self.stock, self.go
        )
        self.lay_out(asking, self.activity)

    def tune(self) -> Future[Tuning]:
        """What the button does. The controls stay as they are until a trial is chosen."""
        tolerance, seconds, stock = self.tolerance.value, self.time_budget.value, self.stock.value
        drop, size = self.max_drop.value, self.max_size.value

        def work(request: Request, progress: Progress) -> Tuning:
            due = 0.0

            def show_so_far(result: Tuning) -> None:
                nonlocal due
                if (began := time.monotonic()) >= due and result.best.latency_ms:
                    self._picture(result, self.page.theme)  # before the lock is taken
                    self.show(result, progress)
                    due = began + (time.monotonic() - began) / DRAWING_SHARE

            return tune(
                request.rewriter(progress).source,
                **{**request.setup.arguments(), "tolerance": typed_number(float, tolerance, "The error")},
                time_budget=typed_number(float, seconds, "The time"),
                max_drop=typed_number(float, drop, "The drop"),
                max_size=typed_number(float, size, "The size"),
                data=request.setup.examples,
                stock=stock,
                progress=progress,
                watcher=show_so_far,
            )

        return self.start(work)

    def _use(self, passes: Sequence[str]) -> None:
        if result := self.result:
            self._state.edit(self._state.pass_list.with_only(result.recipe_with(passes).passes))

    def render(self, result: Tuning, theme: str) -> Markup:
        recipe = tuned.recipe if (tuned := self._state.tuned) else None
        in_use = next((one.passes for one in result.trials if result.recipe_with(one.passes) == recipe), None)
        picture, spots = self._picture(result, theme)
        points = (
            action(
                ".point",
                ("use", trial.passes, place),
                style=f"left:{left:.2f}%;top:{top:.2f}%",
                title=_description(trial),
                aria_label=f"Use {_description(trial)}",
                aria_pressed=str(trial.passes == in_use).lower(),
                tabindex=None if trial.on_front else -1,  # the table has a button for each of the others
            )
            for place, (trial, left, top) in enumerate(spots)
        )
        document = result.describe(table_of=lambda trials: _trials(trials, in_use))
        return document_markup(document, tag("figure", picture, *points, data_plot="front"))


def _picture(result: Tuning, theme: str) -> tuple[Markup, list[Spot]]:
    figure, marks = tuning_figure(result, theme)
    picture = image(figure, "Each trial's latency, against its error and against its size")
    spots = []  # only now, since drawing settles the layout
    for trial, axes, place in marks:
        x, y = (axes.transData + figure.transFigure.inverted()).transform(place)
        spots.append((trial, 100 * x, 100 * (1 - y)))
    return picture, spots


def _description(trial: Candidate) -> str:
    error = "" if trial.error is None else f", error {sentences.error(trial.error)}"
    figures = f"{sentences.duration(trial.latency_ms)}{error}, {sentences.size(trial.size_bytes)}"
    return f"{trial.label} ({trial.outcome}): {figures}"


def _trials(trials: Sequence[Candidate], in_use: tuple[str, ...] | None) -> Table:
    buttons = [
        action(
            ".link",
            ("use", trial.passes, "table"),
            "In use" if trial.passes == in_use else "Use",
            aria_label=f"Use {_description(trial)}",
            aria_pressed=str(trial.passes == in_use).lower(),
        )
        for trial in trials
    ]
    plain = tuning.trials_table(trials)
    rows = [[*texts, button] for texts, button in zip(plain.rows, buttons, strict=True)]
    return Table([*plain.header, ""], rows, plain.numbers)
