"""What all panels share: the style sheet, the channel to the page, and a few kinds of control."""

import json
from collections.abc import Callable, Iterable, Iterator
from importlib import resources
from typing import Any

import anywidget
import ipywidgets
import traitlets

from workbench.reports.markup import Markup, join, tag


def static(name: str) -> str:
    return (resources.files("workbench.widgets") / "static" / name).read_text(encoding="utf-8")


def _tab_sheets() -> list[str]:
    files = (resources.files("workbench.widgets") / "static").iterdir()
    return [file.name for file in files if file.name.endswith(".tab.css")]


class Script(anywidget.AnyWidget):
    """Runs a module in the page. It talks to Python through the plain widget that `channel` names.

    An anywidget that the page took more than two seconds to start drops every message from then on.
    """

    channel = traitlets.Unicode().tag(sync=True)


class PageScript(Script):
    _esm = static("page.js")
    _css = "".join(map(static, ("base.css", "panels.css", *sorted(_tab_sheets()))))


class PageChannel(ipywidgets.Widget):
    """It reports the page's theme, passes on clicks in a panel's HTML, and carries downloads."""

    dark = traitlets.Bool(False).tag(sync=True)

    @property
    def theme(self) -> str:
        """The figures' theme that suits the page."""
        return "dark" if self.dark else "light"

    def download(self, name: str, parts: Iterable[bytes]) -> None:
        """Hand the browser a file."""
        for number, part in enumerate(parts):
            self.send({"part": number}, [part])
        self.send({"name": name})


class Panel(ipywidgets.VBox):
    """A part of the workbench that can also stand alone in a cell."""

    def __init__(self, kind: str) -> None:
        super().__init__()
        self.page = PageChannel()
        self.actions: dict[str, Callable[..., object]] = {}  # see `action`
        self.page.on_msg(self._heard)
        styled(self, f"panel {kind}")

    def arrange(self, *children: ipywidgets.Widget) -> None:
        self.children = (PageScript(channel=self.page.model_id), *children)

    def _repr_mimebundle_(self, **options: Any) -> Any:
        """Colab shows custom widgets only where the outermost one asks for them, as anywidget's own do."""
        bundle = super()._repr_mimebundle_(**options)
        script = next((part for part in tree(self) if isinstance(part, Script)), None)
        shown = script and script._repr_mimebundle_()
        return (bundle, shown[1]) if shown and shown[1] else bundle

    def _heard(self, _: PageChannel, message: dict[str, Any], buffers: object) -> None:
        self.act(*message["call"])

    def act(self, name: str, *arguments: object) -> None:
        """What a button in the panel's HTML does."""
        self.actions[name](*arguments)


class Stack(Panel):
    """Panels one above the other, as a tab."""

    def __init__(self, kind: str, *panels: Panel) -> None:
        super().__init__(kind)
        self.children = panels


def styled(widget: Any, classes: str) -> Any:
    widget._dom_classes += tuple(f"wb-{name}" for name in classes.split())
    return widget


def tree(widget: ipywidgets.Widget) -> Iterator[ipywidgets.Widget]:
    """The widget, with all that it holds and their channels to the page."""
    for child in getattr(widget, "children", ()):
        yield from tree(child)
    yield from (getattr(widget, name) for name in ("page", "panes") if hasattr(widget, name))
    yield widget


def close_tree(widget: ipywidgets.Widget) -> None:
    for part in list(tree(widget)):
        ipywidgets.Widget.close(part)


def alert(sentence: str) -> Markup:
    """An error, which looks like one wherever it stands."""
    return tag("p.alert", sentence, role="alert")


def set_class(widget: ipywidgets.DOMWidget, name: str, on: bool) -> None:
    (widget.add_class if on else widget.remove_class)(f"wb-{name}")


def set_shown(widget: ipywidgets.DOMWidget, shown: bool) -> None:
    set_class(widget, "hidden", not shown)


def row(classes: str, *children: ipywidgets.Widget) -> Any:
    return styled(ipywidgets.HBox(children), classes)


def column(classes: str, *children: ipywidgets.Widget) -> Any:
    return styled(ipywidgets.VBox(children), classes)


def text(classes: str, markup: str = "") -> Any:
    return styled(ipywidgets.HTML(markup), classes)


def action(selector: str, call: tuple[object, ...], *children: object, **attributes: object) -> Markup:
    """A button. `call` is the name of one of its panel's `actions`, then the arguments."""
    return tag(f"button{selector}", *children, type="button", data_call=json.dumps(call), **attributes)


def menu(call: tuple[object, ...], choices: Iterable[str], chosen: str, label: str) -> Markup:
    """As `action`, with the user's choice as the last argument."""
    options = (tag("option", choice, selected="" if choice == chosen else None) for choice in choices)
    return tag("select", *options, data_call=json.dumps(call), aria_label=label)


def help_text(sentence: str) -> Any:
    """The tooltip of the controls beside it."""
    return text("help hidden", join(sentence))


def button(label: str, classes: str, clicked: Callable[[], object], tooltip: str | None = None) -> Any:
    """With the class `icon`, the style sheet draws the picture and the label is for screen readers."""
    made = ipywidgets.Button(description=label, tooltip=tooltip or label)
    made.on_click(lambda _: clicked())
    return styled(made, f"button {classes}")


class Switch:
    """Buttons that each show one panel, and hide the others."""

    def __init__(self, closable: bool = False) -> None:
        self._closable = closable  # whether a second press hides the panel again
        self._buttons: dict[Panel, tuple[Any, Any]] = {}
        self.shown: Panel | None = None

    def add(self, label: str, classes: str, panel: Panel) -> tuple[Any, Any]:
        """The button, and a box to hide, since the panel itself may be showing in another cell too."""

        def pressed() -> None:
            self.show(None if self._closable and self.shown is panel else panel)

        self._buttons[panel] = button(label, classes, pressed), column("page hidden", panel)
        return self._buttons[panel]

    def show(self, chosen: Panel | None) -> None:
        self.shown = chosen
        for panel, (pressed, box) in self._buttons.items():
            set_class(pressed, "pressed", panel is chosen)
            set_shown(box, panel is chosen)


def on_enter(field: ipywidgets.Text, entered: Callable[[], object]) -> None:
    """The page sends the field's text first: see page.js."""
    field.on_msg(lambda _, message, buffers: message.get("event") == "submit" and entered())
