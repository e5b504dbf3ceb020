"""How models, steps and results show themselves in a notebook. All text from a model is escaped."""

from collections.abc import Iterable, Sequence
from html import escape

from workbench.graph.summary import Summary, summarize
from workbench.interface import Entry
from workbench.measure.results import Comparison, Sweep
from workbench.model import Model
from workbench.passes.record import Decline, Rewrite, Step
from workbench.reports import sentences, sweeps, tables

# These classes keep Jupyter from reading a $ in a name as mathematics.
_OPEN = '<div class="tex2jax_ignore mathjax_ignore" style="max-width:60em;line-height:1.5">'
_CELL = "text-align:left;padding:2px 16px 2px 0"
_SHORT_CELL = 24  # characters; beside a long name, a figure or an operator must not be broken


def model_html(model: Model) -> str:
    return overview_html(model.name, summarize(model.ir), model.steps)


def overview_html(
    name: str, summary: Summary, steps: Iterable[Step], roles: Sequence[Entry] = (), heading: str = ""
) -> str:
    return block(
        f"<b>{escape(name)}</b>: {sentences.extent(summary)}",
        table_html(tables.ports_table("input", summary.inputs, roles)),
        table_html(tables.ports_table("output", summary.outputs, roles)),
        escape(heading),
        steps_html(steps),
    )


def steps_html(steps: Iterable[Step]) -> str:
    return block(*map(_step, steps))


def comparison_html(comparison: Comparison) -> str:
    accuracy = comparison.accuracy
    divergence = f" First divergence: {accuracy.first_divergence}." if accuracy.first_divergence else ""
    return block(
        f"<b>Latency:</b> {sentences.latency_sentence(comparison.latency)}" if comparison.latency else "",
        f"<b>Accuracy: {escape(accuracy.qualified_verdict)}.</b> {escape(accuracy.reason + divergence)}",
        table_html(tables.errors_table(accuracy)) if accuracy.outputs else "",
        small(sentences.method_sentence(comparison), *comparison.notes),
    )


def optimization_html(steps: Iterable[Step], verification: Comparison | None, outcome: str) -> str:
    return block(steps_html(steps), comparison_html(verification) if verification else "", escape(outcome))


def sweep_html(sweep: Sweep) -> str:
    return block(*(table_html(table) + small(*remarks) for table, remarks in sweeps.sections(sweep)))


def table_html(table: tables.Table) -> str:
    def cell(text: str, tag: str) -> str:
        breaking = "overflow-wrap:anywhere" if len(text) > _SHORT_CELL else "white-space:nowrap"
        return f'<{tag} style="{_CELL};{breaking}">{escape(text)}</{tag}>'

    def row(cells: Sequence[str], tag: str) -> str:
        return f"<tr>{''.join(cell(text, tag) for text in cells)}</tr>"

    body = "".join(row(cells, "td") for cells in table.rows)
    return (
        f'<table style="margin:4px 0"><thead>{row(table.header, "th")}</thead><tbody>{body}</tbody></table>'
    )


def _step(step: Step) -> str:
    headline = f"<code>{escape(step.text)}</code> {sentences.step_sentence(step)}"
    lists: dict[str, Sequence[Rewrite | Decline]] = {"rewritten": step.rewritten, "declined": step.declined}
    details = "".join(table_html(tables.items_table(*item, most=20)) for item in lists.items() if item[1])
    return f"<details><summary>{headline}</summary>{details}</details>{small(*step.notes)}"


def small(*lines: str) -> str:
    return "".join(f'<div style="opacity:.75;font-size:.9em">{escape(line)}</div>' for line in lines)


def block(*parts: str) -> str:
    return f"{_OPEN}{''.join(f'<div>{part}</div>' for part in parts if part)}</div>"
