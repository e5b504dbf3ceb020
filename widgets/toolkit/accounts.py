"""A result's account and figure in a tab, where the name of a node is a link to it in the graph."""

from collections.abc import Collection

from matplotlib.figure import Figure

from workbench.reports.account import Account, Point
from workbench.reports.markup import Markup, cells, image, join, table, tag
from workbench.reports.tables import Table
from workbench.widgets.toolkit.panel import action

_MARKS = {"pass": "b.good", "fail": "b.bad", "error": "b.caution"}


def account_markup(account: Account, figure: Figure, name: str, nodes: Collection[str] = ()) -> Markup:
    """The panel needs an action "reveal" if there are `nodes`."""

    def linked(words: str) -> object:
        return action(".link", ("reveal", words), words) if words in nodes else words

    def point(one: Point) -> Markup:
        node = max((name for name in nodes if one.lead.endswith(f" {name}.")), key=len, default="")
        lead = join(one.lead.removesuffix(f"{node}."), linked(node), ".") if node else one.lead
        return tag("p", tag(_MARKS.get(one.verdict or "", "b"), lead), " ", one.text)

    def linking(one: Table) -> Markup:
        return table("table", one.header, (cells([linked(first), *rest]) for first, *rest in one.rows))

    alt = " ".join(f"{one.lead} {one.text}" for one in account.points)
    return join(
        tag("div", *map(point, account.points)),
        tag("figure", image(figure, alt), data_plot=name),
        tag("div.tables", *map(linking, account.tables)),
        tag("div.muted", *(tag("p", line) for line in account.small_print)),
    )
