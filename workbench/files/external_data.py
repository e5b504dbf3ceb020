"""Which models read a data file. Searching their bytes spares parsing gigabytes."""

import mmap
import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from workbench.errors import WorkbenchError

_MODEL_START = b"\x08"  # the tag of ModelProto.ir_version
_KEY = b"\n\x08location\x12"
_LENGTH = rb"([\x80-\xff]?[\x00-\x7f])"
_ENTRY = re.compile(rb"\x6a" + _LENGTH + re.escape(_KEY) + _LENGTH)  # of TensorProto.external_data


def locations(model: Path) -> set[str]:
    """The data files that a model names, relative to its folder. Any other file names none."""
    try:
        with model.open("rb") as file:
            if file.read(1) != _MODEL_START:
                return set()
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
                return {name for name in _named_in(content) if "\0" not in name}
    except OSError:
        return set()


def readers(data_files: Collection[Path], but: Collection[Path] = ()) -> dict[Path, Path]:
    """For those of these files that a model in their folder reads, one such model."""
    wanted, passed_over = {_real(file): file for file in data_files}, set(map(_real, but))
    return {
        wanted[data]: model
        for folder in {file.parent for file in data_files}
        for model in sorted(folder.iterdir())
        if os.path.isfile(model) and _real(model) not in passed_over  # noqa: PTH113  (it never raises)
        for name in locations(model)
        if (data := _real(folder / name)) in wanted
    }


def check_holds_no_weights(targets: Collection[Path], replaced: Collection[Path] = ()) -> None:
    """Refuse to write over the weights of a model, unless that model is `replaced` too."""
    existing = [target for target in targets if target.is_file() and target.suffix.lower() != ".onnx"]
    for target, model in readers(existing, but=replaced).items():
        raise WorkbenchError(f"Cannot write {target}: it holds the weights of {model}. Choose another name.")


def weights_remark(model: Path) -> str:
    """A sentence to add after a save, since the data file must travel with the model. Its name can vary."""
    return "".join(f" Its weights are in {name}." for name in sorted(locations(model)))


def _named_in(content: mmap.mmap) -> Iterator[str]:
    at = 0
    while (at := content.find(_KEY, at + 1)) >= 0:
        if entry := _ENTRY.search(content, max(at - 3, 0), at + len(_KEY) + 2):
            length = sum((byte & 127) << 7 * place for place, byte in enumerate(entry[2]))
            yield os.fsdecode(content[entry.end() : entry.end() + length])


def _real(path: Path) -> str:
    return os.path.normcase(os.path.realpath(path))
