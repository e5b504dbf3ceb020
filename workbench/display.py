"""The only way from a result to its display.

`reports` imports the results, so nothing else below it may import `reports`. This module does so only when
a result is shown.
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from workbench.reports.document import Document


class Result:
    """It shows itself as text, HTML and Markdown. As a dataclass, a subclass needs `repr=False`."""

    def describe(self, **options: Any) -> "Document":
        """What every medium shows. `reports/catalog.py` names the function that takes the options."""
        from workbench.reports.catalog import describe

        return describe(self, **options)

    def to_markdown(self) -> str:
        from workbench.reports.render import markdown

        return markdown.render(self.describe())

    def __repr__(self) -> str:
        return as_text(self)

    def _repr_html_(self) -> str:
        from workbench.reports.render import html

        return str(html.render(self.describe()))  # as Markup, it would escape what a user adds to it


class PlottedResult(Result):
    def plot(self, theme: str = "light") -> "Figure":
        """The result as a matplotlib figure, in the theme "light" or "dark"."""
        from workbench.reports.figure_catalog import plot

        return plot(self, theme)


class TabularResult(PlottedResult):
    def to_csv(self) -> str:
        """The plain numbers, for a spreadsheet."""
        from workbench.reports.catalog import data_table

        return data_table(self).to_csv()


def as_text(result: Result, **options: Any) -> str:
    from workbench.reports.render import text

    return text.render(result.describe(**options))
