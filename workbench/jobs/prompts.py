"""Between text and token ids, with the tokenizer that came with a model."""

import contextlib
import math
import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import numpy.typing as npt
from tokenizers import Tokenizer

from workbench.errors import WorkbenchError
from workbench.files import PathLike, is_remote, read_text, user_path
from workbench.measure import memory
from workbench.model import Model
from workbench.pipeline import Pipeline

FILE = "tokenizer.json"
_UNSURE_TOKENS = 256  # the last ones of a text that was cut may differ from those of the whole
_BYTES_PER_CHARACTER = 200  # what a tokenizer needs while it works, with a margin


class Vocabulary:
    """A model that has no tokenizer.json beside it, or one folder up, speaks in token ids."""

    def __init__(self, model: Model) -> None:
        self._tokenizer = find_tokenizer(None, model)

    def encode(self, prompt: str) -> list[int]:
        words = prompt.replace(",", " ").split()
        if self._tokenizer:
            ids: list[int] = self._tokenizer.encode(prompt or "Once upon a time").ids
            return ids
        if not all(word.isascii() and word.isdigit() and len(word) < 10 for word in words):
            raise WorkbenchError(f"The model has no {FILE}, so write the prompt as token ids, such as 1 2 3.")
        return [int(word) for word in words] or [1, 2, 3]

    def decode(self, ids: Sequence[int]) -> str:
        if self._tokenizer:
            return str(self._tokenizer.decode(list(ids), skip_special_tokens=False))
        return "".join(f" {one}" for one in ids)


def find_tokenizer(named: PathLike | None, *models: Model) -> Tokenizer | None:
    """The one that the user named, or else one that came with a model. It neither pads nor cuts."""
    path = _named(named) if named else next(filter(None, (companion(model, FILE) for model in models)), None)
    if path is None:
        return None
    content = read_text(path)
    try:
        tokenizer = Tokenizer.from_str(content)
    except Exception as error:  # it raises nothing more specific
        raise WorkbenchError(f"Cannot read the tokenizer {path}: {error}.") from error
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def load_tokenizer(named: PathLike | None, *models: Model) -> Tokenizer:
    if (tokenizer := find_tokenizer(named, *models)) is None:
        raise WorkbenchError(
            f"Text needs a tokenizer, and {models[0].name} has no {FILE} beside it. "
            "Name one (a file, a folder or hf://OWNER/REPO), or give token ids in an .npz file."
        )
    return tokenizer


def encode_up_to(
    tokenizer: Tokenizer, texts: Sequence[str], limit: int | None
) -> Iterator[npt.NDArray[np.int64]]:
    """Each text's ids, until at least `limit` tokens follow the texts' first ones. The last may be cut."""
    left, longest = limit or math.inf, memory.capacity() // _BYTES_PER_CHARACTER

    def encode(text: str) -> npt.NDArray[np.int64]:
        if len(text) > longest:  # a tokenizer that runs out of memory ends the process
            raise WorkbenchError(
                f"A text of {len(text):,} characters is too long to tokenise in this memory. Set a limit."
            )
        return np.array(tokenizer.encode(text).ids, np.int64)

    for text in texts:
        end = int(min(len(text), 8 * (left + _UNSURE_TOKENS)))
        while len(ids := encode(text[:end])) <= left + _UNSURE_TOKENS and end < len(text):
            end *= 2
        yield ids
        if (left := left - max(len(ids) - 1, 0)) <= 0:
            return


def pad_id(tokenizer: Tokenizer) -> int:
    found = (tokenizer.token_to_id(token) for token in ("[PAD]", "<pad>"))
    return next((number for number in found if number is not None), 0)


def companion(model: Model, name: str) -> Path | None:
    """A file at the root of the model's hub repository, beside the model, or one folder up."""
    if isinstance(model, Pipeline):
        return model.companion(name)
    source, path = model.origin.source, model.origin.path
    if source.startswith("hf://"):
        with contextlib.suppress(WorkbenchError):
            return _download(source, name)
    candidates = [folder / name for folder in path.parents[:2]] if path else []
    return next(filter(Path.is_file, candidates), None)


def _named(source: PathLike) -> Path:
    text, path = os.fspath(source), user_path(source)
    if is_remote(text):
        return _download(text)
    if not path.exists() and re.fullmatch(r"\w[\w.-]*/[\w.-]+", text) and path.suffix.lower() != ".json":
        raise WorkbenchError(f"There is no tokenizer at {text}. For one on the hub, write hf://{text}.")
    return path / FILE if path.is_dir() else path


def _download(address: str, name: str | None = None) -> Path:
    """The file `name` of that repository. By default, the tokenizer at the address or in its folder."""
    from workbench.graph import hub  # which is slow to import

    place = hub.parse(address).path_in_repo
    tokenizer = place if place.lower().endswith(".json") else posixpath.join(place, FILE)
    return hub.download(hub.in_repository(address, name or tokenizer))
