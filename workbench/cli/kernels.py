from pathlib import Path
from typing import Annotated

import typer

from workbench.cli import arguments
from workbench.errors import WorkbenchError


def kernels(
    output: Annotated[
        Path | None, typer.Option("-o", "--output", metavar="DIR", help="The folder to write to.")
    ] = None,
    architectures: Annotated[
        list[str] | None,
        typer.Option(
            "--arch",
            metavar="SM",
            help="A GPU architecture, such as 90 or sm_90. You can repeat this option.",
        ),
    ] = None,
    model: Annotated[
        str | None,
        typer.Option("--model", metavar="MODEL", help="Compile only what this rewritten model calls."),
    ] = None,
    as_json: arguments.Json = False,
    check: Annotated[
        Path | None,
        typer.Option(
            "--check", metavar="LIBRARY", help="Build nothing, and say whether this library fits --model."
        ),
    ] = None,
) -> None:
    """Write the CUDA kernels as one library file.

    Any program can load it with ONNX Runtime's register_custom_ops_library. The kernels of a compiled
    model's regions are in it only with --model.
    """
    from workbench.cli import terminal
    from workbench.jobs.kernel_library import write_kernel_library
    from workbench.reports.document import point

    if check is not None and model is not None and output is None:
        _check(check, model, as_json)
        return
    if check is not None or output is None:
        raise WorkbenchError(
            "Give -o DIR to build a library, or --check LIBRARY and --model MODEL to check one."
        )
    with terminal.progress_bar() as progress:
        path, built_for = write_kernel_library(output, architectures, model, progress)
    if as_json:
        terminal.print_json({"library": str(path), "architectures": built_for})
    else:
        terminal.show(point(f"Wrote {path}", f"for {', '.join(f'sm_{number}' for number in built_for)}."))


def _check(library: Path, model: str, as_json: bool) -> None:
    from workbench.cli import terminal
    from workbench.jobs.kernel_library import check_kernel_library
    from workbench.reports.document import Line

    found = check_kernel_library(library, model)
    if as_json:
        terminal.print_json(vars(found))
    else:
        missing = "is not in the library, so it runs as its body. Build the library again."
        edited = "was edited, and the library would run its old kernel. Compile the model again."
        terminal.show(
            Line(f"Regions with the right kernel: {len(found.served)}."),
            *(Line(f"{name} {missing}") for name in found.missing),
            *(Line(f"{name} {edited}") for name in found.edited),
        )
    if found.missing or found.edited:
        raise typer.Exit(1)
