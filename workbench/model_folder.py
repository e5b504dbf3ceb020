"""Finding the parts of a whole model: its graphs, and the tokenizer and configs that go with them."""

import json
import os
import posixpath
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from workbench.errors import WorkbenchError
from workbench.files import external_data, is_remote, read_text, user_path
from workbench.progress import Progress

MANIFEST, RECIPE, SUMMARY = "workbench.json", "recipe.toml", "summary.txt"  # in a folder that we wrote
ENCODER, MERGED = "encoder_model.onnx", "decoder_model_merged.onnx"
TEXT_AND_MEDIA_FILES = (
    *("generation_config.json", "preprocessor_config.json", "processor_config.json"),
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
    *("chat_template.jinja", "chat_template.json", "normalizer.json"),
    *("vocab.txt", "vocab.json", "merges.txt", "tokenizer.model", "spiece.model"),
)
COMPANIONS = ("config.json", "genai_config.json", *TEXT_AND_MEDIA_FILES)
_MAIN = (MERGED, "model.onnx", "decoder_model.onnx")  # the first that is there
_VARIANT = re.compile(r"[_.-](fp16|u?int[48]|quantized|q4|q4f16|bnb4|O\d|qu?int8\w*)(?=\.onnx$)")
_CHECKPOINT = re.compile(r".*\.safetensors(\.index\.json)?|pytorch_model.*\.bin(\.index\.json)?")
_OTHER_WEIGHTS = re.compile(r".*\.(onnx[._]data.*|pt|pth|ckpt|h5|msgpack|ot|gguf|tflite|ort|py)|openvino_.*")
_SMALL_FILES = re.compile(r".*\.(json|txt|model|spm|tiktoken|jinja|md)|LICENSE.*|NOTICE.*")


@dataclass(frozen=True)
class ModelFolder:
    """The names are relative to `root`, with forward slashes."""

    root: Path
    graphs: tuple[str, ...]  # the main one first: of an encoder and a decoder, the decoder
    companions: tuple[str, ...]
    variants: tuple[str, ...] = ()  # other precisions of the same graphs, which are left out


def is_named(source: str) -> bool:
    """Whether this is a folder or a repository, and no single file."""
    if not is_remote(source):
        return bool(source) and os.path.isdir(user_path(source))  # noqa: PTH112  (it never raises)
    from workbench.graph import hub  # which is slow to import

    return not PurePosixPath(hub.parse(source).path_in_repo).suffix


def holds_a_whole_model(folder: Path) -> bool:
    """Whether it looks like one model's own folder, and not like a place where models are kept."""
    marks = ("config.json", "genai_config.json", MANIFEST, ENCODER)
    return any(os.path.isfile(folder / name) for name in marks)  # noqa: PTH113  (it never raises)


def find(source: str, progress: Progress | None = None) -> tuple[ModelFolder, str, str]:
    """The folder, its name and its address. A checkpoint is exported."""
    if is_remote(source):
        return _on_the_hub(source, progress)
    root = user_path(source).absolute()
    name, names = root.resolve().name, _listed(root)
    if any(map(_is_graph, names)):
        return _sorted_out(root, names), name, source
    if "config.json" not in names:
        raise WorkbenchError(f"{source} is a folder with no ONNX file and no Hugging Face checkpoint in it.")
    return _exported(root, name, progress), name, source


def read_json(path: Path | None) -> dict[str, Any]:
    """A config, or nothing where there is no such file."""
    if path is None:
        return {}
    try:
        content = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise WorkbenchError(f"Cannot read {path}: it is not JSON ({error}).") from error
    if not isinstance(content, dict):
        raise WorkbenchError(f"Cannot read {path}: it holds no JSON object.")
    return content


def _on_the_hub(source: str, progress: Progress | None) -> tuple[ModelFolder, str, str]:
    from workbench.graph import hub

    address = hub.parse(source)
    (progress or Progress()).report(f"Downloading {address.id}")
    name, inside = address.id.rpartition("/")[2], posixpath.join(address.path_in_repo, "")
    listed = [file for file in hub.files(address) if "/" not in file or file.startswith(inside)]
    graphs = [file for file in listed if _is_graph(file) and file.startswith(inside)]
    wanted = [file for file in listed if _SMALL_FILES.fullmatch(posixpath.basename(file))]
    if graphs:
        wanted += _without_variants(graphs)
    elif f"{inside}config.json" in listed:
        weights = [file for file in listed if _CHECKPOINT.fullmatch(posixpath.basename(file))]
        wanted += [file for file in weights if ".safetensors" in file] or weights
    else:
        raise WorkbenchError(f"{hub.as_text(address)} holds no ONNX file and no Hugging Face checkpoint.")
    root = hub.download_all(address, wanted)
    folder = _sorted_out(root, {*wanted, *graphs}) if graphs else _exported(root / inside, name, progress)
    return folder, name, hub.as_text(address)


def _exported(checkpoint: Path, name: str, progress: Progress | None) -> ModelFolder:
    from workbench.checkpoints.store import exported

    root = exported(checkpoint, name, progress)
    return _sorted_out(root, _listed(root))


def _listed(root: Path) -> list[str]:
    """The files in the folder and one level down, but for earlier results and hidden ones."""
    try:
        inner = [one for one in root.iterdir() if one.is_dir() and not (one / RECIPE).exists()]
        files = [file for folder in (root, *inner) for file in folder.iterdir() if file.is_file()]
    except OSError as error:
        raise WorkbenchError(f"Cannot read {error.filename}: {error.strerror}.") from error
    names = (file.relative_to(root).as_posix() for file in files)
    return [name for name in names if "/." not in f"/{name}"]


def _is_graph(name: str) -> bool:
    return name.lower().endswith(".onnx")


def _without_variants(graphs: Collection[str]) -> list[str]:
    return [name for name in graphs if (plain := _VARIANT.sub("", name)) == name or plain not in graphs]


def _sorted_out(root: Path, names: Collection[str]) -> ModelFolder:
    every_graph = sorted(filter(_is_graph, names))
    data = {
        posixpath.normpath(posixpath.join(posixpath.dirname(name), location))
        for name in every_graph
        for location in external_data.locations(root / name)
    }

    def rank(name: str) -> tuple[int, int, int]:
        plain = _VARIANT.sub("", posixpath.basename(name))
        size = (root / name).stat().st_size
        return (
            _MAIN.index(plain) if plain in _MAIN else len(_MAIN) + (plain == ENCODER),
            name.count("/"),
            -size,
        )

    def is_companion(name: str) -> bool:
        is_weights = any(kind.fullmatch(posixpath.basename(name)) for kind in (_CHECKPOINT, _OTHER_WEIGHTS))
        return not (is_weights or _is_graph(name) or name in data or name in (MANIFEST, RECIPE, SUMMARY))

    graphs = sorted(_without_variants(every_graph), key=rank)
    variants = [name for name in every_graph if name not in graphs]
    return ModelFolder(root, tuple(graphs), tuple(sorted(filter(is_companion, names))), tuple(variants))
