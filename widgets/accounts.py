"""A result's account and figure in a tab, where the name of a node is a link to it in the graph."""

from collections.abc import Collection
from typing import Any

from matplotlib.figure import Figure

from workbench.model import Model
from workbench.progress import Progress
from workbench.reports.account import Account, Point
from workbench.reports.tables import Table
from workbench.widgets.markup import Html, action, join, tag
from workbench.widgets.results import image_of
from workbench.widgets.state import Request

_MARKS = {"pass": "b.good", "fail": "b.bad", "error": "b.caution"}


def account_markup(account: Account, figure: Figure, name: str, nodes: Collection[str] = ()) -> Html:
    """The panel needs an action "reveal" if there are `nodes`."""

    def linked(words: str) -> object:
        return action(".link", ("reveal", words), words) if words in nodes else words

    def point(one: Point) -> Html:
        label, _, subject = one.lead.removesuffix(".").partition(": ")
        lead = join(label, ": ", linked(subject), ".") if subject in nodes else one.lead
        return tag("p", tag(_MARKS.get(one.verdict or "", "b"), lead), " ", one.text)

    def table(one: Table) -> Html:
        rows = (
            tag("tr", tag("td", linked(row[0])), *(tag("td", cell) for cell in row[1:])) for row in one.rows
        )
        return tag("table", tag("tr", *(tag("th", title) for title in one.header)), *rows)

    alt = " ".join(f"{one.lead} {one.text}" for one in account.points)
    return join(
        tag("div", *map(point, account.points)),
        tag("figure", tag("img", src=image_of(figure), alt=alt), data_plot=name),
        tag("div.tables", *map(table, account.tables)),
        tag("div.muted", *(tag("p", line) for line in account.small_print)),
    )


def models_of(request: Request, progress: Progress) -> tuple[Model, Model | None]:
    """The original, and the tuned model if the passes have changed anything."""
    tuned = request.tuned(progress.part(0, 0))
    return tuned.original, tuned if any(step.rewritten for step in tuned.steps) else None


def local_settings(request: Request) -> dict[str, Any]:
    """For the jobs that look into a run, which they do on this machine."""
    setup = request.setup
    return {"provider": setup.provider, "dims": setup.dims, "inputs": setup.inputs}
