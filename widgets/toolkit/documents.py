"""A result's document in a tab, where the name of a node is a link to it in the graph."""

from typing import Any

from workbench.display import PlottedResult
from workbench.reports.document import Document, Line, Span
from workbench.reports.markup import Markup, image, join, tag
from workbench.reports.render.html import Renderer
from workbench.widgets.toolkit.panel import action


class PanelRenderer(Renderer):
    """The panel needs the action "reveal" for a span with a node, and "mend" for one with passes."""

    def element(self, selector: str, *children: object) -> Markup:
        return tag(selector.replace(".", ".doc-"), *children)

    def span(self, part: str) -> Markup:
        if isinstance(part, Span) and part.node:
            return self.toned(part, action(".link", ("reveal", part.node), part))
        if isinstance(part, Span) and part.passes:
            return join(super().span(part), " ", action(".link", ("mend", *part.passes), "Add to the passes"))
        return super().span(part)


def document_markup(document: Document, figure: Markup | None = None) -> Markup:
    """The figure goes below the opening statements."""
    renderer, blocks, opening = PanelRenderer(), document.blocks, len(_opening(document))
    return tag("div.document", renderer.blocks(blocks[:opening]), figure, renderer.blocks(blocks[opening:]))


def result_markup(result: PlottedResult, theme: str, plot_name: str, **options: Any) -> Markup:
    document = result.describe(**options)
    alt = " ".join(line.text for line in _opening(document))
    return document_markup(document, tag("figure", image(result.plot(theme), alt), data_plot=plot_name))


def _opening(document: Document) -> list[Line]:
    lines = []
    for block in document.blocks:
        if not isinstance(block, Line) or block.tone == "muted":
            break
        lines.append(block)
    return lines
