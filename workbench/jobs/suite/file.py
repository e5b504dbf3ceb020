"""A suite's TOML file: which models to measure, with which recipes, at which batch sizes."""

import math
import re
import tomllib
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from workbench.errors import WorkbenchError, unknown
from workbench.files import PathLike, read_text, user_path
from workbench.recipes import flatten

FILE_VERSION = 1

# Each key, and the other ways in which people write it. Letter case, "-" and "_" make no difference.
_SHARED = {
    "batch_sizes": "batch batches batch_size",
    "recipe": "passes pass preset",
    "recipes": "presets",
    "dims": "dim dimensions",
    "tolerance": "",
    "seconds": "",
    "description": "comment",  # for the file's readers
}
_TEST = {"name": "", "model": "path file source onnx before", "after": "tuned", "inputs": "", **_SHARED}
_RUN = {"version": "", "name": "title", "provider": "", "provider_options": ""}
_SUITE = {**_RUN, "test": "tests model models", **_SHARED}
_TOP = {**_SUITE, "defaults": "default suite settings"}
_RECIPE = {key: _SHARED[key] for key in ("recipe", "description")}
_REWRITES = {"recipe", "recipes", "after"}


@dataclass(frozen=True)
class Test:
    __test__ = False  # for pytest, which goes by the name

    name: str
    model: str
    after: str | None  # a finished model, in place of a recipe
    recipe: tuple[str | Path, ...]  # passes and presets, and recipe files
    batch_sizes: tuple[int | None, ...]  # None leaves it to the model
    dims: Mapping[str, int]
    inputs: Path | None
    tolerance: float | None
    seconds: float | None


@dataclass(frozen=True)
class SuiteFile:
    name: str
    tests: tuple[Test, ...]
    provider: str
    provider_options: Mapping[str, Any]


def read_suite(source: PathLike) -> SuiteFile:
    text, path = read_text(source), user_path(source)
    try:
        content = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        advice = " Write a path with / or between 'single quotes'." * bool(re.search(r'"[^"\n]*\\', text))
        raise WorkbenchError(f"{source} is not valid TOML: {error}.{advice}") from error
    try:
        return _suite(content, path)
    except WorkbenchError as error:
        raise WorkbenchError(f"{source}: {error}") from error


def _suite(content: dict[str, Any], path: Path) -> SuiteFile:
    version = next((value for key, value in content.items() if key.lower() == "version"), FILE_VERSION)
    if version not in (FILE_VERSION, str(FILE_VERSION)):
        raise WorkbenchError(f"It has format version {version}. This ONNX Workbench reads {FILE_VERSION}.")
    top = _keys(content, _TOP, "at the top")
    defaults = _keys(top.pop("defaults", {}), _SUITE, "among the defaults")
    if "test" in top and "test" in defaults:
        raise WorkbenchError("It lists models both at the top and among the defaults. Keep one list.")
    top = _with_recipes_by_name(top | defaults)
    shared = {key: value for key, value in top.items() if key in _SHARED}
    book = top["recipes"] if isinstance(top.get("recipes"), dict) else {}
    tests: list[Test] = []
    for number, entry in enumerate(_entries(top.get("test", [])), 1):
        own = _with_recipes_by_name(_keys(entry, _TEST, f"in test {number}"))
        try:
            tests += _tests(own, shared, book, path.absolute().parent)
        except WorkbenchError as error:
            raise WorkbenchError(f"Test {own.get('name', number)!r}: {error}") from error
    if not tests:
        raise WorkbenchError('It lists no models. Write [[test]] and under it model = "FILE.onnx".')
    for (name, _), count in Counter((t.name, size) for t in tests for size in t.batch_sizes).items():
        if count > 1:
            raise WorkbenchError(f"Two tests are called {name!r}. Give each a `name` of its own.")
    provider = _typed(top, "provider", str, "a name") or "auto"
    options = _typed(top, "provider_options", dict, "a table") or {}
    return SuiteFile(_typed(top, "name", str, "text") or path.stem, tuple(tests), provider, options)


def _keys(table: Any, spellings: Mapping[str, str], where: str) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise WorkbenchError(f"There must be a table of keys {where}, not {table!r}.")
    usual = {_bare(one): key for key, others in spellings.items() for one in (key, *others.split())}
    found: dict[str, Any] = {}
    for written, value in table.items():
        if (key := usual.get(_bare(written))) is None:
            known = [*spellings, *" ".join(spellings.values()).split()]
            raise unknown("key", written.lower(), known, where)
        if key in found:
            if key != "test":
                raise WorkbenchError(f"{written} sets {key} a second time {where}.")
            value = [*_entries(found[key]), *_entries(value)]
        found[key] = value
    return found


