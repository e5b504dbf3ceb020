"""Putting a model and its data file in the place of an earlier pair, so that each instant has a whole one.

A data file is replaced or removed only if the replaced model alone reads it. Otherwise the new weights get
another name.

No system renames two files at once. So the new model first goes in with a copy of its weights under an
interim name. That frees NAME.data, and once it is replaced, the model that reads it follows. A hard link
would spare the copy, but `onnx.load` refuses a data file that has one.
"""

import contextlib
import itertools
import os
import re
import shutil
import stat
from pathlib import Path

import onnx
import onnx_ir as ir

from workbench import files
from workbench.files import external_data
from workbench.files.inputs import input_role
from workbench.files.staging import one_at_a_time
from workbench.graph import maps, streaming
from workbench.graph.editing import replace_tensors
from workbench.graph.reading import deserialize

_INTERIM = r"\.interim-\d+(?=\.data$)"


def data_file(model: Path, number: int = 1) -> Path:
    """NAME.data, NAME.2.data and so on. The model holds this name, so it must be valid Unicode."""
    name = re.sub("[\ud800-\udfff]", "_", model.name)
    return model.with_name(f"{name}.data" if number == 1 else f"{name}.{number}.data")


def swap_in(draft: Path, target: Path) -> None:
    """Move a model in, with its data file if it has one, and remove the earlier model's."""
    with one_at_a_time(target.parent):
        unneeded = _own_data_files(target)
        if data_file(draft).exists():
            names = (data_file(target, number) for number in itertools.count(1))
            data = next(name for name in names if name in unneeded or not os.path.lexists(name))
            if data.name != data_file(draft).name:
                _write_reading_from(data.name, draft, draft)
            if data in unneeded:
                unneeded = _replace_pair(draft, target, data, unneeded)
            else:
                _add_pair(draft, data_file(draft), target, data)
        else:
            files.seal([draft], like=target)
            files.move(draft, target)
        for file in unneeded:
            with contextlib.suppress(OSError):  # Windows keeps a file that is mapped
                file.unlink()


def _own_data_files(model: Path) -> set[Path]:
    """Those that an earlier save wrote for this model, and that nothing else needs."""
    if model.is_symlink() or not model.exists():  # the model behind a link stays, and so do its weights
        return set()
    pattern = rf"{re.escape(data_file(model).stem)}(\.\d+)?({_INTERIM})?\.data"
    found = [file for file in model.parent.iterdir() if re.fullmatch(pattern, file.name)]
    read = {re.sub(_INTERIM, "", name) for name in external_data.locations(model)} if found else set()
    own = {
        file
        for file in found
        if (file.name in read or re.search(_INTERIM, file.name))
        and _is_writable_file(file)
        and not input_role(file)
    }
    return own - external_data.readers(own, but=[model]).keys()


def _is_writable_file(path: Path) -> bool:
    mode = path.lstat().st_mode
    return stat.S_ISREG(mode) and bool(mode & 0o222) and os.access(path, os.W_OK)


def _add_pair(draft: Path, draft_data: Path, target: Path, data: Path) -> None:
    """`data` is a new name."""
    files.seal([draft_data, draft], like=target)
    files.move(draft_data, data)
    try:
        files.move(draft, target)
    except OSError:
        data.unlink()
        raise


def _replace_pair(draft: Path, target: Path, data: Path, unneeded: set[Path]) -> set[Path]:
    """Gives the data files that nothing reads afterwards."""
    names = (data.with_suffix(f".interim-{number}.data") for number in itertools.count(1))
    interim = next(name for name in names if not os.path.lexists(name))
    copy, bridge = draft.with_name(interim.name), draft.with_name(f"{draft.name}.interim")
    shutil.copyfile(data_file(draft), copy)
    _write_reading_from(interim.name, draft, bridge)
    files.seal([data_file(draft), draft], like=target)
    _add_pair(bridge, copy, target, interim)
    try:
        files.move(data_file(draft), data)
        files.move(draft, target)
    except OSError:  # as on Windows while the old weights are mapped; the interim pair is the result
        data_file(draft).unlink(missing_ok=True)
        draft.unlink()
        return unneeded
    return unneeded - {data} | {interim}


def _write_reading_from(location: str, source: Path, path: Path) -> None:
    def moved(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        if isinstance(tensor, ir.ExternalTensor):
            return streaming.hollow(tensor, location, tensor.offset or 0)
        return tensor

    model = deserialize(onnx.ModelProto.FromString(source.read_bytes()))
    replace_tensors(model, moved)
    path.write_bytes(maps.serialize(model).SerializeToString())
