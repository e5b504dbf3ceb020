"""Passes as text: the text form of one, and recipes of several."""

import itertools
import json
import math
import os
import re
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from workbench.errors import WorkbenchError, unknown
from workbench.files import PathLike, note_input, output_path, read_text, user_path, write_text
from workbench.graph.reading import read_file
from workbench.passes import PASSES
from workbench.passes.base import Pass
from workbench.passes.fix_dims import FixDims

RECIPE_VERSION = 1
MOST_COMBINATIONS = 10_000  # of a sweep, which takes some seconds for each
METADATA_KEY = "workbench.recipe"
PRESETS = {
    "default": ("flash-decoding", "gather-rewrite", "zero-point"),
    "llm-decode": (
        *(
            "flash-decoding:keep_in_place=true",
            "add-mask:keep_in_place=true",
            "static-cache:keep_in_place=true",
        ),
        *("gather-rewrite", "zero-point", "cleanup", "fuse", "compile"),
    ),
    "llm-4bit": (
        *("flash-decoding:keep_in_place=true", "gather-rewrite", "cleanup"),
        *("quantize:method=gptq,block_size=64,headroom=12", "fuse:attention=true"),
    ),
    "fast": (
        *("flash-decoding:keep_in_place=true", "gather-rewrite", "zero-point", "cleanup", "fuse"),
        *("provider-options", "compile"),
    ),
}
# An option's key in a preset, where its own already means something else: `dtype` is the zero points' type.
_PRESET_KEYS = {("static-cache", "dtype"): "cache_dtype"}
# By a pass and the options that an earlier release wrote for it.
_LATER_OPTIONS: dict[tuple[str, ...], dict[str, str]] = {
    ("quantize", "bits", "block_size", "symmetric"): {"accuracy_level": "0", "embeddings": "false"},
}

_Part = tuple[type[Pass], dict[str, str], list[str]]  # a pass, its options as text, and its skip list
_WORD = r'\s*+("(?:[^"\\]|\\.)*"|[^,="]++)\s*+'  # giving spaces back would take cubic time
_SETTING = re.compile(rf"{_WORD}={_WORD}(?:,|\Z)")


def pass_class(name: str) -> type[Pass]:
    classes = {cls.name: cls for cls in PASSES}
    if _key(name) not in classes:
        raise unknown("pass", name, classes)
    return classes[_key(name)]


def _key(name: str) -> str:
    return name.strip().lower().replace("_", "-")


def parse_pass(text: str | Pass) -> Pass:
    """Read `NAME[:KEY=VALUE[,KEY=VALUE]...]`. Repeat `skip` for several nodes; quote as JSON where needed."""
    if isinstance(text, Pass):
        return text
    if not isinstance(text, str):
        raise WorkbenchError(f"A pass is text or an instance, such as FlashDecoding(), not {text!r}.")
    cls, settings, skip = _read(text)
    return cls.from_settings(settings, skip)


def expand_sweep(texts: str | Pass | Iterable[str | Pass]) -> list[tuple[Pass, ...]]:
    """Every combination of the values between slashes, as in `flash-decoding:splits=1/2/4`."""
    choices: list[list[Pass]] = []
    for item in [texts] if isinstance(texts, str | Pass) else texts:
        choices += (
            [_variants(*part) for part in _parts(item)] if isinstance(item, str) else [[parse_pass(item)]]
        )
    check_combinations(map(len, choices))
    return list(itertools.product(*choices))


def check_combinations(counts: Iterable[int]) -> None:
    if (count := math.prod(counts)) > MOST_COMBINATIONS:
        raise WorkbenchError(
            f"These values make {count:,} combinations, and the limit is {MOST_COMBINATIONS:,}. List fewer."
        )


def _variants(cls: type[Pass], settings: dict[str, str], skip: list[str]) -> list[Pass]:
    texts = {name for name, option in cls.options().items() if option.is_text}
    listed = [[value] if key in texts else value.split("/") for key, value in settings.items()]
    check_combinations(map(len, listed))
    combinations = itertools.product(*listed)
    passes = (cls.from_settings(dict(zip(settings, values, strict=True)), skip) for values in combinations)
    return list({str(variant): variant for variant in passes}.values())


def _parts(text: str) -> list[_Part]:
    """A pass, or those of a preset. There each option goes to the passes that have it."""
    name = text.partition(":")[0]
    if _key(name) not in PRESETS:
        return [_read(text)]
    members = list(map(_read, PRESETS[_key(name)]))
    named = [
        (_PRESET_KEYS.get((cls.name, key), key), key, own) for cls, own, _ in members for key in cls.options()
    ]
    known = [preset_key for preset_key, _, _ in named]
    settings, skip = _read_options(text, known)
    for key in settings.keys() - known:
        raise unknown("option", key, known, f"of the preset {name}")
    for preset_key, key, own in named:
        if preset_key in settings:
            own[key] = settings[preset_key]
    return [(cls, own, skip) for cls, own, _ in members]