def _with_recipes_by_name(table: dict[str, Any]) -> dict[str, Any]:
    """[[recipes]] with a `name` in each is [recipes.NAME] written another way."""
    key = "recipes" if "recipes" in table else "recipe"
    listed = table.get(key)
    if not (isinstance(listed, list) and listed and all(isinstance(one, dict) for one in listed)):
        return table
    recipes = [_keys(one, {"name": "", **_RECIPE}, "in a recipe") for one in listed]
    named = {str(one.get("name") or _label(one.get("recipe", []))): one.get("recipe", []) for one in recipes}
    if len(named) < len(recipes):
        raise WorkbenchError("Two recipes have one name. Give each a `name` of its own.")
    return {**{other: value for other, value in table.items() if other != key}, "recipes": named}


def _label(recipe: Any) -> str:
    return " ".join(map(str, _listed(recipe))) or "as it is"


def _bare(key: str) -> str:
    return re.sub(r"[-_ ]", "", key.lower())


def _entries(listed: Any) -> list[Any]:
    """From [[test]], [test.NAME], a single [test], or a list of paths."""
    if isinstance(listed, dict) and all(isinstance(entry, dict) for entry in listed.values()):
        return [entry if "name" in entry else {"name": name, **entry} for name, entry in listed.items()]
    return [{"model": entry} if isinstance(entry, str) else entry for entry in _listed(listed)]


def _tests(own: dict[str, Any], shared: dict[str, Any], book: dict[str, Any], folder: Path) -> Iterator[Test]:
    """One for each recipe."""
    table = {key: value for key, value in shared.items() if not (key in _REWRITES and _REWRITES & own.keys())}
    table |= own
    if "recipe" in table and table.get("recipes") is book:  # those only give names to choose from
        del table["recipes"]
    if len(both := sorted(_REWRITES & table.keys())) > 1:
        raise WorkbenchError(f"It has both `{both[0]}` and `{both[1]}`. Keep one.")
    if not (model := _typed(table, "model", str, "a path")):
        raise WorkbenchError('It names no model. Add model = "FILE.onnx".')
    after, inputs = _typed(table, "after", str, "a path"), _typed(table, "inputs", str, "an .npz file")
    name = str(table.get("name") or _name_of(model))
    dims = {**(_typed(shared, "dims", dict, "a table") or {}), **(_typed(own, "dims", dict, "a table") or {})}
    sizes = tuple(dict.fromkeys(map(_batch_size, _listed(table.get("batch_sizes", []))))) or (None,)
    tolerance, seconds = (_typed(table, key, int | float, "a number") for key in ("tolerance", "seconds"))
    if not (0 <= (tolerance or 0) < math.inf and (seconds is None or 0 < seconds < math.inf)):
        raise WorkbenchError("`tolerance` must be 0 or more, and `seconds` more than 0.")
    if "recipes" not in table:
        recipes = [("", table.get("recipe", []))]
    elif isinstance(table["recipes"], dict):
        recipes = list(table["recipes"].items())
    else:
        recipes = [(_label(one), one) for one in _listed(table["recipes"])]
    for label, recipe in recipes or [("", [])]:
        yield Test(
            f"{name}, {label}" if label else name,
            _located(model, folder),
            after and _located(after, folder),
            _recipe(book.get(recipe, recipe) if isinstance(recipe, str) else recipe, folder),
            sizes,
            dims,
            _path(inputs, folder) if inputs else None,
            tolerance,
            seconds,
        )


def _recipe(given: Any, folder: Path) -> tuple[str | Path, ...]:
    if isinstance(given, dict):
        given = _keys(given, _RECIPE, "in a recipe").get("recipe", [])
    if not all(isinstance(item, str) for item in _listed(given)):
        raise WorkbenchError(f"A recipe is a preset, a file, a pass or a list of passes, not {given!r}.")
    items = [item for item in _listed(given) if item.strip()]
    files = {item: _path(item, folder) for item in items if item.lower().endswith((".toml", ".onnx"))}
    flatten(item for item in items if item not in files)  # a misspelt pass is told before anything runs
    return tuple(files.get(item, item) for item in items)


def _batch_size(given: Any) -> int:
    if not re.fullmatch(r"[1-9][0-9]{0,8}", str(given)):
        raise WorkbenchError(f"A batch size is a whole number from 1, not {given!r}.")
    return int(given)


def _typed(table: Mapping[str, Any], key: str, kind: Any, wanted: str) -> Any:
    if key in table and (isinstance(table[key], bool) or not isinstance(table[key], kind)):
        raise WorkbenchError(f"`{key}` must be {wanted}, not {table[key]!r}.")
    return table.get(key)


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _located(model: str, folder: Path) -> str:
    scheme = re.match(r"sample:|hf://|https?://", model, re.IGNORECASE)
    return scheme[0].lower() + model[scheme.end() :] if scheme else str(_path(model, folder))


def _path(text: str, folder: Path) -> Path:
    return folder / user_path(text.replace("\\", "/"))  # a suite is shared between systems


def _name_of(model: str) -> str:
    """Exports are mostly called model.onnx, and then their folder has the name."""
    path = PurePosixPath(re.sub("(?i)^sample:", "", model).replace("\\", "/"))
    parts = [*path.parent.parts, path.stem]
    return next((part for part in reversed(parts) if part.lower() not in ("model", "onnx", "..")), path.stem)
