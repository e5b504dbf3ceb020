"""Scripts that make a tuned model again, in Python and in a shell. `settings` are `compare`'s arguments."""

import shlex
import sysconfig
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from workbench.model import Model
from workbench.pipeline import is_whole_at

# A script file starts in the folder that holds the model, since a downloaded export names relative paths.
PYTHON_PREAMBLE = "import os\n\nos.chdir(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))\n\n"


def shell_preamble() -> str:
    """It finds the `workbench` command of this environment, which need not be activated."""
    commands = shlex.quote(sysconfig.get_path("scripts"))
    return f'#!/bin/sh\nPATH={commands}:"$PATH"\ncd "$(dirname "$0")/.." || exit\n'


def given_roles(model: Model) -> dict[str, str]:
    """The user's corrections, as `with_roles` takes them."""
    given = model.interface.corrections
    return given.inputs | given.dimensions | given.outputs


def python_script(tuned: Model, source: str, settings: Mapping[str, Any], path: Path) -> str:
    given = {key: value for key, value in settings.items() if value not in (None, {}, "auto")}
    passes = "".join(f"    {str(one)!r},\n" for one in tuned.recipe.passes)
    if is_folder := is_whole_at(tuned, path):  # only `optimize` lays a folder out for a runtime
        given.pop("scheduler", None)
    keywords = "".join(f", {key}={value!r}" for key, value in given.items())
    corrected = f".with_roles({roles!r})" if (roles := given_roles(tuned)) else ""
    lines = (
        "import workbench as wb\n",
        f"model = wb.load({source!r}){corrected}",
        f"tuned = model.apply(\n{passes})",
        f"print(wb.compare(model, tuned{keywords}))",
        f"tuned.save({str(path)!r})\n",
    )
    if is_folder:
        return "\n".join(
            [
                *lines[:2],
                f"passes = [\n{passes}]",
                f"print(wb.optimize(model, {str(path)!r}, passes{keywords}))\n",
            ]
        )
    return "\n".join(lines)


def shell_script(tuned: Model, source: str, settings: Mapping[str, Any], path: Path, recipe: Path) -> str:
    """`recipe` is the file of its passes. With none named, the command would apply its default ones."""

    def pairs(flag: str, key: str) -> list[tuple[str, str]]:
        return [(flag, f"{name}={value}") for name, value in (settings.get(key) or {}).items()]

    options = [
        ("-o", path),
        *([("--pass", str(one)) for one in tuned.recipe.passes] or [("--recipe", str(recipe))]),
        ("--for", settings.get("target")),
        *(("--role", f"{name}={role}") for name, role in given_roles(tuned).items()),
        ("--provider", None if settings.get("provider") == "auto" else settings.get("provider")),
        *pairs("--provider-option", "provider_options"),
        *pairs("--dim", "dims"),
        ("--inputs", settings.get("inputs")),
        ("--tolerance", settings.get("tolerance")),
    ]
    lines = [("workbench", "optimize", source), *((k, str(v)) for k, v in options if v is not None)]
    return " \\\n  ".join(map(shlex.join, lines)) + "\n"
