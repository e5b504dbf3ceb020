"""One line that says where things stand: what is under way, what went wrong, or how the result measured."""

from collections.abc import Iterator

from workbench.measure.accuracy import Accuracy
from workbench.measure.latency import Latency
from workbench.measure.results import Comparison
from workbench.notebooks import FIRST_LESSON, FOLDER
from workbench.reports import sentences
from workbench.reports.deployed import deployed
from workbench.reports.markup import Markup, join, tag
from workbench.reports.run_plots import recording
from workbench.runtime.providers import LABELS
from workbench.widgets.state.runs import Runs
from workbench.widgets.state.shared import State
from workbench.widgets.toolkit.panel import Panel, alert, text

NOTICEABLE = 1e-2  # an error that passes, since a lossy pass allows it, but that the user should weigh


class StatusLine(Panel):
    def __init__(self, state: State, runs: Runs) -> None:
        super().__init__("status")
        self._state, self._runs = state, runs
        self._recording: Comparison | None = None
        self.line = text("line")
        self.arrange(self.line)
        state.follow(self._find_recording, "rewriting", "setup")
        state.follow(self._show, "loading", "stage", "problem", "notice", "invalid", "looks")
        runs.observe(lambda _: self._show(), ["results", "activity", "fraction", "outcome", "has_failed"])

    def _find_recording(self) -> None:
        state, setup = self._state, self._state.setup
        self._take_recording(None)
        state.background.cancel("recording", quietly=True)
        if (tuned := state.tuned) and not state.rewriting:
            state.background.start(
                "recording",
                lambda _: recording(tuned, setup.arguments()),
                self._take_recording,
                state.complain,
            )

    def _take_recording(self, found: Comparison | None) -> None:
        self._recording = found
        self._show()

    def _show(self) -> None:
        state = self._state
        problems = filter(None, (state.problem, *(one.sentence for one in state.invalid.values())))
        notice = state.notice and tag("p.caution", state.notice)
        parts = tag("div", *self._parts(), role="status")
        self.line.value = join(*map(alert, problems), notice, parts, tag("div.advice", *self._advice()))

    def _parts(self) -> Iterator[object]:
        state, runs = self._state, self._runs
        result, stale = runs.shown()
        if state.loading:
            yield from (
                tag("span", f"Loading {state.loading}… ", tag("span.muted", state.stage)),
                tag("span.bar.waiting"),
            )
            return
        if state.rewriting and state.stage:
            yield from (tag("span", f"{state.stage}…"), tag("span.bar.waiting"))
            return
        if result and not (stale and runs.activity):
            yield tag("span.verdicts" + ".stale" * stale, summary(result.comparison))
        if runs.activity:
            percent = round(100 * runs.fraction)
            yield tag("span", f"{runs.activity}…")
            width = f"width:{percent}%"
            yield tag("span.bar", role="progressbar", aria_label="Run", aria_valuenow=percent, style=width)
            return
        yield runs.outcome and tag("span", runs.outcome)
        if stale:
            yield tag("span.chip", "Stale: run again")
        elif result and result.restored:
            yield tag("span.chip", "From the history")
        elif state.source and not (result or state.problem or state.invalid):
            yield tag("span.muted", f"Press Run to check accuracy and speed on {state.setup.place}.")
        if (recorded := self._shown_recording()) and recorded.latency:
            way, hint = deployed(recorded.latency), sentences.latency_sentence(recorded.latency)
            where = tag("span.muted", f"Recorded on {recorded.environment.device}: ")
            speed_up = tag("b", speed(recorded.latency)), " ", tag("span.muted", way.how)
            yield tag("span.recording", where, *speed_up, title=hint)
        if state.source and state.rewriting:
            yield tag("span.bar.waiting")

    def _shown_recording(self) -> Comparison | None:
        result, _ = self._runs.shown()
        is_wanted = not (self._state.invalid or (result and result.comparison.provider != "cpu"))
        return self._recording if is_wanted else None

    def _advice(self) -> Iterator[object]:
        """Where to learn, and how to get the GPU speed that the line above names."""
        (result, stale), tuned = self._runs.shown(), self._state.tuned
        if not tuned:
            if self._state.problem and self._state.pass_list.needs_calibration:
                yield tag("span", "The data to calibrate on goes into the field examples, under Measure.")
            return
        if not result:
            lessons = tag("button.link", "the lessons", type="button", data_open=f"{FOLDER}/{FIRST_LESSON}")
            yield tag("span.in-lab", "New here? Start with ", lessons, ".")
            yield tag("span.outside-lab", "New here? ", tag("code", "workbench lab"), " opens the lessons.")
        run = self._shown_recording() or (result.comparison if result and not stale else None)
        if run and run.latency and (way := deployed(run.latency)).call and way.latency.verdict == "faster":
            call = tag("code", way.call)
            yield tag("span.recording", "To get that, export and run ", call, ". ", way.condition(tuned))


def summary(comparison: Comparison) -> Markup:
    accuracy, latency, provider = comparison.accuracy, comparison.latency, comparison.provider
    times = "on the CPU" if provider == "cpu" else f"on {LABELS[provider]}"
    if latency:
        way = deployed(latency)
        before, after = map(sentences.duration, (way.latency.before_ms, way.latency.after_ms))
        times = f"{before} → {after} {times}"
        if way.how:
            times = f"{way.how}: {times}, and {sentences.duration(latency.stock_ms)} in stock ONNX Runtime"
    return join(
        tag(
            "span",
            tag("b", verdict(accuracy)),
            " ",
            tag("span.muted", error(accuracy)),
            title=accuracy.reason,
        ),
        tag(
            "span", tag("b", speed(latency)), " ", tag("span.muted", times), title=sentences.where(comparison)
        ),
    )


def verdict(accuracy: Accuracy) -> Markup:
    if accuracy.verdict != "pass":
        return tag("span.bad", "✕ Inaccurate" if accuracy.verdict == "fail" else "! Not verified")
    if accuracy.caveat:
        return tag("span.caution", "✓ Passes with a caveat")
    if (accuracy.worst_rel_l2 or 0.0) > NOTICEABLE:
        return tag("span.caution", "✓ Within tolerance")
    return tag("span.good", "✓ Accurate")


def error(accuracy: Accuracy) -> str:
    worst = accuracy.worst_rel_l2
    if accuracy.caveat or worst is None:
        return accuracy.caveat or accuracy.reason
    return (
        f"error {worst:.1%}" if worst >= 1e-3 else f"error {sentences.error(worst)}" if worst else "identical"
    )


def speed(latency: Latency | None) -> Markup:
    if latency is None:
        return tag("span", "not timed")
    latency = deployed(latency).latency
    kind = ".good" if latency.verdict == "faster" else ".bad" if latency.verdict == "slower" else ""
    return tag(f"span{kind}", sentences.change(latency))
