"""A document as plain text. The terminal adds colour to the same layout."""

import textwrap
from collections.abc import Iterator

from workbench.reports.document import Command, Document, Foldable, Heading, Line
from workbench.reports.tables import Table

INDENT = "  "


def render(document: Document) -> str:
    return "\n".join(map(_text, layout(document)))


def layout(document: Document) -> Iterator[Line | Table | Command]:
    """The blocks from top to bottom, with an empty line wherever one sets a block apart."""
    previous = None
    for block in document.blocks:
        is_apart = isinstance(block, Table | Command | Heading) or isinstance(previous, Table | Command)
        if is_apart and previous and not isinstance(previous, Heading):
            yield Line()
        if isinstance(block, Foldable):
            yield from (block.summary, *block.blocks)
        else:
            yield Line(block.text, tone="strong") if isinstance(block, Heading) else block
        previous = block


def printable(text: str) -> str:
    """Control characters in a model's names must not reach a terminal."""
    return "".join(character if character.isprintable() else " " for character in text)


def _text(block: Line | Table | Command) -> str:
    if isinstance(block, Table):
        header, *rows = (list(map(printable, row)) for row in (block.header, *block.rows))
        return textwrap.indent(Table(header, rows, block.numbers).to_text(), INDENT)
    return INDENT * (block.indent if isinstance(block, Line) else 0) + printable(block.text).rstrip()
