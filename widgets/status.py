"""One line that says where things stand: what is under way, what went wrong, or how the result measured."""

from workbench.measure.accuracy import Accuracy
from workbench.measure.latency import Latency
from workbench.measure.results import Comparison
from workbench.reports import sentences
from workbench.runtime.providers import LABELS
from workbench.widgets.markup import Html, join, tag
from workbench.widgets.panel import Panel, text
from workbench.widgets.runner import Runner
from workbench.widgets.state import State


class StatusLine(Panel):
    def __init__(self, state: State, runner: Runner) -> None:
        super().__init__("status")
        self._state, self._runner = state, runner
        self.line = text("line")
        self.arrange(self.line)
        state.follow(self._show, "loading", "rewriting", "problem", "setup")
        runner.observe(lambda _: self._show(), ["results", "activity", "fraction", "outcome"])

    def _show(self) -> None:
        state, runner = self._state, self._runner
        result, stale = runner.shown()
        parts: list[object] = []
        if state.loading:
            parts += [tag("span", f"Loading {state.loading}…"), tag("span.bar.waiting")]
        elif runner.activity:
            percent = round(100 * runner.fraction)
            bar = tag(
                "span.bar",
                role="progressbar",
                aria_label="Run",
                aria_valuenow=percent,
                style=f"width:{percent}%",
            )
            parts += [
                result and not stale and summary(result.comparison),
                tag("span", f"{runner.activity}…"),
                bar,
            ]
        else:
            parts.append(runner.outcome and tag("span", runner.outcome))
            if result:
                parts.append(tag("span.verdicts" + ".stale" * stale, summary(result.comparison)))
                parts.append(stale and tag("span.chip", "Stale: the controls have changed. Run again."))
            elif state.source and not state.problem:
                parts.append(
                    tag(
                        "span.muted",
                        "Not measured yet. Run checks the result against the original, and times both.",
                    )
                )
            parts.append(bool(state.source) and state.rewriting and tag("span.bar.waiting"))
        problem = state.problem and tag("p.bad", state.problem, role="alert")
        self.line.value = join(problem, tag("div", *parts, role="status"))


def summary(comparison: Comparison) -> Html:
    latency = comparison.latency
    times = latency and f"{sentences.duration(latency.before_ms)} → {sentences.duration(latency.after_ms)} "
    stock = (
        latency
        and latency.fused
        and f" with the fused kernel, {sentences.duration(latency.stock_ms)} without"
    )
    where = (
        f"{times or ''}on {'the ' * (comparison.provider == 'cpu')}{LABELS[comparison.provider]}{stock or ''}"
    )
    worst = comparison.accuracy.worst_rel_l2
    error = "" if worst is None else f"error {sentences.error(worst)}" if worst else "identical"
    return join(
        tag(
            "span",
            tag("b", verdict(comparison.accuracy)),
            " ",
            tag("span.muted", error),
            title=comparison.accuracy.reason,
        ),
        tag(
            "span", tag("b", speed(latency)), " ", tag("span.muted", where), title=sentences.where(comparison)
        ),
    )


def verdict(accuracy: Accuracy) -> Html:
    kind, words = {
        "pass": ("good", "✓ Accurate"),
        "fail": ("bad", "✕ Inaccurate"),
        "error": ("bad", "! Not verified"),
    }[accuracy.verdict]
    return tag(f"span.{kind}", words)


def speed(latency: Latency | None) -> Html:
    kind = {"faster": ".good", "slower": ".bad"}.get((latency and latency.verdict) or "", "")
    return tag(f"span{kind}", sentences.change(latency) if latency else "not timed")
