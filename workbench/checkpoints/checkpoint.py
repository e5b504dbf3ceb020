"""Loading a checkpoint without running any code that comes with it."""

import contextlib
import functools
import logging
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers

from workbench.checkpoints import sentences
from workbench.errors import WorkbenchError
from workbench.files import user_path
from workbench.model_folder import TEXT_AND_MEDIA_FILES


def load(source: str) -> Any:
    """The model in float32, with the task head or the sentence pooling that it was saved with."""
    location = _location(source)
    head = sentences.load_head(functools.partial(_file, source))
    try:
        config = transformers.AutoConfig.from_pretrained(location, trust_remote_code=False)
        model, found = (transformers.AutoModel if head else _model_class(config)).from_pretrained(
            location,
            dtype=torch.float32,
            attn_implementation="eager",
            trust_remote_code=False,
            weights_only=True,
            output_loading_info=True,
        )
    except Exception as error:  # each file format and each architecture raises its own kinds
        if "trust_remote_code" in str(error):
            raise WorkbenchError(f"{source} needs Python code of its own, which is never run.") from error
        raise WorkbenchError(f"Cannot load {source}: {first_line(error)}") from error
    if absent := sorted(found["missing_keys"]):
        raise WorkbenchError(f"{source} lacks {len(absent)} of its weights, such as {absent[0]}.")
    if head:
        model.sentence_head = head
        model.config.use_cache = False
    return model.eval().requires_grad_(False)


def save_companions(source: str, model: Any, folder: Path) -> None:
    """The config, and whichever of generation config, tokenizer and preprocessor the checkpoint has."""
    model.config.save_pretrained(folder)
    found = {name: path for name in TEXT_AND_MEDIA_FILES if (path := _file(source, name))}
    if "tokenizer.json" not in found and found.keys() & {"tokenizer_config.json", "vocab.txt"}:
        try:
            tokenizer = transformers.AutoTokenizer.from_pretrained(_location(source), trust_remote_code=False)
        except Exception as error:
            raise WorkbenchError(f"Cannot load the tokenizer of {source}: {first_line(error)}") from error
        tokenizer.save_pretrained(folder, save_jinja_files=False)
    for name, path in found.items():  # as they are: older transformers cannot read what newer ones write
        (folder / name).write_bytes(Path(path).read_bytes())


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Hold back the libraries' warnings and progress bars, none of which the user can act on."""
    bars, level = transformers.logging.is_progress_bar_enabled(), logging.root.manager.disable
    transformers.logging.disable_progress_bar()
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(level)
        if bars:
            transformers.logging.enable_progress_bar()


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0][:300] or type(error).__name__


def _location(source: str) -> str:
    path = user_path(source)
    if path.is_file():
        raise WorkbenchError(f"{source} is a file. Name the folder that holds config.json and the weights.")
    if path.is_dir() and not (path / "config.json").is_file():
        raise WorkbenchError(f"{source} has no config.json, so it is not a Hugging Face checkpoint.")
    return str(path) if path.is_dir() else source.removeprefix("hf://")


def _file(source: str, name: str) -> str | None:
    try:
        found: str | None = transformers.utils.cached_file(_location(source), name)
    except OSError:
        return None
    return found


def _model_class(config: Any) -> Any:
    for name in config.architectures or ():
        found = getattr(transformers, name, None)
        if isinstance(found, type) and issubclass(found, transformers.PreTrainedModel):
            return found
    return transformers.AutoModel
