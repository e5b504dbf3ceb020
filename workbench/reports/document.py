"""What a result says, in a form that every medium can show. No text in it is markup."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, Self

from workbench.reports.tables import Table

# The first three are verdicts. They are bold, like "strong", and have a colour.
Tone = Literal["pass", "fail", "error", "strong", "plain", "muted", "warning", "good", "name"]
BOLD = ("pass", "fail", "error", "strong")


class Span(str):
    """Text with a tone, for a line or for a cell of a table.

    The widget makes it a link to the graph if it has a `node`, and offers to apply its `passes`.
    """

    tone: Tone
    node: str | None
    passes: Sequence[str]

    def __new__(
        cls, text: str, tone: Tone = "plain", node: str | None = None, passes: Sequence[str] = ()
    ) -> Self:
        span = super().__new__(cls, text)
        span.tone, span.node, span.passes = tone, node, passes
        return span


class Line:
    """A short paragraph. An indented line belongs to the line before it."""

    def __init__(self, *parts: str, tone: Tone = "plain", indent: int = 0) -> None:
        self.parts, self.tone, self.indent = parts, tone, indent

    @property
    def text(self) -> str:
        return "".join(self.parts)

    def tone_of(self, part: str) -> Tone:
        return part.tone if isinstance(part, Span) else self.tone


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Command:
    """A line to copy into a shell, which no medium may break or pad."""

    text: str


@dataclass(frozen=True)
class Foldable:
    """A line with more below it. HTML folds that away, so it has room for the `longer` form."""

    summary: Line
    blocks: Sequence[Line | Table]
    longer: Sequence[Line | Table] = ()


Block = Line | Heading | Command | Foldable | Table


@dataclass(frozen=True)
class Document:
    blocks: Sequence[Block]
    title: str = ""  # the heading of its section in a report


def point(lead: str, text: str = "", tone: Tone = "strong", indent: int = 0) -> Line:
    """A statement that starts with a few bold words."""
    return Line(Span(lead, tone), text and f" {text}", indent=indent)


def notes(*texts: str, tone: Tone = "muted") -> list[Line]:
    return [Line(text, tone=tone) for text in texts if text]


def separated(parts: Iterable[str], separator: str = ", ") -> list[str]:
    """Like `str.join`, but each part keeps its tone and its link."""
    return [one for part in parts for one in (separator, part)][1:]
