"""Printing results. Text from a model is never read as markup, and its control characters are dropped."""

import contextlib
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import rich.progress
import rich.table
from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from workbench.cli import PIPE_CLOSED
from workbench.display import PlottedResult
from workbench.progress import Progress
from workbench.reports.document import Block, Command, Document, Line, Span
from workbench.reports.render.text import INDENT, layout, printable
from workbench.reports.tables import Table

_STYLES = {
    "pass": "bold green",
    "fail": "bold red",
    "error": "bold yellow",
    "strong": "bold",
    "plain": "",
    "muted": "dim",
    "warning": "yellow",
    "good": "green",
    "name": "cyan",
}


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


def put_out(result: Any, as_json: bool, plot: Path | None = None, **options: Any) -> None:
    """Save the result's figure if that was asked for. Then print its JSON, or its document with `options`."""
    save_plot(result, plot)
    if as_json:
        print_json(result.to_dict())
    else:
        show(*result.describe(**options).blocks)


def save_plot(result: PlottedResult, path: Path | None) -> None:
    if path:
        from workbench.reports.theme import save_figure

        save_figure(result.plot(), path)


def print_json(content: dict[str, Any]) -> None:
    _Console().out(json.dumps(content, indent=2, allow_nan=False), highlight=False)


def print_verbatim(text: str) -> None:
    """Markdown or CSV, whose lines no terminal may break."""
    for line in text.removesuffix("\n").split("\n"):
        _Console().out(printable(line), highlight=False)


def print_piece(text: str) -> None:
    """Part of a model's text, at once, with its line breaks and tabs."""
    console = _Console()
    try:
        console.file.write("".join(one if one.isprintable() or one in "\n\t\u200d" else " " for one in text))
        console.file.flush()
    except BrokenPipeError:
        console.on_broken_pipe()


def show(*blocks: Block) -> None:
    for block in layout(Document(blocks)):
        if isinstance(block, Table):
            _print_table(block)
        elif isinstance(block, Command):
            _Console().print(_text(block.text), soft_wrap=True)
        else:
            _print_line(block)


def _print_line(line: Line) -> None:
    """A terminal breaks it between words, and a pipe gets it whole."""
    text, indent = Text.assemble(*map(_text, line.parts), style=_STYLES[line.tone]), INDENT * line.indent
    text.rstrip()
    if sys.stdout.isatty():
        _Console().print(Padding(text, (0, 0, 0, len(indent)), expand=False) if indent else text)
    else:
        _Console().print(Text(indent) + text, soft_wrap=True)


def _print_table(table: Table) -> None:
    drawn = rich.table.Table(box=None, show_header=any(table.header), header_style="dim", pad_edge=False)
    for column, title in enumerate(table.header):
        drawn.add_column(
            _text(title), overflow="fold", justify="right" if column in table.numbers else "left"
        )
    for row in table.rows:
        drawn.add_row(*map(_text, row))
    console = _Console(width=None if sys.stdout.isatty() else 200)
    console.print(Padding(drawn, (0, 0, 0, len(INDENT)), expand=False))


def _text(part: str) -> Text:
    return Text(printable(part), _STYLES[part.tone] if isinstance(part, Span) else "")
