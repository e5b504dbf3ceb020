"""An export: the model, and beside it a folder with what was verified and how to make it again."""

import json
import os
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from workbench.display import Result
from workbench.errors import WorkbenchError
from workbench.files import PathLike, check_writable, output_path, staged, user_path
from workbench.graph import provider_options
from workbench.jobs.folder import save_whole
from workbench.jobs.folder.loading import goes_to_a_folder, whole
from workbench.jobs.history import address
from workbench.measure.results import Comparison, Sweep
from workbench.model import Model
from workbench.pipeline import graphs_of, is_whole_at
from workbench.reports import scripts, sentences
from workbench.reports.deployed import deployed
from workbench.reports.document import Document, Line, point

# Those of an earlier export must not stay beside a model that they say nothing about.
MEASUREMENTS = (
    "comparison.json",
    "latency.png",
    "splits.png",
    "errors.png",
    "recorded-latency.png",
    "recorded-splits.png",
)
ORIGINAL = "original.onnx"  # in the folder, where the scripts would find the original nowhere else
VERDICTS = {"pass": "Verified", "fail": "Failed verification", "error": "Not verified"}


@dataclass(frozen=True, repr=False)
class Export(Result):
    """What was written. It can be used as the model's path."""

    path: Path
    folder: Path  # the recipe, the plots and the scripts
    verdict: str  # "pass" or "fail" from a run of exactly this model; "error" where no run could tell
    notes: tuple[str, ...]

    @property
    def verified(self) -> bool:
        return self.verdict == "pass"

    def __fspath__(self) -> str:
        return os.fspath(self.path)

    def describe(self, **options: Any) -> Document:
        return Document([point(f"Saved {self.path}."), *map(Line, self.notes)], "Export")


