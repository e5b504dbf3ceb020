"""Scripts that make a tuned model again, in Python and in a shell. `settings` are `compare`'s arguments."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from workbench.jobs.history import address
from workbench.model import Model


def python_script(tuned: Model, settings: Mapping[str, Any], path: Path) -> str:
    given = {key: value for key, value in settings.items() if value not in (None, {}, "auto")}
    passes = "".join(f"    {step.text!r},\n" for step in tuned.steps)
    keywords = "".join(f", {key}={value!r}" for key, value in given.items())
    lines = (
        "import workbench as wb\n",
        f"model = wb.load({_source(tuned)!r})",
        f"tuned = model.apply(\n{passes})",
        f"print(wb.compare(model, tuned{keywords}))",
        f"tuned.save({str(path)!r})\n",
    )
    return "\n".join(lines)


def shell_script(tuned: Model, settings: Mapping[str, Any], path: Path, recipe: Path) -> str:
    """`recipe` is the file of its passes. With none named, the command would apply its default ones."""
    options = [
        ("-o", path),
        *([("--pass", step.text) for step in tuned.steps] or [("--recipe", str(recipe))]),
        ("--provider", None if settings["provider"] == "auto" else settings["provider"]),
        *(("--dim", f"{label}={size}") for label, size in settings["dims"].items()),
        ("--inputs", settings["inputs"]),
        ("--tolerance", settings["tolerance"]),
    ]
    lines = [("workbench", "optimize", _source(tuned)), *((k, str(v)) for k, v in options if v is not None)]
    return " \\\n  ".join(map(shlex.join, lines)) + "\n"


def _source(tuned: Model) -> str:
    """A model that came as a message has no address: the user saves it under this name."""
    origin = tuned.origin
    return address(tuned) if origin.path or origin.source.startswith("sample:") else "original.onnx"
