"""The arguments that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from workbench.errors import WorkbenchError
from workbench.files import check_writable, note_input, user_path

CHECK_FAILED = 1


def _plot_file(path: Path | None) -> Path | None:
    if path and path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise WorkbenchError(f"--plot writes .png, .svg or .pdf files, not {path}.")
    if path:
        check_writable(user_path(path))
    return path


ModelArgument = Annotated[
    str, typer.Argument(help="A file, a folder, sample:NAME or hf://OWNER/REPO[/FILE].")
]
Passes = Annotated[
    list[str] | None,
    typer.Option(
        "--pass",
        metavar="NAME[:KEY=VALUE,...]",
        help="A pass to apply. You can repeat this option. `workbench passes` lists them.",
    ),
]
Provider = Annotated[
    str,
    typer.Option(
        metavar="NAME",
        help="Where to run: auto, cpu, cuda, tensorrt, migraphx, rocm, cann, or another name from "
        "`workbench doctor`.",
    ),
]
ProviderOptions = Annotated[
    list[str] | None,
    typer.Option(
        "--provider-option", metavar="KEY=VALUE", help="An option for the provider, such as device_id=1."
    ),
]
Dims = Annotated[
    list[str] | None, typer.Option("--dim", metavar="NAME=SIZE", help="The size of an open dimension.")
]
Inputs = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE.npz", help="Arrays for the model's inputs, by name. The other inputs are generated."
    ),
]
Tolerance = Annotated[
    float | None,
    typer.Option(
        help="The relative L2 error allowed in each output. The default depends on the types and the passes."
    ),
]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Measure on the workers of this Dask scheduler.")
]
Fresh = Annotated[bool, typer.Option("--fresh", help="Measure again what earlier runs have stored.")]
Plot = Annotated[
    Path | None,
    typer.Option(metavar="FILE", callback=_plot_file, help="Also draw the result, as .png, .svg or .pdf."),
]
Json = Annotated[bool, typer.Option("--json", help="Write one JSON object to standard output.")]


def measuring(
    provider: str,
    provider_options: list[str] | None,
    dims: list[str] | None,
    inputs: Path | None,
    tolerance: float | None,
) -> dict[str, Any]:
    """The keyword arguments of the jobs that measure."""
    if inputs:
        note_input(inputs)  # also where nothing will be verified
    return {
        "provider": provider,
        "provider_options": options(provider_options),
        "dims": sizes("--dim", dims),
        "inputs": inputs,
        "tolerance": tolerance,
    }


def options(texts: list[str] | None) -> dict[str, str]:
    return _pairs("--provider-option", texts, str.partition)


def roles(texts: list[str] | None) -> dict[str, str]:
    return _pairs("--role", texts)


def sizes(flag: str, texts: list[str] | None) -> dict[str, int]:
    return {name: _size(flag, name, size) for name, size in _pairs(flag, texts).items()}


def listed_sizes(flag: str, texts: list[str] | None) -> dict[str, list[int]]:
    """Several for each name, between slashes."""
    given = _pairs(flag, texts).items()
    return {name: [_size(flag, name, size.strip()) for size in listed.split("/")] for name, listed in given}


def _size(flag: str, name: str, text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 19):
        raise WorkbenchError(f"{flag} {name} needs a whole number from 0, not {text!r}.")
    return int(text)


def _pairs(
    flag: str, texts: list[str] | None, split: Callable[[str, str], tuple[str, str, str]] = str.rpartition
) -> dict[str, str]:
    """A dimension's name may hold an equals sign, and so may an option's value."""
    pairs = {}
    for text in texts or ():
        name, equals, value = split(text, "=")
        if not equals:
            raise WorkbenchError(f"{flag} takes NAME=VALUE, not {text!r}.")
        pairs[name.strip()] = value.strip()
    return pairs
