"""HTML in which text stays text: whatever is not `Markup` is escaped."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from markupsafe import Markup as Markup

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def join(*parts: object) -> Markup:
    """The parts in a row. None, False and "" are left out, so that a part can be conditional."""
    return Markup().join(part for part in parts if part is not None and part is not False)  # type: ignore[misc]


def tag(selector: str, *children: object, **attributes: object) -> Markup:
    """An element, named as in CSS: `tag("p.note", "text", role="alert")`. Classes get the prefix wb-."""
    name, *classes = selector.split(".")
    attributes["class"] = " ".join(f"wb-{one}" for one in classes) or None
    listed = "".join(
        f' {key.replace("_", "-")}="{Markup.escape(str(value))}"'
        for key, value in attributes.items()
        if value is not None
    )
    closing = "" if name == "img" else f"{join(*children)}</{name}>"
    return Markup(f"<{name}{listed}>{closing}")


def table(selector: str, header: Iterable[str], rows: Iterable[Iterable[Markup]]) -> Markup:
    """Each row is given as its cells: see `cells`."""
    head = tag("tr", *(tag("th", title) for title in header))
    return tag(selector, head, *(tag("tr", *row) for row in rows))


def cells(contents: Iterable[object]) -> list[Markup]:
    return [tag("td", content) for content in contents]


def image(figure: "Figure", alt: str) -> Markup:
    from workbench.reports.theme import to_data_uri  # text alone must not load matplotlib

    return tag("img", src=to_data_uri(figure, transparent=True), alt=alt)
