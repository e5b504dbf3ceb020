"""The one way to name a file: typed, with or without quotes, as a link to the hub, or by browsing.

Files are picked on the kernel's side, since an upload fails silently above 10 MiB.
"""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from workbench.files import is_remote, user_path
from workbench.notebooks import FOLDER
from workbench.reports.markup import Markup, join, tag
from workbench.reports.sentences import size
from workbench.widgets.state.request import Dependency
from workbench.widgets.toolkit.fields import Field
from workbench.widgets.toolkit.panel import (
    Panel,
    action,
    alert,
    button,
    column,
    row,
    set_class,
    set_shown,
    text,
)

LISTED = 300
DATA_SUFFIXES = (".txt", ".json", ".jsonl", ".csv", ".tsv", ".npz")
QUOTES = "\"'\u201c\u201d\u2018\u2019"


def start_folder() -> Path:
    """Where `workbench lab` was started. Its notebooks, and so their kernels, are one folder further down."""
    here = Path.cwd()
    return here.parent if here.name == FOLDER else here


def located(typed: str, folder: Path | None = None) -> str:
    """An absolute path, or an address as it is. It is empty where nothing was typed."""
    name = typed.strip()
    if len(name) > 1 and name[0] in QUOTES and name[-1] in QUOTES:
        name = name[1:-1].strip()
    if not name or is_remote(name) or name.lower().startswith("sample:"):
        return name
    return str((folder or start_folder()) / user_path(name.replace("\0", ""))) + os.sep * name.endswith(
        ("/", os.sep)
    )


def on_this_machine(place: str) -> str:
    """What `located` gave. A file on the hub is downloaded first."""
    if not is_remote(place):
        return place
    from workbench.graph import hub  # which is slow to import

    return str(hub.download(place))


class FileBrowser(Panel):
    """The folders, and the files with one of `suffixes`. With `takes_folder`, a folder can be chosen too."""

    def __init__(
        self, suffixes: Sequence[str], chosen: Callable[[str], object], takes_folder: bool = False
    ) -> None:
        super().__init__("browser")
        self._suffixes, self._takes_folder = suffixes, takes_folder
        self.folder = start_folder()
        self._where, self.files = text("where"), text("scroll files")
        self.actions |= {"open": chosen, "enter": lambda folder: self.browse(Path(folder))}
        self.arrange(self._where, self.files)

    def browse(self, folder: Path) -> None:
        self.folder = folder
        take = self._takes_folder and action(".link", ("open", f"{folder}{os.sep}"), "Use this folder")
        self._where.value = join(tag("h4", "Files"), tag("code", tag("bdi", folder), title=folder), take)
        rows = [action(".file.folder", ("enter", str(folder.parent)), "..", aria_label="Parent folder")]
        try:
            paths = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
            files = [path for path in paths if path.suffix.lower() in self._suffixes and path.is_file()]
            entries = [*map(_file_row, files), *(_folder_row(path) for path in paths if path.is_dir())]
            rows += entries[:LISTED]
            if len(entries) > LISTED:
                rows.append(tag("p.empty", f"And {len(entries) - LISTED:,} more. Type a path to reach them."))
            elif self._suffixes and not files:
                rows.append(tag("p.empty", f"No {' or '.join(self._suffixes)} file here."))
        except OSError as error:
            rows.append(alert(f"Cannot list {folder}: {error.strerror}."))
        self.files.value = join(*rows)


def with_browser(field: Any, suffixes: Sequence[str], takes_folder: bool = False) -> Any:
    """A box with the field, and a button that opens a `FileBrowser` under it."""
    drawer = column("drawer hidden")

    def show(is_open: bool) -> None:
        set_shown(drawer, is_open)
        set_class(opener, "pressed", is_open)

    def chosen(path: str) -> None:
        field.value = path.removeprefix(f"{start_folder()}{os.sep}") or f".{os.sep}"
        show(False)

    def toggle() -> None:
        if not drawer.children:  # made on first use, since each widget costs the page a few messages
            drawer.children = [FileBrowser(suffixes, chosen, takes_folder)]
        (browser,) = drawer.children
        browser.browse(browser.folder)
        show("wb-hidden" in drawer._dom_classes)

    opener = button(f"Browse for {field.description}", "icon folder", toggle)
    return column("path", row("path-line", field, opener), drawer)


class PathField(Field):
    """Show its `box`. `place` is what it names."""

    def __init__(self, suffixes: Sequence[str], takes_folder: bool = False, **traits: Any) -> None:
        super().__init__(**traits)
        self.box = with_browser(self, suffixes, takes_folder)

    @property
    def place(self) -> str:
        return located(self.value)

    def dependency(self) -> Dependency:
        return Dependency.on_file(self.place)


def _file_row(path: Path) -> Markup:
    return action(
        ".file.model", ("open", str(path)), tag("b", path.name), tag("span", size(path.stat().st_size))
    )


def _folder_row(path: Path) -> Markup:
    return action(".file.folder", ("enter", str(path)), path.name)
