"""Putting a model and its data file in the place of an earlier pair, so that each instant has a whole one.

No system renames two files at once. So the new model first goes in with a copy of its weights under an
interim name. That frees NAME.data, and once it is replaced, the model that reads it follows. A hard link
would spare the copy, but `onnx.load` refuses a data file that has one.
"""

import contextlib
import itertools
import mmap
import re
import shutil
import threading
from collections.abc import Collection
from pathlib import Path

import onnx
import onnx_ir as ir

from workbench import files
from workbench.graph import streaming
from workbench.graph.editing import replace_tensors
from workbench.graph.reading import deserialize

_one_at_a_time = threading.Lock()


def data_file(model: Path) -> Path:
    return model.with_name(f"{model.name}.data")


def swap_in(draft: Path, target: Path, keep: Collection[Path] = ()) -> None:
    """Move a model in, with its data file if it has one, and remove the earlier model's, but for `keep`."""
    data = data_file(target)
    with _one_at_a_time:
        unneeded = {*_interim_files(target), *([data] if _reads(target, data) else [])}
        if not data_file(draft).exists():
            files.seal([draft], like=target)
            files.move(draft, target)
        elif target.exists():
            unneeded = _replace_pair(draft, target, unneeded)
        else:
            files.seal([data_file(draft), draft], like=target)
            files.move(data_file(draft), data)
            files.move(draft, target)
            unneeded.discard(data)
        kept = {file.resolve() for file in keep}
        for file in unneeded:
            if file.resolve() not in kept:
                with contextlib.suppress(OSError):  # Windows keeps a file that is mapped
                    file.unlink()


def _replace_pair(draft: Path, target: Path, unneeded: set[Path]) -> set[Path]:
    """Gives the data files that nothing reads afterwards."""
    names = (target.with_name(f"{target.name}.interim-{number}.data") for number in itertools.count(1))
    interim = next(name for name in names if name not in unneeded)
    copy, bridge = draft.with_name(interim.name), draft.with_name(f"{draft.name}.interim")
    shutil.copyfile(data_file(draft), copy)
    _write_reading_from(interim.name, draft, bridge)
    files.seal([data_file(draft), draft, copy, bridge], like=target)
    files.move(copy, interim)
    try:
        files.move(bridge, target)
    except OSError:
        interim.unlink()
        raise
    try:
        files.move(data_file(draft), data_file(target))
        files.move(draft, target)
    except OSError:  # as on Windows while the old weights are mapped; the interim pair is the result
        data_file(draft).unlink(missing_ok=True)
        draft.unlink()
        return unneeded
    return unneeded - {data_file(target)} | {interim}


def _write_reading_from(location: str, source: Path, path: Path) -> None:
    def moved(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        if isinstance(tensor, ir.ExternalTensor):
            return streaming.hollow(tensor, location, tensor.offset or 0)
        return tensor

    model = deserialize(onnx.ModelProto.FromString(source.read_bytes()))
    replace_tensors(model, moved)
    path.write_bytes(ir.serde.serialize_model(model).SerializeToString())


def _interim_files(model: Path) -> list[Path]:
    pattern = re.compile(rf"{re.escape(model.name)}\.interim-\d+\.data")
    return [file for file in model.parent.iterdir() if pattern.fullmatch(file.name)]


def _reads(model: Path, data: Path) -> bool:
    """A file of that name may as well belong to another model. Searching spares parsing gigabytes."""
    entry = onnx.StringStringEntryProto(key="location", value=data.name).SerializeToString()
    if not (data.exists() and model.exists() and model.stat().st_size):
        return False
    with model.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(entry) >= 0