def stored_passes(text: str) -> list[Pass]:
    """A pass as it was stored, with all its options. Those that came later must not change its meaning."""
    parts = _parts(text)
    for cls, settings, _ in parts:
        settings |= _LATER_OPTIONS.get((cls.name, *settings), {})
    return [cls.from_settings(settings, skip) for cls, settings, skip in parts]


def _read(text: str) -> _Part:
    cls = pass_class(text.partition(":")[0])
    return cls, *_read_options(text, None if issubclass(cls, FixDims) else cls.options())


def _read_options(text: str, known: Iterable[str] | None) -> tuple[dict[str, str], list[str]]:
    """The `known` keys may be in any letter case. Without them, keys are the model's own names."""
    spelt = {} if known is None else {_key(key): key for key in (*known, "skip")}
    rest, settings, skip = text.partition(":")[2], {}, []
    while rest.strip():
        if not (found := _SETTING.match(rest)):
            raise WorkbenchError(f"Cannot read {rest!r} in {text!r}: options are KEY=VALUE, between commas.")
        key, value = (_unquoted(word, text) for word in found.groups())
        key = spelt.get(_key(key), key)
        if key == "skip":
            skip.append(value)
        elif key in settings:
            raise WorkbenchError(f"{text!r} sets {key} twice.")
        else:
            settings[key] = value
        rest = rest[found.end() :]
    return settings, skip


def _unquoted(word: str, text: str) -> str:
    try:
        return str(json.loads(word)) if word.startswith('"') else word.strip()
    except ValueError as error:
        raise WorkbenchError(f"Cannot read {word} in {text!r}: quoted text follows JSON's rules.") from error


@dataclass(frozen=True, init=False)
class Recipe:
    """Passes in order. As a file it is TOML, with a `version` and a list of `passes` in text form."""

    passes: tuple[Pass, ...]

    def __init__(self, passes: Iterable[str | Pass] = ()) -> None:
        object.__setattr__(self, "passes", tuple(flatten(passes)))

    @classmethod
    def load(cls, source: PathLike) -> "Recipe":
        """Read a recipe file, the recipe that a saved model records, or a preset's name."""
        path = user_path(source)
        if not os.path.isfile(path):  # noqa: PTH113  (Path's raises on a preset too long for a name)
            if _key(str(source).partition(":")[0]) in PRESETS:
                return cls([str(source)])
            raise WorkbenchError(
                f"There is no recipe file {path}, and the presets are: {', '.join(PRESETS)}."
            )
        if path.suffix.lower() == ".onnx":
            note_input(path)
            recorded = read_file(path)[0].metadata_props.get(METADATA_KEY)
            if recorded is None:
                raise WorkbenchError(f"{path} records no recipe: it was not saved by ONNX Workbench.")
            return cls.from_text(recorded, f"The recipe in {path}")
        return cls.from_text(read_text(path), str(path))

    @classmethod
    def from_text(cls, text: str, label: str = "The recipe") -> "Recipe":
        texts = listed_passes(text, label)
        try:
            return cls(one for text in texts for one in stored_passes(text))
        except WorkbenchError as error:
            raise WorkbenchError(f"{label}: {error}") from error

    def to_text(self) -> str:
        return recipe_text(map(str, self.passes))

    def save(self, path: PathLike) -> Path:
        write_text(target := output_path(path), self.to_text())
        return target


def listed_passes(text: str, label: str = "The recipe") -> list[str]:
    """The text form of each pass in a recipe file."""
    try:
        content = {key.lower(): value for key, value in tomllib.loads(text.removeprefix("\ufeff")).items()}
    except (ValueError, RecursionError) as error:
        raise WorkbenchError(f"{label} is not valid TOML: {error}.") from error
    version, passes = content.get("version"), content.get("passes")
    if isinstance(version, int) and version > RECIPE_VERSION:
        raise WorkbenchError(f"{label} has format version {version}. Upgrade ONNX Workbench to read it.")
    if version != RECIPE_VERSION or not isinstance(passes, list) or not all(type(p) is str for p in passes):
        raise WorkbenchError(f'{label} is not a recipe: it needs `version = 1` and `passes = ["NAME", ...]`.')
    for key in content.keys() - {"version", "passes"}:
        raise unknown("key", key, ("version", "passes"), f"in {label}")
    return passes


def recipe_text(passes: Iterable[str]) -> str:
    lines = "".join(f"    {json.dumps(text, ensure_ascii=False)},\n" for text in passes)
    return f"version = {RECIPE_VERSION}\npasses = [\n{lines}]\n"


def flatten(items: str | Pass | Recipe | Iterable[str | Pass | Recipe]) -> list[Pass]:
    """The passes of one or more passes, their text forms, presets and recipes."""
    passes: list[Pass] = []
    for item in [items] if isinstance(items, str | Pass | Recipe) else items:
        if isinstance(item, Recipe):
            passes += item.passes
        elif isinstance(item, str):
            passes += (cls.from_settings(settings, skip) for cls, settings, skip in _parts(item))
        else:
            passes.append(parse_pass(item))
    return passes