@dataclass(frozen=True)
class ExportDraft:
    """An export that is not yet written."""

    tuned: Model
    settings: Mapping[str, Any]  # `compare`'s arguments, for the scripts
    run: Comparison | None = None  # of exactly this model
    curve: Sweep | None = None
    failure: Comparison | None = None  # another run of it, which it failed

    @property
    def verdict(self) -> str:
        found = {run.accuracy.verdict if run else "error" for run in (self.run, *self._other_runs().values())}
        return next(verdict for verdict in ("fail", "error", "pass") if verdict in found)

    def verdict_words(self) -> str:
        runs = (self.run, *self._other_runs().values()) if self.verdict == "pass" else ()
        caveat = next((run.accuracy.caveat for run in runs if run and run.accuracy.caveat), None)
        return VERDICTS[self.verdict] + (f" ({caveat})" if caveat else "")

    def _other_runs(self) -> dict[str, Comparison | None]:
        """The run, if there is one, of each graph beside the main one that a pass has changed."""
        _, *others = graphs_of(self.tuned).items()
        runs = self.run.other_graphs if self.run else {}
        return {name: runs.get(name) for name, graph in others if graph.ir is not graph.original.ir}

    def grounds(self) -> str:
        if not (run := self.run):
            return "this exact result has not been run."
        said = f"{run.accuracy.reason} {sentences.where(run)}, at {sentences.dims(run.dims)}."
        for name, own in self._other_runs().items():
            if own is None:
                said += f" But {name} was rewritten too, and has not been run. Compare the whole model."
            elif own.accuracy.reason not in said:
                said += f" In {name}: {own.accuracy.reason}"
        if self.verdict == "pass" and (other := self.failure):
            said += f" But it failed another run, at {sentences.dims(other.dims)}: {other.accuracy.reason}"
        return said

    def verification(self) -> str:
        return f"{self.verdict_words()}: {self.grounds()}"

    def speeds(self) -> str:
        advice = (
            sentences.speed_advice(self.tuned)
            or "The file runs in stock ONNX Runtime, and needs nothing else."
        )
        if options := provider_options.recorded(self.tuned.ir, "cuda"):
            advice += f" In a session of your own, give the CUDA provider the options {options}."
        if not (self.run and (latency := self.run.latency)):
            return advice
        stock, after, before = map(
            sentences.duration, (latency.stock_ms, latency.after_ms, latency.before_ms)
        )
        fused = f" and {after} with the kernel" if latency.fused else ""
        said = f"{advice} It took {stock} in stock ONNX Runtime{fused}; the original took {before}."
        if (way := deployed(latency)).is_graph:
            replayed = sentences.duration(way.latency.after_ms)
            said += (
                f" As a CUDA graph it took {replayed}: open it with {way.call}. {way.condition(self.tuned)}"
            )
        return said.strip()

    def python(self, path: Path) -> str:
        return scripts.python_script(self.tuned, self._source(path), self.settings, path)

    def shell(self, path: Path) -> str:
        recipe = self._beside(path) / "recipe.toml"
        return scripts.shell_script(self.tuned, self._source(path), self.settings, path, recipe)

    def write(self, path: Path, known_as: Path | None = None, with_model: bool = True) -> Export:
        """`known_as` is the path that the scripts name, where the files are written only to be sent on."""
        is_folder = goes_to_a_folder(self.tuned, path)
        whole(self.tuned).check_target(path) if is_folder else check_writable(path)
        folder, notes, named = self._beside(path), (self.verification(), self.speeds()), known_as or path
        contents = self._measurements() | {
            "recipe.toml": self.tuned.recipe.to_text().encode(),
            "reproduce.py": (scripts.PYTHON_PREAMBLE * bool(known_as) + self.python(named)).encode(),
            "reproduce.sh": (scripts.shell_preamble() + self.shell(named)).encode(),
        }
        with staged(folder / "summary.txt") as summary:
            summary.write_text("".join(f"{note}\n" for note in notes), encoding="utf-8")
            for name, content in contents.items():
                summary.with_name(name).write_bytes(content)
            if self._needs_original(path):
                self.tuned.original.save(summary.with_name(ORIGINAL))
            if with_model and is_folder:
                save_whole(self.tuned, path, self.run, self.run.other_graphs if self.run else {})
            elif with_model:
                self.tuned.save(path)
            for name in MEASUREMENTS:
                (folder / name).unlink(missing_ok=True)
        mode = (script := folder / "reproduce.sh").stat().st_mode
        script.chmod(mode | (mode & 0o444) >> 2)  # whoever may read it may run it
        return Export(path, folder, self.verdict, notes)

    def archive(self, name: str, scratch: Path) -> Path:
        """The whole export as one zip file in `scratch`."""
        contents, archive = scratch / "contents", scratch / f"{self._stem(Path(name))}.zip"
        self.write(contents / name, known_as=Path(name))
        with zipfile.ZipFile(archive, "w") as zipped:
            for file in sorted(contents.rglob("*")):
                zipped.write(file, file.relative_to(contents))
        return archive

    def _measurements(self) -> dict[str, bytes]:
        if not self.run:
            return {}
        from workbench.reports.run_plots import plots  # a script that exports nothing loads no matplotlib
        from workbench.reports.theme import to_png

        drawn = plots(self.run, self.curve, self.tuned, self.settings)
        pictures = {f"{plot.name}.png": to_png(plot.draw(theme="light")) for plot in drawn}
        return {"comparison.json": json.dumps(self.run.to_dict(), indent=1).encode(), **pictures}

    def _needs_original(self, path: Path) -> bool:
        """A model that came as a message has no file, and one that is saved over loses its file."""
        origin = self.tuned.origin
        if origin.path is None:
            return not origin.source.startswith("sample:")
        return path.is_absolute() and origin.path.resolve() == path.resolve()

    def _source(self, path: Path) -> str:
        return str(self._beside(path) / ORIGINAL) if self._needs_original(path) else address(self.tuned)

    def _stem(self, path: Path) -> str:
        return path.name if is_whole_at(self.tuned, path) else path.stem

    def _beside(self, path: Path) -> Path:
        return path.with_name(f"{self._stem(path)}-export")


def export_folder(
    tuned: Model,
    path: PathLike,
    comparison: Comparison | None = None,
    *,
    with_model: bool = True,
    **settings: Any,
) -> Export:
    """Save `tuned`, and beside it a folder with its recipe, its plots and scripts that make it again.

    `comparison` is what `compare` gave for this model, and `settings` are the arguments that it was given.
    With `with_model=False`, the model is at `path` already.
    """
    if comparison and not _is_of(comparison, tuned):
        raise WorkbenchError("The comparison is of another model or of other passes. Compare this one.")
    if inputs := settings.get("inputs"):
        if not isinstance(inputs, str | os.PathLike):
            raise WorkbenchError("The scripts take inputs as an .npz file. Save them with numpy.savez.")
        settings["inputs"] = str(user_path(inputs).absolute())
    target = user_path(path) if is_whole_at(tuned, path) else output_path(path)
    return ExportDraft(tuned, settings, comparison).write(target.absolute(), with_model=with_model)


def _is_of(comparison: Comparison, tuned: Model) -> bool:
    """Two whole models may differ only in a graph other than the main one."""
    made_from, graphs = (tuned.original.fingerprint, tuned.passes_since(tuned.original)), graphs_of(tuned)
    return (comparison.fingerprint, comparison.passes) == made_from and all(
        _is_of(other, graphs[name]) for name, other in comparison.other_graphs.items() if name in graphs
    )
