"""HTML in which text stays text: whatever is not `Html` is escaped."""

import html
import json
from collections.abc import Iterable

from matplotlib.figure import Figure

from workbench.reports.theme import to_data_uri


class Html(str):
    """Markup that `tag` or a report has made."""


def join(*parts: object) -> Html:
    """The parts in a row. None, False and "" are left out, so that a part can be conditional."""
    shown = (part for part in parts if part is not None and part is not False)
    return Html("".join(part if isinstance(part, Html) else html.escape(str(part)) for part in shown))


def tag(selector: str, *children: object, **attributes: object) -> Html:
    """An element, named as in CSS: `tag("p.note", "text", role="alert")`. Classes get the prefix wb-."""
    name, *classes = selector.split(".")
    attributes["class"] = " ".join(f"wb-{one}" for one in classes) or None
    listed = "".join(
        f' {key.replace("_", "-")}="{html.escape(str(value))}"'
        for key, value in attributes.items()
        if value is not None
    )
    closing = "" if name == "img" else f"{join(*children)}</{name}>"
    return Html(f"<{name}{listed}>{closing}")


def table(selector: str, header: Iterable[str], rows: Iterable[Iterable[Html]]) -> Html:
    """Each row is given as its cells: see `cells`."""
    head = tag("tr", *(tag("th", title) for title in header))
    return tag(selector, head, *(tag("tr", *row) for row in rows))


def cells(contents: Iterable[object]) -> list[Html]:
    return [tag("td", content) for content in contents]


def image(figure: Figure, alt: str) -> Html:
    return tag("img", src=to_data_uri(figure, transparent=True), alt=alt)


def action(selector: str, call: tuple[object, ...], *children: object, **attributes: object) -> Html:
    """A button. `call` is the name of one of its panel's `actions`, then the arguments."""
    return tag(f"button{selector}", *children, type="button", data_call=json.dumps(call), **attributes)
