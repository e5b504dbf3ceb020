"""Between text and token ids, with the tokenizer that came with a model."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from tokenizers import Tokenizer

from workbench.errors import WorkbenchError
from workbench.graph import hub
from workbench.model import Model

FILE = "tokenizer.json"


class Vocabulary:
    """A model that has no tokenizer.json beside it, or one folder up, speaks in token ids."""

    def __init__(self, model: Model) -> None:
        path = _find(model)
        try:
            self._tokenizer = Tokenizer.from_file(str(path)) if path else None
        except Exception as error:  # it raises nothing more specific
            raise WorkbenchError(f"Cannot read the tokenizer {path}: {error}.") from error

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


def _find(model: Model) -> Path | None:
    source, path = model.origin.source, model.origin.path
    if source.startswith("hf://"):
        with contextlib.suppress(WorkbenchError):
            return hub.download("/".join([*source.split("/")[:4], FILE]))
    candidates = [folder / FILE for folder in path.parents[:2]] if path else []
    return next(filter(Path.is_file, candidates), None)
