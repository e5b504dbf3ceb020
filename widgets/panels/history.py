"""Earlier runs, of this kernel and of others. Any two can be set side by side."""

from collections.abc import Callable
from concurrent.futures import Future

from workbench.errors import WorkbenchError
from workbench.jobs.history import Run, contrast
from workbench.reports.deployed import deployed
from workbench.reports.markup import Markup, join, tag
from workbench.reports.pass_names import brief
from workbench.reports.sentences import dims, duration, size
from workbench.runtime.providers import LABELS
from workbench.widgets.panels.status import error, speed, verdict
from workbench.widgets.state.background import sentence
from workbench.widgets.state.restoring import ModelChanged, Restored, prepare
from workbench.widgets.state.runs import Runs
from workbench.widgets.state.shared import State
from workbench.widgets.toolkit.panel import Panel, action, alert, set_shown, text

PAGE = 50


class HistoryPanel(Panel):
    def __init__(self, state: State, runs: Runs) -> None:
        super().__init__("history")
        self._state, self._results, self._history = state, runs, runs.history
        self._forgotten: list[Run] = []
        self._runs: dict[str, Run] = {}
        self._picked: list[str] = []
        self._limit = PAGE
        self.outcome, self.table, self.pair = text("outcome"), text("scroll"), text("pair")
        self.actions |= {
            "pick": self._pick,
            "restore": self.restore,
            "bring_back": self._bring_back,
            "forget": self._forget,
            "more": self._more,
        }
        self.arrange(self.table, self.outcome, self.pair)
        runs.observe(lambda _: self.refresh(), "stored")
        self.refresh()

    @property
    def runs(self) -> list[Run]:
        """Those listed, newest first."""
        return list(self._runs.values())

    def refresh(self) -> None:
        limit = self._limit
        self._state.background.start(
            "history", lambda _: self._history.runs(limit), self._take, self._state.complain
        )

    def _take(self, runs: list[Run]) -> None:
        self._runs = {run.id: run for run in runs}
        self._picked = [one for one in self._picked if one in self._runs]
        self._show()

    def _more(self) -> None:
        self._limit += PAGE
        self.refresh()

    def _pick(self, key: str) -> None:
        with self._state.lock:
            others = [one for one in self._picked if one != key]
            self._picked = others if key in self._picked else [*others[-1:], key]
            self._show()

    def restore(self, key: str, even_if_changed: bool = False) -> Future[Restored]:
        """Bring back a run's model, controls and results. If any part fails, nothing changes."""
        state, run = self._state, self._runs[key]

        def take(restored: Restored) -> None:
            state.replace_all(restored.rewriter, restored.pass_list, restored.setup)
            if restored.comparison:
                self._results.take_restored(restored.tuned, restored.comparison, restored.curve)
            lacking = "" if restored.comparison else " Its results are of other files, so run it again."
            self._say(tag("p", f"Restored the run of {_when(run)}.{lacking}", role="status"))

        def failed(error: Exception) -> None:
            anyway = action(".link", ("restore", key, True), "Restore on the file as it is now")
            self._say(
                alert(f"Nothing was restored. {sentence(error)}"), isinstance(error, ModelChanged) and anyway
            )

        with state.lock:
            now = state.request()
            self._say(tag("p.muted", "Restoring…", role="status"))
            return state.background.start(
                "restore", lambda progress: prepare(run, now, even_if_changed, progress), take, failed
            )

    def _forget(self, key: str) -> None:
        if (run := self._runs.get(key)) and run not in self._forgotten:
            self._change(lambda: self._history.remove(run), [*self._forgotten, run])

    def _bring_back(self) -> None:
        if self._forgotten:
            self._change(lambda: self._history.put(self._forgotten[-1]), self._forgotten[:-1])

    def _change(self, write: Callable[[], None], forgotten: list[Run]) -> None:
        try:
            write()
            self._forgotten = forgotten
            self._say()
        except WorkbenchError as refusal:
            self._say(alert(str(refusal)))
        self.refresh()

    def _say(self, *parts: object) -> None:
        """Under the table, so that its rows stay where they are."""
        if self._forgotten:
            back = action(".link", ("bring_back",), "Bring it back")
            parts += (tag("p", f"The run of {_when(self._forgotten[-1])} is forgotten. ", back),)
        self.outcome.value = join(*parts)

    def _show(self) -> None:
        head = tag(
            "tr",
            *(
                tag("th", name)
                for name in ("", "When", "Model and passes", "Speed", "Accuracy", "Weights", "")
            ),
        )
        more = len(self._runs) == self._limit and action(".link", ("more",), "Show older runs")
        table = join(tag("table", head, *map(self._row, self._runs.values())), more)
        self.table.value = (
            table if self._runs else tag("p.empty", "Each run is kept here, also after a restart.")
        )
        picked = [self._runs[key] for key in sorted(self._picked)]
        self.pair.value = (
            side_by_side(*picked) if len(picked) == 2 else tag("p.note", "Tick two runs to compare them.")
        )
        set_shown(self.pair, len(self._runs) > 1)

    def _row(self, run: Run) -> Markup:
        result, when = run.comparison, _when(run)
        ticked = str(run.id in self._picked).lower()
        passes = " · ".join(map(brief, result.passes)) or "no passes"
        return tag(
            "tr",
            tag(
                "td",
                action(
                    ".tick",
                    ("pick", run.id),
                    role="checkbox",
                    aria_checked=ticked,
                    aria_label=f"Compare {when}",
                ),
            ),
            tag("td.muted", when),
            tag(
                "td.recipe",
                tag("b", result.model),
                " ",
                tag("span.muted", dims(result.dims)),
                tag("div.muted", passes),
                title=f"{run.source}\n{passes}",
            ),
            tag(
                "td",
                speed(result.latency),
                tag("div.muted", f"{_latency(run)}, {LABELS[result.provider]}"),
                title=result.environment,
            ),
            tag(
                "td",
                verdict(result.accuracy),
                tag("div.muted.error", error(result.accuracy)),
                title=result.accuracy.reason,
            ),
            tag("td", size(run.weight_bytes[1])),
            tag(
                "td",
                action(
                    ".link",
                    ("restore", run.id),
                    "Restore",
                    title="Bring back this run's model, controls and results",
                ),
                action(
                    ".icon.close", ("forget", run.id), aria_label=f"Forget {when}", title="Forget this run"
                ),
            ),
        )


