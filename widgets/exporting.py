"""An export: the model, and beside it a folder with what was verified and how to make it again."""

import json
import os
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from workbench.files import check_writable, staged
from workbench.model import Model
from workbench.reports import html, sentences
from workbench.reports.scripts import python_script, shell_script
from workbench.reports.theme import to_png
from workbench.widgets.markup import join
from workbench.widgets.plots import plots
from workbench.widgets.runner import Result
from workbench.widgets.state import Setup

# Those of an earlier export must not stay beside a model that they say nothing about.
MEASUREMENTS = (
    "comparison.json",
    "latency.png",
    "splits.png",
    "errors.png",
    "recorded-latency.png",
    "recorded-splits.png",
)


@dataclass(frozen=True)
class Export:
    """What was written. It can be used as the model's path."""

    path: Path
    folder: Path  # the recipe, the plots and the scripts
    verified: bool  # whether a run of exactly this model passed
    notes: tuple[str, ...]

    def __fspath__(self) -> str:
        return os.fspath(self.path)

    def __repr__(self) -> str:
        return "\n".join((f"Saved {self.path}.", *self.notes))

    def _repr_html_(self) -> str:
        return html.block(*map(join, repr(self).splitlines()))


@dataclass(frozen=True)
class Draft:
    """An export that is not yet written."""

    tuned: Model
    setup: Setup
    results: Sequence[Result]  # the runs so far, of any recipe

    @property
    def result(self) -> Result | None:
        """The newest run of this very model, under the present settings if there is one."""
        own = [result for result in self.results if result.is_of(self.tuned)]
        alike = [result for result in own if result.setup.arguments() == self.setup.arguments()]
        return next(reversed(alike or own), None)

    @property
    def verified(self) -> bool:
        return self.result is not None and self.result.comparison.accuracy.verdict == "pass"

    def verification(self) -> str:
        if self.result is None:
            return "Not verified: this exact result has not been run."
        run = self.result.comparison
        word = {"pass": "Verified", "fail": "Failed verification", "error": "Not verified"}[
            run.accuracy.verdict
        ]
        word += f" ({run.accuracy.caveat})" if run.accuracy.caveat else ""
        said = f"{word}: {run.accuracy.reason} {sentences.where(run)}, at {sentences.dims(run.dims)}."
        others = (r.comparison for r in reversed(self.results) if r.is_of(self.tuned))
        if self.verified and (failure := next((c for c in others if c.accuracy.verdict == "fail"), None)):
            said += (
                f" But it failed another run, at {sentences.dims(failure.dims)}: {failure.accuracy.reason}"
            )
        return said

    def speeds(self) -> str:
        advice = (
            sentences.speed_advice(self.tuned)
            or "The file runs in stock ONNX Runtime, and needs nothing else."
        )
        if not (self.result and (latency := self.result.comparison.latency)):
            return advice
        stock, after, before = map(
            sentences.duration, (latency.stock_ms, latency.after_ms, latency.before_ms)
        )
        fused = f" and {after} with the kernel" if latency.fused else ""
        return f"{advice} It took {stock} in stock ONNX Runtime{fused}; the original took {before}."

    def python(self, path: Path) -> str:
        return python_script(self.tuned, self.setup.arguments(), path)

    def shell(self, path: Path) -> str:
        return shell_script(self.tuned, self.setup.arguments(), path, _folder(path) / "recipe.toml")

    def write(self, path: Path, known_as: Path | None = None) -> Export:
        """`known_as` is the path that the scripts name, where the files are written only to be sent on."""
        check_writable(path)
        folder, notes = _folder(path), (self.verification(), self.speeds())
        texts = {
            "recipe.toml": self.tuned.recipe.to_text(),
            "reproduce.py": self.python(known_as or path),
            "reproduce.sh": self.shell(known_as or path),
        }
        if self.result:
            texts["comparison.json"] = json.dumps(self.result.comparison.to_dict(), indent=1)
        with staged(folder / "summary.txt") as summary:
            summary.write_text("".join(f"{note}\n" for note in notes), encoding="utf-8")
            for name, content in texts.items():
                summary.with_name(name).write_text(content, encoding="utf-8")
            for plot in plots(self.result, self.tuned, self.setup) if self.result else ():
                summary.with_name(f"{plot.name}.png").write_bytes(to_png(plot.draw(theme="light")))
            self.tuned.save(path)
            for name in MEASUREMENTS:
                (folder / name).unlink(missing_ok=True)
        return Export(path, folder, self.verified, notes)

    def archive(self, name: str, scratch: Path) -> Path:
        """The whole export as one zip file in `scratch`."""
        contents, archive = scratch / "contents", scratch / f"{Path(name).stem}.zip"
        self.write(contents / name, known_as=Path(name))
        with zipfile.ZipFile(archive, "w") as zipped:
            for file in sorted(contents.rglob("*")):
                zipped.write(file, file.relative_to(contents))
        return archive


def _folder(path: Path) -> Path:
    return path.with_name(f"{path.stem}-export")
