"""The export panel: what the file will be, and buttons to save or download it."""

import os
import re
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

from workbench.display import Result
from workbench.errors import WorkbenchError
from workbench.files import PathLike, is_remote, output_path, protecting_inputs, user_path
from workbench.jobs.folder.loading import goes_to_a_folder
from workbench.model_folder import holds_a_whole_model
from workbench.pipeline import Pipeline, total_weight_bytes
from workbench.progress import Progress
from workbench.reports.export_folder import Export, ExportDraft
from workbench.reports.markup import Markup, join, tag
from workbench.reports.page import Report, report
from workbench.widgets.state.background import sentence
from workbench.widgets.state.runs import Runs, export_draft
from workbench.widgets.state.shared import State
from workbench.widgets.toolkit.job_panel import JobPanel
from workbench.widgets.toolkit.panel import (
    Panel,
    action,
    alert,
    button,
    on_enter,
    row,
    text,
)
from workbench.widgets.toolkit.paths import PathField

T = TypeVar("T")
DOWNLOAD_LIMIT = 1_000_000_000  # the page holds it all in memory
PART_BYTES = 4_000_000
SAVED = {
    "pass": ("b.good", "Saved"),
    "fail": ("b.bad", "Saved, but it failed verification:"),
    "error": ("b.caution", "Saved, unverified:"),
}


