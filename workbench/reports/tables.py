"""Results as rows of text, for the terminal, the notebook, Markdown and CSV alike."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from workbench.graph.summary import Port
from workbench.interface import Entry
from workbench.measure.accuracy import Accuracy, OutputError
from workbench.passes.record import Decline, Rewrite
from workbench.reports import sentences

# An underscore inside a word is no emphasis, and brackets are a link only before more brackets.
_MARKDOWN_SIGNS = re.compile(r"[\\|`*~$]|(?<![^\W_])_|_(?![^\W_])|\](?=[(\[])|&(?=#?\w+;)")
_FORMULA = re.compile(r"\s*[-+=@]|[\t\r]")
_NUMBER = re.compile(r"[-+](\d[\d,]*\.?\d*|\.\d+)(e[-+]?\d+)?%?", re.IGNORECASE)


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    faults: frozenset[tuple[int, int]] = frozenset()  # the row and the column of each cell to mark

    def to_text(self) -> str:
        lines = (self.header, *self.rows)
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)

    def to_markdown(self) -> str:
        lines = (self.header, ["---"] * len(self.header), *self.rows)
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


def errors_table(accuracy: Accuracy, most: int = 6) -> Table:
    columns = {"max abs": "max_abs", "relative L2": "rel_l2", "original's own": "before_rel_l2"}
    if any(output.unoptimized_rel_l2 is not None for output in accuracy.outputs):
        columns["unoptimised"] = "unoptimized_rel_l2"
    rows = [
        [o.name, *(sentences.error(getattr(o, field)) for field in columns.values()), _verdict(accuracy, [o])]
        for o in accuracy.ranked_outputs[:most]
    ]
    if hidden := accuracy.ranked_outputs[most:]:
        rows.append([f"and {len(hidden)} more", *[""] * len(columns), _verdict(accuracy, hidden)])
    return Table(["output", *columns, "verdict"], rows)


def _verdict(accuracy: Accuracy, outputs: Iterable[OutputError]) -> str:
    if all(output.passed for output in outputs):
        return "pass"
    return "unknown" if accuracy.verdict == "error" else "fail"


def items_table(title: str, items: Iterable[Rewrite | Decline], most: int) -> Table:
    """What a pass rewrote or declined, one row for each kind."""
    groups = list(sentences.grouped(items).items())
    rows = [[sentences.node_names(group), words] for words, group in groups[:most]]
    if hidden := sum(len(group) for _, group in groups[most:]):
        rows.append([f"and {sentences.count(hidden, 'other')}", ""])
    return Table([title, ""], rows)


def ports_table(side: str, ports: Sequence[Port], roles: Iterable[Entry] = (), most: int = 8) -> Table:
    role_of = {entry.name: entry.role for entry in roles if entry.part == side}
    shown = ports if len(ports) <= most + 1 else ports[:most]
    more = [[f"and {len(ports) - len(shown)} more", "", ""]] if len(shown) < len(ports) else []
    rows = [[port.name, port.type_text, role_of.get(port.name, "")] for port in shown]
    return Table([side, "type", "role" * bool(role_of)], [*rows, *more])


def dimensions_table(sizes: Mapping[str, int], roles: Iterable[Entry]) -> Table:
    rows = [[e.name, str(sizes.get(e.name, "")), e.role] for e in roles if e.part == "dimension"]
    return Table(["dimension", "measured at", "role"], rows)
