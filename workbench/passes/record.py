"""The record of what a pass did. The widget, the text report and JSON all read this."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from workbench.display import Result

if TYPE_CHECKING:
    from workbench.passes.base import Pass

SKIPPED = "It is listed in skip."


class Declined(Exception):
    """A match may raise its reason to decline, from any depth, in place of returning it."""


class Done(NamedTuple):
    """A rewrite may return this in place of its description alone."""

    description: str
    kind: str


@dataclass(frozen=True)
class Rewrite:
    node: str  # its name before the pass
    op_type: str
    description: str
    replacement: str | None = None  # the node that now gives its result, where there is one
    kind: str = ""  # for programs: rewrites of one kind by one pass tend to gain or lose together


@dataclass(frozen=True)
class Decline:
    node: str
    op_type: str
    reason: str


@dataclass(frozen=True)
class Step(Result):
    """The record of one pass on one model: what it rewrote, and what it declined and why."""

    applied: "Pass"
    rewritten: tuple[Rewrite, ...]
    declined: tuple[Decline, ...]
    notes: tuple[str, ...]  # what the user should know about the result: a cost, a changed contract
    lossy: bool  # whether results may now differ by more than rounding
    nodes_before: int
    nodes_after: int

    @property
    def name(self) -> str:
        return self.applied.name

    @property
    def text(self) -> str:
        return str(self.applied)

    def to_dict(self) -> dict[str, Any]:
        return {
            "pass": self.name,
            "text": self.text,
            "rewritten": [vars(item).copy() for item in self.rewritten],
            "declined": [vars(item).copy() for item in self.declined],
            "notes": list(self.notes),
            "lossy": self.lossy,
            "nodes_before": self.nodes_before,
            "nodes_after": self.nodes_after,
        }

    def __repr__(self) -> str:
        return f"Step({self.text}: {len(self.rewritten)} rewritten, {len(self.declined)} declined)"
