"""Rows of text, for a document or by themselves."""

import csv
import io
import re
from collections.abc import Container, Sequence
from dataclasses import dataclass
from itertools import starmap

# An underscore inside a word is no emphasis, and brackets are a link only before more brackets.
_MARKDOWN_SIGNS = re.compile(r"[\\|`*~$]|(?<![^\W_])_|_(?![^\W_])|\](?=[(\[])|&(?=#?\w+;)")
_FORMULA = re.compile(r"\s*[-+=@]|[\t\r]")
_NUMBER = re.compile(r"[-+](\d[\d,]*\.?\d*|\.\d+)(e[-+]?\d+)?%?", re.IGNORECASE)


@dataclass(frozen=True)
class Table:
    header: Sequence[str]  # it is not shown if every title is empty
    rows: Sequence[Sequence[str]]
    numbers: Container[int] = ()  # the columns that are aligned to the right

    def to_text(self) -> str:
        lines = [*[self.header] * any(self.header), *self.rows]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]

        def padded(column: int, cell: str) -> str:
            return cell.rjust(widths[column]) if column in self.numbers else cell.ljust(widths[column])

        return "\n".join("  ".join(starmap(padded, enumerate(line))).rstrip() for line in lines)

    def to_markdown(self) -> str:
        rule = ["---:" if column in self.numbers else "---" for column in range(len(self.header))]
        lines = (self.header, rule, *self.rows)
        return "\n".join("| " + " | ".join(map(markdown_text, line)) + " |" for line in lines)

    def to_csv(self) -> str:
        """A cell that a spreadsheet would run as a formula gets a leading `'`. Numbers stay numbers."""
        written = io.StringIO()
        lines = (self.header, *self.rows)
        csv.writer(written).writerows(map(_spreadsheet_text, line) for line in lines)
        return written.getvalue().replace("\r\n", "\n")  # whoever writes it adds the platform's line ends


def markdown_text(text: str) -> str:
    """`text` as one line of Markdown that shows it as it is."""
    return _MARKDOWN_SIGNS.sub(r"\\\g<0>", " ".join(text.splitlines())).replace("<", "&lt;")


def _spreadsheet_text(cell: str) -> str:
    return "'" + cell if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell
