"""Printing results. Text from a model is never read as markup, and its control characters are dropped."""

import contextlib
import json
import sys
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import rich.progress
import rich.table
from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from workbench.progress import Progress

if TYPE_CHECKING:
    from workbench.measure.results import Comparison
    from workbench.passes.record import Step
    from workbench.reports.tables import Table

VERDICT_STYLES = {"pass": "bold green", "fail": "bold red", "error": "bold yellow"}


@contextlib.contextmanager
def progress_bar() -> Iterator[Progress]:
    """A bar on standard error, where that is a terminal, which goes away at the end."""
    columns = (
        rich.progress.SpinnerColumn(),
        rich.progress.BarColumn(bar_width=24),
        rich.progress.TimeElapsedColumn(),
        rich.progress.TextColumn("{task.description}", markup=False),
    )
    console = Console(stderr=True)
    with rich.progress.Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("Starting", total=1)
        yield Progress(lambda activity, done: bar.update(task, description=activity, completed=done))


def print_json(content: dict[str, Any]) -> None:
    json.dump(content, sys.stdout, indent=2, allow_nan=False)
    print()


def say(*parts: str | tuple[str, str], style: str = "") -> None:
    """One line. A part may come with a style."""
    pieces = (_text(part) if isinstance(part, str) else _text(*part) for part in parts)
    Console().print(Text.assemble(*pieces, style=style), soft_wrap=True)


def print_table(table: "Table", header: bool = True, style: str = "") -> None:
    drawn = rich.table.Table(box=None, show_header=header, header_style="dim", pad_edge=False, style=style)
    for title in table.header:
        drawn.add_column(_text(title), overflow="fold")
    for row in table.rows:
        drawn.add_row(*(_text(cell, style) for cell in row))
    Console(width=None if sys.stdout.isatty() else 200).print(Padding(drawn, (0, 0, 0, 2), expand=False))


def print_steps(steps: Iterable["Step"], most: int = 6) -> None:
    from workbench.reports import sentences, tables

    for step in steps:
        say((step.text, "bold"), f"  {sentences.step_sentence(step)}")
        if step.rewritten:
            print_table(tables.items_table("", step.rewritten, most), header=False)
        if step.declined:
            declined = tables.items_table("", step.declined, most)
            rows = [[f"declined {nodes}" if reason else nodes, reason] for nodes, reason in declined.rows]
            print_table(tables.Table(declined.header, rows), header=False, style="dim")
        for note in step.notes:
            say(f"  {note}", style="yellow")


def print_comparison(comparison: "Comparison") -> None:
    from workbench.reports import sentences, tables

    accuracy = comparison.accuracy
    if comparison.latency:
        say(("Latency: ", "bold"), sentences.latency_sentence(comparison.latency))
    say(("Accuracy: ", "bold"), (f"{accuracy.verdict}. ", VERDICT_STYLES[accuracy.verdict]), accuracy.reason)
    if accuracy.first_divergence:
        say(f"  First divergence: {accuracy.first_divergence}")
    if accuracy.outputs:
        print_table(tables.errors_table(accuracy))
    print_method(comparison)


def print_method(comparison: "Comparison") -> None:
    from workbench.reports import sentences

    for line in (sentences.method_sentence(comparison), *comparison.notes):
        say(line, style="dim")


def _text(content: str, style: str = "") -> Text:
    return Text("".join(character if character.isprintable() else " " for character in content), style)
