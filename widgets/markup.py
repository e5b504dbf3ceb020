"""HTML in which text stays text: whatever is not `Html` is escaped."""

import html
import json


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


def action(selector: str, call: tuple[object, ...], *children: object, **attributes: object) -> Html:
    """A button. `call` is the name of one of its panel's `actions`, then the arguments."""
    return tag(f"button{selector}", *children, type="button", data_call=json.dumps(call), **attributes)
