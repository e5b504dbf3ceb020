"""Choosing a model: a sample, a file on the kernel's machine, or a model on the hub."""

import os
from collections.abc import Callable
from pathlib import Path

import ipywidgets

from workbench.files import user_path
from workbench.notebooks import FOLDER
from workbench.reports.markup import Markup, join, tag
from workbench.reports.sentences import size
from workbench.sample_models import SAMPLES
from workbench.widgets.toolkit.panel import Panel, action, button, column, on_enter, row, styled, text

HUB_MODELS = {
    "hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx": ("all-MiniLM-L6-v2", "A sentence encoder, 90 MB")
}
LISTED = 300


class ModelPicker(Panel):
    """Files are picked on the kernel's side, since an upload fails silently above 10 MiB."""

    def __init__(self, chosen: Callable[[str], object]) -> None:
        super().__init__("picker")
        here = Path.cwd()
        self.folder = here.parent if here.name == FOLDER else here
        self._chosen = chosen
        self.address = ipywidgets.Text(
            description="Path or address", placeholder="A path, or hf://OWNER/REPO/FILE.onnx"
        )
        self._where, self.files = text("where"), text("scroll files")
        self.actions |= {"open": chosen, "enter": lambda folder: self.browse(Path(folder))}
        on_enter(self.address, self._typed)
        offers = join(
            tag("h4", "Samples"),
            *(_offer(f"sample:{name}", name, sample.about) for name, sample in SAMPLES.items()),
            tag("h4", "From Hugging Face"),
            *(_offer(address, *about) for address, about in HUB_MODELS.items()),
        )
        self.offers = text("offers", offers)
        self.arrange(
            row("line", styled(self.address, "unlabelled wide"), button("Open", "open", self._typed)),
            row("sources", self.offers, column("browser", self._where, self.files)),
        )
        self.browse(self.folder)

    def browse(self, folder: Path) -> None:
        self.folder = folder
        self._where.value = join(tag("h4", "Files"), tag("code", tag("bdi", folder), title=folder))
        rows = [action(".file.folder", ("enter", str(folder.parent)), "..", aria_label="Parent folder")]
        try:
            paths = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
            models = [path for path in paths if path.suffix.lower() == ".onnx" and path.is_file()]
            entries = [*map(_model_row, models), *(_folder_row(path) for path in paths if path.is_dir())]
            rows += entries[:LISTED]
            if len(entries) > LISTED:
                rows.append(tag("p.empty", f"And {len(entries) - LISTED:,} more. Type a path to reach them."))
            elif not models:
                rows.append(tag("p.empty", "No .onnx file here."))
        except OSError as error:
            rows.append(tag("p.empty.bad", f"Cannot list {folder}: {error.strerror}."))
        self.files.value = join(*rows)

    def _typed(self) -> None:
        typed = self.address.value.strip().strip("\"'")
        if typed.startswith(("hf://", "sample:")):
            self._chosen(typed)
        elif os.path.isdir(path := self.folder / user_path(typed)):  # noqa: PTH112  (it never raises)
            self.browse(path.resolve())
        else:
            self._chosen(str(path))


def _offer(source: str, name: str, about: str) -> Markup:
    return action(".offer", ("open", source), tag("b", name), tag("span", about))


def _model_row(path: Path) -> Markup:
    return action(
        ".file.model", ("open", str(path)), tag("b", path.name), tag("span", size(path.stat().st_size))
    )


def _folder_row(path: Path) -> Markup:
    return action(".file.folder", ("enter", str(path)), path.name)