class ExportPanel(Panel):
    def __init__(self, state: State, runs: Runs, jobs: Callable[[], Iterable[JobPanel[Any]]] = tuple) -> None:
        super().__init__("export")
        self._state, self._runs, self._jobs = state, runs, jobs
        self.path = PathField([".onnx"], takes_folder=True, description="Save as")
        self.save = button(
            "Save", "primary save", self._save, "Save it on the machine that the kernel runs on"
        )
        self.download = button(
            "Download", "download", self._download, "Download the model and its folder as a zip file"
        )
        self.send_report = button(
            "Report",
            "download",
            self._send_report,
            "Download the recipe and all current results as one HTML file",
        )
        self.preview, self.outcome = text("preview"), text("outcome")
        on_enter(self.path, self._save)
        self.actions["replace"] = lambda path: self._save(replacing=Path(path))
        self.arrange(
            row("line", self.path.box, self.save, self.download, self.send_report),
            self.outcome,
            self.preview,
        )
        state.follow(self._suggest_name, "source")
        state.follow(self._changed, "rewriting", "setup", "invalid")
        self.path.observe(lambda _: self._changed(), "value")
        runs.observe(lambda _: self._changed(), "results")

    def export(self, path: PathLike) -> Export:
        draft = self._drafter()(Progress())  # which waits for the model, whose kind decides the name
        export = self._write(draft, self._file_in(os.fspath(path)))
        self._saved(export)
        return export

    def report(self, title: str | None = None) -> Report:
        """The model, its recipe, and those results of the run and of the tabs that are not stale."""
        with self._state.lock:
            drafter, found = self._drafter(), [job.current for job in self._jobs()]
        draft = drafter(Progress())
        measured = [draft.run or draft.verification(), draft.tuned, draft.curve]
        shown = (result for result in found if isinstance(result, Result))
        return report(*filter(None, measured), *shown, title=title)

    def _send_report(self) -> None:
        def send(progress: Progress) -> str:
            name = f"{self._target().name.removesuffix('.onnx')}-report.html"
            self.page.download(name, [self.report().html.encode()])
            return name

        self._start("Writing the report…", send, self._sent)

    def _sent(self, name: str) -> None:
        self._finish(tag("p", f"Sent {name} to your browser."))

    def _drafter(self) -> Callable[[Progress], ExportDraft]:
        """What makes the draft of this moment, whatever changes later."""
        with self._state.lock:
            request, results = self._state.request(), self._runs.results
        return lambda progress: export_draft(request.tuned(progress), request.setup, results)

    def _target(self) -> Path:
        if not (place := self.path.place) or is_remote(place):
            raise WorkbenchError("Name the file to save on this machine, such as tuned.onnx.")
        return self._file_in(place)

    def _file_in(self, place: str) -> Path:
        """A folder stands for the usual name in it, unless a whole model is to replace one there."""
        path = user_path(place)
        is_inside = os.path.isdir(path)  # noqa: PTH112
        if isinstance(self._state.source, Pipeline):
            is_inside = is_inside and not holds_a_whole_model(path)
        else:
            is_inside |= place.endswith(("/", os.sep))
        return (path / self._usual_name() if is_inside else path).absolute()

    def _usual_name(self) -> str:
        source = self._state.source
        suffix = "" if isinstance(source, Pipeline) else ".onnx"
        return re.sub(r"[^\w.-]+", "_", source.name) + f"-tuned{suffix}" if source else "tuned.onnx"

    def _suggest_name(self) -> None:
        if self._state.source:
            self.path.value = self._usual_name()

    def _changed(self) -> None:
        state = self._state
        with state.lock:
            self.outcome.value = ""
            if not state.tuned or state.rewriting:
                waiting = state.source and state.rewriting
                words = "Applying the passes…" if waiting else "There is nothing to export."
                self.preview.value = tag("p.muted", words)
                return
            try:
                path = self._target()
            except WorkbenchError:
                path = Path(self._usual_name())
            self.preview.value = _preview(export_draft(state.tuned, state.setup, self._runs.results), path)

    def _save(self, replacing: Path | None = None) -> None:
        """It asks before it replaces a file, with a button of its own that a second click cannot reach."""
        try:
            path, drafter, source = self._target(), self._drafter(), self._state.source
            if isinstance(source, Pipeline) and goes_to_a_folder(source, path):
                source.check_target(path)
            else:
                path = output_path(path)
            if source and source.origin.path and path.resolve() == source.origin.path.resolve():
                raise WorkbenchError(f"{path} is the open model. Choose another name, so that it is kept.")
            if path.exists() and path != replacing:
                replace = action(".link", ("replace", str(path)), "Replace it")
                self.outcome.value = tag(
                    "p.caution", f"{path} exists. ", replace, ", or choose another name."
                )
            else:
                self._start(
                    f"Saving {path}…", lambda progress: self._write(drafter(progress), path), self._saved
                )
        except WorkbenchError as error:
            self._failed(error)

    def _write(self, draft: ExportDraft, path: Path) -> Export:
        setup = self._state.setup
        with protecting_inputs(
            setup.inputs, setup.examples, *(file for job in self._jobs() for file in job.files)
        ):
            return draft.write(path)

    def _download(self) -> None:
        drafter = self._drafter()

        def send(progress: Progress) -> str:
            draft = drafter(progress)
            if total_weight_bytes(draft.tuned) > DOWNLOAD_LIMIT:
                raise WorkbenchError(
                    "The model is too large to send through the page (1 GB). Save it instead."
                )
            with tempfile.TemporaryDirectory(prefix="workbench-") as scratch:
                archive = draft.archive(self._target().name, Path(scratch))
                with archive.open("rb") as file:
                    self.page.download(archive.name, iter(lambda: file.read(PART_BYTES), b""))
            return archive.name

        self._start("Packing the download…", send, self._sent)

    def _start(self, doing: str, work: Callable[[Progress], T], done: Callable[[T], None]) -> None:
        if not self.save.disabled:
            self.save.disabled = self.download.disabled = True
            self.outcome.value = tag("p", doing, role="status")
            self._state.background.start("export", work, done, self._failed)

    def _saved(self, export: Export) -> None:
        saved = tag(*SAVED[export.verdict])
        beside = f". The recipe, plots and scripts are beside it, in {export.folder.name}."
        self._finish(tag("p", saved, " ", tag("code", export.path), beside, role="status"))

    def _failed(self, error: Exception) -> None:
        self._finish(alert(sentence(error)))

    def _finish(self, markup: Markup) -> None:
        self.outcome.value = markup
        self.save.disabled = self.download.disabled = False


def _preview(draft: ExportDraft, path: Path) -> Markup:
    def script(title: str, code: str) -> Markup:
        return tag(
            "div.script", tag("h4", title), tag("button.link.copy", "Copy", type="button"), tag("pre", code)
        )

    kind = {"pass": "good", "fail": "bad"}.get(draft.verdict, "caution")
    return join(
        tag("p", tag(f"b.{kind}", draft.verdict_words()), ": ", draft.grounds()),
        tag("p", draft.speeds()),
        tag("div.scripts", script("Python", draft.python(path)), script("Shell", draft.shell(path))),
    )
