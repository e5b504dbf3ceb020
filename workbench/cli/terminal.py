"""Printing results. Text from a model is never read as markup, and its control characters are dropped."""

import contextlib
import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import rich.progress
import rich.table
from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from workbench.cli import PIPE_CLOSED
from workbench.progress import Progress

if TYPE_CHECKING:
    from workbench.measure.results import Comparison
    from workbench.passes.record import Step
    from workbench.reports.account import Account
    from workbench.reports.tables import Table

VERDICT_STYLES = {"pass": "bold green", "fail": "bold red", "error": "bold yellow"}


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """As after `| head`. The usual status of 1 would say that a check had failed."""
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains as it ends
        raise SystemExit(PIPE_CLOSED)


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


def put_out(result: Any, plot: Path | None, as_json: bool, tell: Callable[[], None]) -> None:
    """Save the result's figure if that was asked for. Then print its JSON, or else `tell` it in words."""
    if plot:
        from workbench.reports.theme import save_figure

        save_figure(result.plot(), plot)
    if as_json:
        print_json(result.to_dict())
    else:
        tell()


def print_json(content: dict[str, Any]) -> None:
    _Console().out(json.dumps(content, indent=2, allow_nan=False), highlight=False)


def print_document(text: str) -> None:
    """Markdown or CSV, whose lines no terminal may break."""
    for line in text.removesuffix("\n").split("\n"):
        _Console().out(_text(line).plain, highlight=False)


def print_piece(text: str) -> None:
    """Part of a model's text, at once, with its line breaks and tabs."""
    console = _Console()
    try:
        console.file.write("".join(one if one.isprintable() or one in "\n\t\u200d" else " " for one in text))
        console.file.flush()
    except BrokenPipeError:
        console.on_broken_pipe()


def say(*parts: str | tuple[str, str], style: str = "", indent: int = 0) -> None:
    """One line, which a terminal breaks between words. A part may come with a style."""
    pieces = (_text(part) if isinstance(part, str) else _text(*part) for part in parts)
    line = Text.assemble(*pieces, style=style)
    if sys.stdout.isatty():
        _Console().print(Padding(line, (0, 0, 0, indent), expand=False) if indent else line)
    else:
        _Console().print(Text(" " * indent) + line, soft_wrap=True)


def print_command(command: str) -> None:
    """Unbroken and unpadded, so that it can be copied."""
    _Console().print(Text("\n") + _text(command) + Text("\n"), soft_wrap=True)


def print_table(table: "Table", header: bool = True) -> None:
    drawn = rich.table.Table(box=None, show_header=header, header_style="dim", pad_edge=False)
    for title in table.header:
        drawn.add_column(_text(title), overflow="fold")
    for row in table.rows:
        drawn.add_row(*map(_text, row))
    _Console(width=None if sys.stdout.isatty() else 200).print(Padding(drawn, (0, 0, 0, 2), expand=False))


def print_steps(steps: Iterable["Step"], most: int = 6) -> None:
    from workbench.reports import sentences, tables

    for step in steps:
        say((step.text, "bold"), f"  {sentences.step_sentence(step)}")
        for nodes, words in tables.items_table("", step.rewritten, most).rows:
            say((nodes, "cyan"), f"  {words}".rstrip(), indent=2)
        for nodes, reason in tables.items_table("", step.declined, most).rows:
            say(f"declined {nodes}  {reason}" if reason else nodes, style="dim", indent=2)
        for note in step.notes:
            say(note, style="yellow", indent=2)


def print_comparison(comparison: "Comparison") -> None:
    from workbench.reports import sentences, tables

    accuracy = comparison.accuracy
    colour = VERDICT_STYLES["error" if accuracy.caveat else accuracy.verdict]
    if comparison.latency:
        say(("Latency: ", "bold"), sentences.latency_sentence(comparison.latency))
    say(("Accuracy: ", "bold"), (f"{accuracy.qualified_verdict}. ", colour), accuracy.reason)
    if accuracy.first_divergence:
        say(f"First divergence: {accuracy.first_divergence}", indent=2)
    if accuracy.outputs:
        print_table(tables.errors_table(accuracy))
    for line in (sentences.method_sentence(comparison), *comparison.notes):
        say(line, style="dim")


def print_account(account: "Account") -> None:
    for point in account.points:
        say((f"{point.lead} ", VERDICT_STYLES.get(point.verdict or "", "bold")), point.text)
    for table in account.tables:
        say()
        print_table(table)
    say()
    for line in account.small_print:
        say(line, style="dim")


def _text(content: str, style: str = "") -> Text:
    return Text("".join(character if character.isprintable() else " " for character in content), style)
