"""A result told once, and shown alike as plain text, in a terminal and as HTML."""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

from workbench.reports import html
from workbench.reports.tables import Table


@dataclass(frozen=True)
class Point:
    """A statement that starts with a few bold words."""

    lead: str
    text: str
    verdict: str | None = None  # colours the lead


@dataclass(frozen=True)
class Account:
    points: Sequence[Point]
    tables: Sequence[Table] = ()
    small_print: Sequence[str] = ()

    def to_text(self) -> str:
        points = "\n".join(f"{point.lead} {point.text}" for point in self.points)
        return "\n\n".join((points, *(table.to_text() for table in self.tables), "\n".join(self.small_print)))

    def to_html(self) -> str:
        points = (f"<b>{escape(point.lead)}</b> {escape(point.text)}" for point in self.points)
        return html.block(*points, *map(html.table_html, self.tables), html.small(*self.small_print))
