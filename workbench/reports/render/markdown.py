"""A document as Markdown, as for a pull request."""

import re
from itertools import groupby

from workbench.reports.document import BOLD, Block, Command, Document, Foldable, Heading, Line
from workbench.reports.tables import Table, markdown_text

# At the start of a line, the next character would begin a heading, a quotation, a list or a link's address.
_BLOCK_START = re.compile(r"^(?=[-+#>=\[])|^\d+(?=[.)](\s|$))")


def render(document: Document) -> str:
    blocks: list[Block] = []
    for block in document.blocks:
        blocks += (block.summary, *block.blocks) if isinstance(block, Foldable) else (block,)
    runs = (separator.join(map(_block, run)) for separator, run in groupby(blocks, _separator))
    return "\n\n".join(runs) + "\n"


def _separator(block: Block) -> str:
    """Indented lines make one list, and notes make one paragraph."""
    if isinstance(block, Line) and (block.indent or block.tone == "muted"):
        return "\n" if block.indent else " "
    return "\n\n"


def _block(block: Block) -> str:
    if isinstance(block, Table):
        return block.to_markdown()
    if isinstance(block, Heading):
        return _line(Line(block.text, tone="strong"))
    if isinstance(block, Command):
        fence = "```" + "`" * block.text.count("`")
        return f"{fence}\n{block.text}\n{fence}"
    assert isinstance(block, Line)
    return "- " * bool(block.indent) + _line(block)


def _line(line: Line) -> str:
    written = ""
    for is_bold, parts in groupby(line.parts, lambda part: line.tone_of(part) in BOLD):
        text = markdown_text("".join(parts))
        written += f"**{text.strip()}**" if is_bold and text.strip() else text
    return _BLOCK_START.sub(r"\g<0>\\", written.strip())
