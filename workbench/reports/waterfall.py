"""A waterfall in words and as a table."""

from workbench.measure.waterfalls import Stage, Waterfall
from workbench.reports import sentences
from workbench.reports.document import Document, notes, point
from workbench.reports.tables import Table


def describe(waterfall: Waterfall) -> Document:
    points, last = [], waterfall.stages[-1]
    if last.latency_ms:
        times = " to ".join(sentences.duration(ms) for ms in (waterfall.original_ms, last.latency_ms) if ms)
        points.append(point("Latency:", f"{times}. {_movers(waterfall)}"))
    if (failure := waterfall.first_failure) and failure.accuracy:
        accuracy = failure.accuracy
        where = f" First divergence: {accuracy.first_divergence}." if accuracy.first_divergence else ""
        points.append(
            point(
                f"Accuracy: {accuracy.verdict} after {failure.text}.",
                accuracy.reason + where,
                accuracy.verdict,
            )
        )
    else:
        reason = last.accuracy.reason if last.accuracy else "No pass found anything to rewrite."
        points.append(point("Accuracy: pass.", reason, "pass"))
    method = f"Measured on {waterfall.environment}, at {sentences.dims(waterfall.dims)}"
    method += f"; {waterfall.method}." if waterfall.method else "."
    return Document([*points, _table(waterfall), *notes(method, *waterfall.notes)], "Pass by pass")


def change_words(stage: Stage) -> str:
    if not stage.rewritten:
        return "nothing to rewrite"
    if stage.change_ms is None:
        return "–"
    return sentences.signed_duration(stage.change_ms) + " (noise)" * (stage.speed == "same")


def _movers(waterfall: Waterfall) -> str:
    gains = [stage for stage in waterfall.stages if stage.speed == "faster"]
    losses = [stage.text for stage in waterfall.stages if stage.speed == "slower"]
    words = [f"{min(gains, key=lambda stage: stage.change_ms or 0).text} gains most."] if gains else []
    words += [f"Slower after {', '.join(losses)}."] if losses else []
    return " ".join(words) or "No single pass makes a measurable change."


def _table(waterfall: Waterfall) -> Table:
    rows = [
        [
            stage.text,
            sentences.duration(stage.latency_ms),
            change_words(stage),
            sentences.error(stage.rel_l2),
            stage.accuracy.qualified_verdict if stage.accuracy else "pass",
        ]
        for stage in waterfall.stages
    ]
    original = ["the original", sentences.duration(waterfall.original_ms), "", "", ""]
    return Table(["after", "latency", "change", "error so far", "verdict"], [original, *rows], range(1, 4))
