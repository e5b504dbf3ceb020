"""What a lesson shows: computed prose, tables, and controls that stay readable in a saved notebook."""

import contextlib
import contextvars
import uuid
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import ipywidgets
from IPython.display import HTML, Markdown, display, update_display
from markdown_it import MarkdownIt
from matplotlib.figure import Figure

from workbench.reports.document import Document
from workbench.reports.markup import Markup, tag
from workbench.reports.render import html
from workbench.reports.tables import Table
from workbench.reports.theme import to_data_uri

NEUTRAL, RIGHT, WRONG = "#0072b2", "#007a5a", "#b45309"

# JupyterLab puts a bare line of text, an error, in the place of a widget whose kernel has gone.
_HIDE_DEAD_WIDGETS = ".jp-OutputArea:has(.wb-saved) .jp-OutputArea-output:not(:has(*)) { display: none }"
_copies: contextvars.ContextVar[list[Markup]] = contextvars.ContextVar("copies")


def show(*parts: object) -> None:
    """Display each part. Text is Markdown."""
    copies = _copies.get(None)
    for part in parts:
        if copies is None or isinstance(part, ipywidgets.Widget):
            display(Markdown(part) if isinstance(part, str) else part)
        else:
            copies.append(_html(part))
            display(HTML(copies[-1]))


@contextlib.contextmanager
def copying() -> Iterator[list[Markup]]:
    """Collect what `show` displays."""
    token = _copies.set([])
    try:
        yield _copies.get()
    finally:
        _copies.reset(token)


def table(header: Sequence[str], rows: Iterable[Iterable[object]]) -> HTML:
    return HTML(html.render(Document([Table(header, [list(map(str, row)) for row in rows])])))


def callout(colour: str, *parts: object) -> Markup:
    style = f"border-left:4px solid {colour};padding:4px 12px;margin:8px 0;max-width:820px;line-height:1.6"
    return tag("div", *parts, style=style)


class SavedView:
    """Displays a widget, and with it an ordinary output that takes its place in a saved notebook.

    A notebook does not store its widgets. The ordinary output is hidden while the widget is on the page.
    """

    def __init__(self, widget: ipywidgets.Widget, *saved: object) -> None:
        self._id = uuid.uuid4().hex
        box = ipywidgets.VBox([widget])
        box.add_class(f"wb-live-{self._id}")
        display(box._repr_mimebundle_() | {"text/plain": ""}, raw=True)
        display(self._copy(saved), display_id=self._id)

    def update(self, *saved: object) -> None:
        update_display(self._copy(saved), display_id=self._id)

    def _copy(self, parts: Sequence[object]) -> HTML:
        hide_copy = f":root:has(.wb-live-{self._id}) .wb-saved-{self._id} {{ display: none }}"
        style = tag("style", Markup(f"{hide_copy} {_HIDE_DEAD_WIDGETS}"))
        return HTML(tag(f"div.saved.saved-{self._id}", *parts, style))


def show_workbench(ui: ipywidgets.Widget) -> None:
    """Display a `Workbench`. A saved notebook has a note in its place."""
    SavedView(ui, callout(NEUTRAL, "The workbench widget is not saved. Run this cell to use it again."))


def _html(part: Any) -> Markup:
    if isinstance(part, str):
        return Markup(MarkdownIt().render(part))
    if isinstance(part, Figure):
        return tag("img", src=to_data_uri(part), width=round(part.get_figwidth() * 100), alt="A chart")
    return Markup(part._repr_html_()) if hasattr(part, "_repr_html_") else tag("pre", repr(part))
