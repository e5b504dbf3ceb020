"""The export panel: what the file will be, and buttons to save or download it."""

import os
import re
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

import ipywidgets

from workbench.errors import WorkbenchError
from workbench.files import PathLike, user_path
from workbench.graph.writing import weight_bytes
from workbench.progress import Progress
from workbench.reports.export_folder import Export, ExportDraft
from workbench.reports.markup import Markup, join, tag
from workbench.reports.page import Report, report
from workbench.widgets.state.background import sentence
from workbench.widgets.state.runs import Runs, export_draft
from workbench.widgets.state.shared import State
from workbench.widgets.toolkit.job_panel import JobPanel
from workbench.widgets.toolkit.panel import Panel, button, on_enter, row, styled, text

T = TypeVar("T")
DOWNLOAD_LIMIT = 1_000_000_000  # the page holds it all in memory
PART_BYTES = 4_000_000


class ExportPanel(Panel):
    def __init__(self, state: State, runs: Runs, jobs: Callable[[], Iterable[JobPanel[Any]]] = tuple) -> None:
        super().__init__("export")
        self._state, self._runs, self._jobs = state, runs, jobs
        self._warned: Path | None = None  # the existing file that a second press replaces
        self.path = ipywidgets.Text(description="Save as")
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
        self.arrange(
            row("line", styled(self.path, "wide"), self.save, self.download, self.send_report),
            self.outcome,
            self.preview,
        )
        state.follow(self._suggest_name, "source")
        state.follow(self._changed, "rewriting", "setup")
        self.path.observe(lambda _: self._changed(), "value")
        runs.observe(lambda _: self._changed(), "results")

    def export(self, path: PathLike) -> Export:
        export = self._drafter()(Progress()).write(user_path(path).absolute())
        self._saved(export)
        return export

    def report(self, title: str | None = None) -> Report:
        """The model, its recipe, and those results of the run and of the tabs that are not stale."""
        with self._state.lock:
            drafter, found = self._drafter(), [job.current for job in self._jobs()]
        draft = drafter(Progress())
        measured = [draft.run or draft.verification(), draft.tuned, draft.curve]
        shown = (result for result in found if hasattr(result, "_repr_html_"))
        return report(*filter(None, measured), *shown, title=title)

    def _send_report(self) -> None:
        def send(progress: Progress) -> str:
            name = f"{self._target().stem}-report.html"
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
        if not user_path(self.path.value.strip()).name:
            raise WorkbenchError("Name the file to save, such as tuned.onnx.")
        return user_path(self.path.value.strip()).absolute()

    def _suggest_name(self) -> None:
        if source := self._state.source:
            self.path.value = re.sub(r"[^\w.-]+", "_", source.name) + "-tuned.onnx"

    def _changed(self) -> None:
        state = self._state
        with state.lock:
            self._warned, self.save.description, self.outcome.value = None, "Save", ""
            if not state.tuned or state.rewriting:
                self.preview.value = tag(
                    "p.muted",
                    "Applying the passes…"
                    if state.source and state.rewriting
                    else "There is nothing to export.",
                )
                return
            draft, name = (
                export_draft(state.tuned, state.setup, self._runs.results),
                user_path(self.path.value.strip()),
            )
            path = name.absolute() if name.name else Path("tuned.onnx")
            self.preview.value = _preview(draft, path)

    def _save(self) -> None:
        try:
            path, drafter = self._target(), self._drafter()
            if os.path.isfile(path) and self._warned != path:  # noqa: PTH113  (it never raises)
                self._warned, self.save.description = path, "Replace"
                self.outcome.value = tag(
                    "p.caution", f"{path} exists. Press Replace, or choose another name."
                )
            else:
                self._start(f"Saving {path}…", lambda progress: drafter(progress).write(path), self._saved)
        except WorkbenchError as error:
            self._failed(error)

    def _download(self) -> None:
        drafter = self._drafter()

        def send(progress: Progress) -> str:
            draft = drafter(progress)
            if weight_bytes(draft.tuned.ir) > DOWNLOAD_LIMIT:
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
        saved = tag("b.good", "Saved") if export.verified else tag("b.caution", "Saved, unverified:")
        beside = f". The recipe, plots and scripts are beside it, in {export.folder.name}."
        self._finish(tag("p", saved, " ", tag("code", export.path), beside, role="status"))

    def _failed(self, error: Exception) -> None:
        self._finish(tag("p.bad", sentence(error), role="alert"))

    def _finish(self, markup: Markup) -> None:
        self._warned, self.save.description, self.outcome.value = None, "Save", markup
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
