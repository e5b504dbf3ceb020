"""Any results as one HTML file, which needs no script and no network."""

import contextlib
import datetime
import importlib.metadata
import platform
from collections.abc import Iterable
from dataclasses import dataclass, field
from html import escape
from pathlib import Path
from typing import Any

from workbench.errors import WorkbenchError
from workbench.files import PathLike, output_path, write_text
from workbench.model import Model
from workbench.reports import html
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
_HEADINGS = {
    "Comparison": "Latency and accuracy",
    "Diagnosis": "Errors along the graph",
    "Profile": "Where the time goes",
    "Waterfall": "Pass by pass",
    "Evaluation": "Task metrics",
    "TargetCheck": "What the target will not take",
    "LogExplanation": "The compiler's log",
    "NotebookFigure": "Figure",
}


@dataclass(frozen=True)
class Report:
    title: str
    html: str = field(repr=False)

    def save(self, path: PathLike) -> Path:
        write_text(target := output_path(path), self.html)
        return target

    def _repr_html_(self) -> str:
        style = "width:100%;height:40em;border:0;background:#fff"
        attributes = f'title="{escape(self.title)}" style="{style}" srcdoc="{escape(self.html)}"'
        return f"<iframe sandbox {attributes}></iframe>"


def report(*results: object, title: str | None = None) -> Report:
    """A page with a section for each result, in order, and then the environment.

    A result is a model, a matplotlib figure, or anything that shows itself in a notebook; its `plot()` is
    included. Text becomes a paragraph, and a pair of a heading and a result chooses the heading.
    """
    if not results:
        raise WorkbenchError("A report needs at least one result.")
    titled = [one if isinstance(one, tuple) and len(one) == 2 else (_heading(one), one) for one in results]
    things = [thing for _, thing in titled]
    names = (thing.name if isinstance(thing, Model) else getattr(thing, "model", None) for thing in things)
    title = title or next((name for name in names if isinstance(name, str)), "ONNX Workbench report")
    sections = [(str(heading), _body(thing)) for heading, thing in titled]
    sections.append(("Environment", _environment(things)))
    links = "".join(
        f'<a href="#s{n}">{escape(heading)}</a> ' for n, (heading, _) in enumerate(sections) if heading
    )
    body = "\n".join(
        f'<section id="s{n}">{heading and f"<h2>{escape(heading)}</h2>"}{content}</section>'
        for n, (heading, content) in enumerate(sections)
    )
    page = (
        f'<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        f'<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{escape(title)}</title><style>{_STYLE}</style></head>\n"
        f"<body><h1>{escape(title)}</h1><nav>{links}</nav>\n{body}\n</body></html>\n"
    )
    return Report(title, page)


def _heading(result: object) -> str:
    if isinstance(result, Model):
        return "Model and recipe" if result.steps else "Model"
    return "" if isinstance(result, str) else _HEADINGS.get(type(result).__name__, type(result).__name__)


def _body(result: Any) -> str:
    if isinstance(result, str):
        return f"<p>{escape(result)}</p>"
    if hasattr(result, "savefig"):
        return _image(result, "A figure")
    if not hasattr(result, "_repr_html_") or isinstance(result, Report):
        raise WorkbenchError(
            f"A report cannot show a {type(result).__name__}. Give results, models, figures or text."
        )
    shown: str = result._repr_html_()
    if isinstance(result, Model) and result.steps:
        return f"{shown}<pre>{escape(result.recipe.to_text())}</pre>"
    is_ours = type(result).__module__.startswith("workbench.")  # a data frame has a `plot` too
    if is_ours and hasattr(result, "plot") and "<img" not in shown:
        with contextlib.suppress(WorkbenchError):  # where nothing ran, its words say why
            return shown + _image(result.plot(), f"{_heading(result)}, as a figure")
    return shown


def _image(figure: Any, alt: str) -> str:
    from workbench.reports.theme import to_data_uri

    return (
        f'<img src="{to_data_uri(figure)}" width="{round(figure.get_figwidth() * 100)}" alt="{escape(alt)}">'
    )


def _environment(results: Iterable[object]) -> str:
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
    table = html.table_html(Table(["device", "provider", "versions", "date"], list(rows))) if rows else ""
    return table + html.small(written)
