from pathlib import Path
from typing import Annotated

import typer

from workbench.cli import arguments


def kernels(
    output: Annotated[Path, typer.Option("-o", "--output", metavar="DIR", help="The folder to write to.")],
    architectures: Annotated[
        list[str] | None,
        typer.Option(
            "--arch", metavar="SM", help="A GPU architecture, such as 90 or sm_90; repeat for more."
        ),
    ] = None,
    model: Annotated[
        str | None,
        typer.Option("--model", metavar="MODEL", help="Compile only what this rewritten model calls."),
    ] = None,
    as_json: arguments.Json = False,
) -> None:
    """Write the fused kernel as one library file.

    Any program can load it with ONNX Runtime's register_custom_ops_library.
    """
    from workbench.cli import terminal
    from workbench.jobs.kernel_library import write_kernel_library

    with terminal.progress_bar() as progress:
        path, built_for = write_kernel_library(output, architectures, model, progress)
    if as_json:
        terminal.print_json({"library": str(path), "architectures": built_for})
    else:
        terminal.say((f"Wrote {path}", "bold"), f" for {', '.join(f'sm_{number}' for number in built_for)}.")
