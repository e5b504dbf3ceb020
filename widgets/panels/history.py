"""Earlier runs, of this kernel and of others. Any two can be set side by side."""

from collections.abc import Callable

from workbench.errors import WorkbenchError
from workbench.jobs.history import Run, address, contrast
from workbench.passes.options import as_text
from workbench.recipes import Recipe, parse_pass
from workbench.reports.markup import Markup, join, tag
from workbench.reports.sentences import dims, duration, size
from workbench.runtime.providers import LABELS
from workbench.widgets.panels.status import error, speed, verdict
from workbench.widgets.state.pass_list import PassList
from workbench.widgets.state.runs import Runs
from workbench.widgets.state.shared import State
from workbench.widgets.toolkit.panel import Panel, action, set_shown, text

PAGE = 50


class HistoryPanel(Panel):
    def __init__(self, state: State, runs: Runs) -> None:
        super().__init__("history")
        self._state, self._history = state, runs.history
        self._runs: dict[str, Run] = {}
        self._picked: list[str] = []
        self._limit = PAGE
        self.table, self.pair = text("scroll"), text("pair")
        self.actions |= {
            "pick": self._pick,
            "restore": self._restore,
            "forget": self._forget,
            "more": self._more,
        }
        self.arrange(self.table, self.pair)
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

    def _restore(self, key: str) -> None:
        """Set the controls as they were for that run, on its model."""
        state, run = self._state, self._runs[key]
        try:
            pass_list = PassList.of(Recipe(run.comparison.passes).passes)
            with state.lock:
                if state.loading or not state.source or address(state.source) != run.source:
                    state.load(run.source)
                state.edit(pass_list)
                state.configure(**run.settings | {"scheduler": state.setup.scheduler})
        except WorkbenchError as refusal:
            state.complain(refusal)

    def _forget(self, key: str) -> None:
        try:
            self._history.remove(self._runs[key])
        except WorkbenchError as refusal:
            self._state.complain(refusal)
        self.refresh()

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
        passes = " · ".join(map(_brief, result.passes)) or "no passes"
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
                "td.recipe", tag("b", result.model), tag("div.muted", passes), title=f"{run.source}\n{passes}"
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
                    title="Set the controls as they were for this run",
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


def _brief(passed: str) -> str:
    """A pass without the options that are at their defaults."""
    try:
        applied = parse_pass(passed)
    except WorkbenchError:
        return passed  # one of the user's own, which this kernel has not met
    defaults = {name: option.default for name, option in applied.options().items()}
    chosen = [
        f"{name}={as_text(value)}"
        for name, value in applied.settings().items()
        if value != defaults.get(name)
    ]
    return " ".join([applied.name, *chosen, *[f"({len(applied.skip)} left out)"] * bool(applied.skip)])


def _when(run: Run) -> str:
    return f"{run.when.astimezone():%d %b %H:%M}"


def _latency(run: Run) -> str:
    return duration(run.comparison.latency.after_ms) if run.comparison.latency else "–"
