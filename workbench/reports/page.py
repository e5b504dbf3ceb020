"""Any results as one HTML file, which needs no script and no network."""

import contextlib
import datetime
import importlib.metadata
import platform
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from workbench.display import PlottedResult, Result
from workbench.errors import WorkbenchError
from workbench.files import PathLike, output_path, write_text
from workbench.model import Model
from workbench.reports.document import Document, notes
from workbench.reports.markup import Markup, join, tag
from workbench.reports.render import html
from workbench.reports.tables import Table
from workbench.runtime.environment import Environment
from workbench.runtime.providers import LABELS

# Whatever a foreign result puts into the page, a browser runs nothing and fetches nothing.
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'"
_STYLE = """
:root { color-scheme: light; color: #1f2328; }
body { max-width: 60em; margin: 2.5em auto; padding: 0 1.2em; font: 15px/1.5 system-ui, sans-serif; }
h1 { font-size: 1.7em; margin: 0 0 .2em; overflow-wrap: anywhere; }
h2 { font-size: 1.15em; margin: 2em 0 .6em; padding-bottom: .25em; border-bottom: 1px solid #d8dce1; }
nav a { margin-right: 1em; color: #0072b2; text-decoration: none; }
section { overflow-wrap: break-word; }
p { white-space: pre-line; }
table { border-collapse: collapse; margin: .8em 0 !important; font-size: .88em; }
th { font-weight: normal; color: #59636e; }
td { border-top: 1px solid #e4e7eb; font-variant-numeric: tabular-nums; }
img { display: block; max-width: 100%; margin: 1em 0; }
pre { padding: .8em 1em; background: #f4f5f7; border-radius: 6px; white-space: pre-wrap; }
summary { cursor: pointer; }
@media print { nav { display: none; } img, table { break-inside: avoid; } }
"""
_PAGE = Markup(
    '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
    '<meta http-equiv="Content-Security-Policy" content="{policy}">'
    '<meta name="viewport" content="width=device-width, initial-scale=1">'
    "<title>{title}</title><style>{style}</style></head>\n"
    "<body><h1>{title}</h1><nav>{links}</nav>\n{body}\n</body></html>\n"
)


@dataclass(frozen=True)
class Report:
    title: str
    html: str = field(repr=False)

    def save(self, path: PathLike) -> Path:
        write_text(target := output_path(path), self.html)
        return target

    def _repr_html_(self) -> str:
        style = "width:100%;height:40em;border:0;background:#fff"
        return str(tag("iframe", sandbox="", title=self.title, style=style, srcdoc=self.html))


def report(*results: object, title: str | None = None) -> Report:
    """A page with a section for each result, in order, and then the environment.

    A result is a model, a matplotlib figure, or anything that shows itself in a notebook; its `plot()` is
    included. Text becomes a paragraph, and a pair of a heading and a result chooses the heading.
    """
    if not results:
        raise WorkbenchError("A report needs at least one result.")
    titled = [one if isinstance(one, tuple) and len(one) == 2 else (None, one) for one in results]
    things = [thing for _, thing in titled]
    names = (thing.name if isinstance(thing, Model) else getattr(thing, "model", None) for thing in things)
    title = title or next((name for name in names if isinstance(name, str)), "ONNX Workbench report")
    sections = []
    for heading, thing in titled:
        usual_heading, content = _section(thing)
        sections.append((usual_heading if heading is None else str(heading), content))
    sections.append(("Environment", _environment(things)))
    links = (tag("a", heading, href=f"#s{n}") for n, (heading, _) in enumerate(sections) if heading)
    body = (
        tag("section", heading and tag("h2", heading), content, id=f"s{n}")
        for n, (heading, content) in enumerate(sections)
    )
    page = _PAGE.format(
        policy=Markup(_POLICY),
        style=Markup(_STYLE),
        title=title,
        links=Markup(" ").join(links),
        body=Markup("\n").join(body),
    )
    return Report(title, str(page))


def _section(result: Any) -> tuple[str, Markup]:
    """The usual heading, and what goes under it."""
    if isinstance(result, str):
        return "", tag("p", result)
    if isinstance(result, Result):
        document = result.describe()
        return document.title, join(html.render(document), _supplement(result, document.title))
    if hasattr(result, "savefig"):
        return "Figure", _image(result, "A figure")
    if not hasattr(result, "_repr_html_") or isinstance(result, Report):
        raise WorkbenchError(
            f"A report cannot show a {type(result).__name__}. Give results, models, figures or text."
        )
    return type(result).__name__, Markup(result._repr_html_())


def _supplement(result: Result, title: str) -> Markup | None:
    if isinstance(result, Model) and result.steps:
        return tag("pre", result.recipe.to_text())
    if isinstance(result, PlottedResult):
        with contextlib.suppress(WorkbenchError):  # where nothing ran, its words say why
            return _image(result.plot(), f"{title}, as a figure")
    return None


def _image(figure: Any, alt: str) -> Markup:
    from workbench.reports.theme import to_data_uri

    return tag("img", src=to_data_uri(figure), width=round(figure.get_figwidth() * 100), alt=alt)


def _environment(results: Iterable[object]) -> Markup:
    """Where the results were measured, and what wrote the page."""
    holders = (one for result in results for one in (result, *getattr(result, "trials", ())))
    found = (getattr(holder, "environment", None) for holder in holders)
    rows = dict.fromkeys(
        (one.device, LABELS[one.provider], ", ".join(map(" ".join, one.versions.items())), one.date)
        for one in found
        if isinstance(one, Environment)
    )
    written = (
        f"Written {datetime.date.today()} by ONNX Workbench {importlib.metadata.version('onnx-workbench')}, "
        f"on {platform.system()} {platform.machine()} with Python {platform.python_version()}."
    )
    tables = [Table(["device", "provider", "versions", "date"], list(rows))] if rows else []
    return html.render(Document([*tables, *notes(written)]))
