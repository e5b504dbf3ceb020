"""Models and inputs as files that travel in chunks, and that a worker keeps under their content's digest."""

import hashlib
import os
import pickle
import shutil
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from workbench.errors import WorkbenchError
from workbench.files import NO_SCRATCH_ROOM, as_write_error
from workbench.graph.reading import read_file
from workbench.graph.scratch import ScratchModels
from workbench.jobs.trials import digests
from workbench.jobs.trials.executor import Inputs
from workbench.model import Model, Origin
from workbench.runtime.stored import Stored

CHUNK_BYTES = 8 << 20  # Dask warns of a task above 10 MB
KEPT_CONTENTS, KEPT_SECONDS = 16, 600  # and more while they are this fresh, as one group may need them all
_MODEL, _ARRAYS = "model.onnx", "inputs.arrays"


@dataclass(frozen=True)
class ContentId:
    """Stands for a model or for inputs in a trial that travels."""

    digest: str
    name: str = field(compare=False)
    dims: Mapping[str, int] = field(default_factory=dict, compare=False)


@dataclass(frozen=True)
class PackedFiles:
    checksums: dict[Path, str]

    @property
    def size(self) -> int:
        return sum(path.stat().st_size for path in self.checksums)

    def chunks(self) -> Iterator[tuple[str, int, bytes]]:
        """Each with its file's name and its offset."""
        for path in self.checksums:
            with path.open("rb") as file:
                while chunk := file.read(CHUNK_BYTES):
                    yield path.name, file.tell() - len(chunk), chunk


class OutgoingFiles:
    """On the client. The files are written only once some worker lacks them."""

    def __init__(self) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="workbench-", ignore_cleanup_errors=True)
        self._turn = threading.Lock()
        self._contents: dict[ContentId, Model | Inputs] = {}
        self._packed: dict[ContentId, PackedFiles] = {}

    def close(self) -> None:
        self._folder.cleanup()

    def content_id(self, content: Model | Inputs) -> ContentId:
        with self._turn:
            if isinstance(content, Model):
                content_id = ContentId(digests.of_model(content), content.name, dict(content.origin.dims))
            else:
                content_id = ContentId(content.digest, "the inputs")
            self._contents[content_id] = content
            return content_id

    def files(self, content_id: ContentId) -> PackedFiles:
        with self._turn:
            if content_id not in self._packed:
                folder, content = Path(self._folder.name, content_id.digest), self._contents[content_id]
                with as_write_error(folder, NO_SCRATCH_ROOM):
                    folder.mkdir(exist_ok=True)
                if isinstance(content, Model):
                    ScratchModels().write(content.ir, folder / _MODEL)
                else:
                    Stored(folder / _ARRAYS).write(dict(content.arrays))
                self._packed[content_id] = PackedFiles({path: _checksum(path) for path in folder.iterdir()})
            return self._packed[content_id]


class ReceivedFiles:
    """On a worker. Files get their name only when they are whole, and the longest unused make room."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._opened: dict[ContentId, Model | Inputs] = {}

    def holds(self, content_id: ContentId) -> bool:
        return (self._folder / content_id.digest).is_dir()

    def receive(self, delivery: str, name: str, offset: int, chunk: bytes) -> None:
        path = self._folder / delivery / name
        with as_write_error(path, "Give the Dask worker a --local-directory with more room."):
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("r+b" if offset else "wb") as file:
                file.seek(offset)
                file.write(chunk)

    def accept(self, delivery: str, content_id: ContentId, checksums: Mapping[str, str]) -> None:
        draft = self._folder / delivery
        try:
            if {path.name: _checksum(path) for path in draft.glob("*")} != checksums:
                raise WorkbenchError(f"{content_id.name} was damaged on its way to a Dask worker.")
            if not self.holds(content_id):  # another client may have sent it meanwhile
                draft.rename(self._folder / content_id.digest)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        for old in sorted(self._folder.iterdir(), key=os.path.getmtime)[:-KEPT_CONTENTS]:
            if old.stat().st_mtime < time.time() - KEPT_SECONDS:
                shutil.rmtree(old, ignore_errors=True)
        self._opened = {
            content_id: content for content_id, content in self._opened.items() if self.holds(content_id)
        }

    def open(self, content_id: ContentId) -> Model | Inputs:
        """The same object each time, which is how its reference is found warm."""
        os.utime(folder := self._folder / content_id.digest)
        if content_id not in self._opened:
            if (folder / _MODEL).exists():
                origin = Origin(content_id.name, content_id.name, dims=content_id.dims)
                self._opened[content_id] = Model(read_file(folder / _MODEL)[0], origin)
            else:
                self._opened[content_id] = Inputs(
                    pickle.loads((folder / _ARRAYS).read_bytes()), content_id.digest
                )
        return self._opened[content_id]

    def close(self) -> None:
        """Free the memory. The files stay."""
        self._opened.clear()


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