def side_by_side(older: Run, newer: Run) -> Markup:
    facts: dict[str, Callable[[Run], object]] = {
        "Model": lambda run: run.comparison.model,
        "Passes": lambda run: "\n".join(run.comparison.passes) or "none",
        "Sizes": lambda run: dims(run.comparison.dims),
        "Device": lambda run: run.comparison.environment,
        "Latency": _latency,
        "Against the original": lambda run: speed(run.comparison.latency),
        "Accuracy": lambda run: join(verdict(run.comparison.accuracy), " ", run.comparison.accuracy.reason),
        "Weights": lambda run: size(run.weight_bytes[1]),
    }
    rows = []
    for label, fact in facts.items():
        one, other = fact(older), fact(newer)
        cells = (
            [tag("td.muted", one, colspan=2)]
            if str(one) == str(other)
            else [tag("td", one), tag("td", other)]
        )
        rows.append(tag("tr", tag("th", label), *cells))
    head = tag("tr", tag("th"), tag("th", f"Older, {_when(older)}"), tag("th", f"Newer, {_when(newer)}"))
    return join(tag("p", tag("b", contrast(older, newer))), tag("table", head, *rows))


def _when(run: Run) -> str:
    return f"{run.when.astimezone():%d %b %H:%M}"


def _latency(run: Run) -> str:
    if not run.comparison.latency:
        return "–"
    way = deployed(run.comparison.latency)
    return duration(way.latency.after_ms) + " as a graph" * way.is_graph
