"""A document as HTML."""

from collections.abc import Iterable, Sequence

from workbench.reports.document import Block, Command, Document, Foldable, Heading, Line, Span
from workbench.reports.markup import Markup, join, tag
from workbench.reports.tables import Table

_SHORT_CELL = 24  # characters; beside a long name, a figure or an operator must not be broken
# Jupyter drops a style sheet from a notebook that is not trusted. The colours suit both of its themes.
_STYLES = {
    "pass": "color:#0a8a66",
    "fail": "color:#d55e00",
    "error": "color:#a06c00",
    "good": "color:#0a8a66",
    "warning": "color:#a06c00;font-size:.9em",
    "muted": "opacity:.75;font-size:.9em",
    "name": "font-family:monospace;font-size:.95em",
    "sentence": "white-space:pre-wrap;overflow-wrap:anywhere",
    "indent1": "margin-left:1.2em",
    "indent2": "margin-left:2.4em",
    "heading": "font-weight:bold;margin-top:.6em",
    "command": "margin:.5em 0;white-space:pre-wrap;overflow-wrap:anywhere;user-select:all",
    "table": "margin:6px 0",
    "words": "text-align:left;padding:2px 16px 2px 0",
    "number": "text-align:right;padding:2px 16px 2px 0",
    "short": "white-space:nowrap",
    "long": "overflow-wrap:anywhere",
}
_SPANS = {"strong": "b", "pass": "b.pass", "fail": "b.fail", "error": "b.error"}


def render(document: Document) -> Markup:
    # These classes keep Jupyter from reading a $ in a name as mathematics.
    page = Markup(
        '<div class="tex2jax_ignore mathjax_ignore" style="max-width:60em;line-height:1.5">{}</div>'
    )
    return page.format(Renderer().blocks(document.blocks))


class Renderer:
    """For a notebook or a report. The widget overrides `element` and `span`, for its style and its links."""

    def element(self, selector: str, *children: object) -> Markup:
        name, *classes = selector.split(".")
        return tag(name, *children, style=";".join(_STYLES[one] for one in classes) or None)

    def span(self, part: str) -> Markup:
        return self.toned(part, join(part))

    def toned(self, part: str, content: Markup) -> Markup:
        if not isinstance(part, Span) or part.tone == "plain":
            return content
        return self.element(_SPANS.get(part.tone, f"span.{part.tone}"), content)

    def blocks(self, blocks: Iterable[Block]) -> Markup:
        return join(*map(self._block, blocks))

    def _block(self, block: Block) -> Markup:
        if isinstance(block, Table):
            return self._table(block)
        if isinstance(block, Heading):
            return self.element("div.heading", block.text)
        if isinstance(block, Command):
            return self.element("pre.command", block.text)
        if isinstance(block, Foldable):
            if not block.blocks:
                return self._line("div", block.summary)
            summary = self._line("summary", block.summary)
            return self.element("details", summary, self.blocks(block.longer or block.blocks))
        return self._line("div", block)

    def _line(self, name: str, line: Line) -> Markup:
        content = self.toned(Span("", line.tone), join(*map(self.span, line.parts)))
        return self.element(f"{name}.sentence" + f".indent{line.indent}" * bool(line.indent), content)

    def _table(self, table: Table) -> Markup:
        def cell(name: str, column: int, text: str) -> Markup:
            kind = "number" if column in table.numbers else "words"
            length = "long" if len(text) > _SHORT_CELL else "short"
            return self.element(f"{name}.{kind}.{length}", self.span(text))

        def row(name: str, texts: Sequence[str]) -> Markup:
            return tag("tr", *(cell(name, *pair) for pair in enumerate(texts)))

        head = any(table.header) and tag("thead", row("th", table.header))
        body = tag("tbody", *(row("td", texts) for texts in table.rows))
        return self.element("div.table", tag("table", head, body, style="margin-left:0"))
