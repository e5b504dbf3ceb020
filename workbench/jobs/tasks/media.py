"""A folder of images or sounds as examples, prepared by the model's own preprocessor."""

import csv
import io
import json
import os
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from workbench.errors import WorkbenchError
from workbench.files import read_text, user_path
from workbench.jobs.real_input.audio import SoundPreprocessor
from workbench.jobs.real_input.images import ImagePreprocessor
from workbench.jobs.tasks.data import Arrays, Data
from workbench.model import Model

IMAGES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff", ".gif")
SOUNDS = (".wav", ".flac", ".ogg", ".mp3", ".opus")
_TRANSCRIPT_KEYS = ("text", "transcription", "transcript", "sentence")


@dataclass(frozen=True)
class Clip:
    path: Path
    name: str  # from the folder
    transcript: str | None


def is_media(source: object) -> bool:
    if not isinstance(source, str | os.PathLike):
        return False
    return user_path(source).is_dir() or user_path(source).suffix.lower() in (*IMAGES, *SOUNDS)


def read_media(source: Any, model: Model, classes: Collection[str], limit: int | None) -> Data:
    """Rows of the model's inputs. The names of subfolders are labels, if each is a class's name or number."""
    files = _files(source, (*IMAGES, *SOUNDS), limit)
    is_sound = {file.suffix.lower() in SOUNDS for file in files}
    if len(is_sound) > 1:
        raise WorkbenchError(f"{source} holds both images and sounds. Name a folder with one kind.")
    prepare: Callable[[Path], Arrays] = (
        SoundPreprocessor(model).features if True in is_sound else ImagePreprocessor(model).features
    )
    rows, taken = list(map(prepare, files)), {item.name for item in model.interface.inputs}
    arrays = {}
    for name in [name for name in rows[0] if name in taken] or rows[0]:
        if len({row[name].shape for row in rows}) > 1:
            raise WorkbenchError(
                f"The files of {source} give inputs of different sizes. Cut them to one size."
            )
        arrays[name] = np.concatenate([row[name] for row in rows])
    labels, known = [file.parent.name for file in files], {name.casefold() for name in classes}
    is_sorted = user_path(source).is_dir() and all(file.parent != user_path(source) for file in files)
    if is_sorted and all(label.isdecimal() or label.casefold() in known for label in labels):
        arrays["labels"] = np.array(labels)
    return Data(os.fspath(source), None, arrays)


def read_clips(source: Any, limit: int | None) -> list[Clip]:
    """A transcript is in a .txt file of the clip's name, or in metadata.csv or metadata.jsonl."""
    root = path if (path := user_path(source)).is_dir() else path.parent
    listed, clips = _metadata(root), []
    for file in _files(source, SOUNDS, limit):
        name, beside = file.relative_to(root).as_posix(), file.with_suffix(".txt")
        clips.append(Clip(file, name, read_text(beside).strip() if beside.is_file() else listed.get(name)))
    return clips


def _files(source: Any, kinds: tuple[str, ...], limit: int | None) -> list[Path]:
    """At most `limit`, spread evenly, since a folder is often sorted by class."""
    if not (root := user_path(source)).is_dir():
        return [root]
    found = sorted(
        file
        for file in root.rglob("*")
        if file.suffix.lower() in kinds
        and not any(part.startswith(".") for part in file.relative_to(root).parts)
    )
    if not found:
        raise WorkbenchError(f"{source} holds no file of these kinds: {' '.join(kinds)}.")
    count = min(limit or len(found), len(found))
    return [found[at * len(found) // count] for at in range(count)]


def _metadata(root: Path) -> dict[str, str]:
    table, lines = root / "metadata.csv", root / "metadata.jsonl"
    try:
        if table.is_file():
            records = list(csv.DictReader(io.StringIO(read_text(table))))
        else:
            records = (
                [json.loads(line) for line in read_text(lines).split("\n") if line.strip()]
                if lines.is_file()
                else []
            )
        return {
            Path(record["file_name"]).as_posix(): str(
                next(record[k] for k in _TRANSCRIPT_KEYS if k in record)
            )
            for record in records
        }
    except (ValueError, KeyError, TypeError, StopIteration, csv.Error) as error:
        raise WorkbenchError(
            f"Each record of the metadata in {root} needs a file_name and a text."
        ) from error
