from pathlib import Path
from typing import Annotated

import typer

from workbench.cli import arguments


def export(
    model: Annotated[
        str, typer.Argument(metavar="HF_MODEL", help="OWNER/NAME on the Hugging Face hub, or a folder.")
    ],
    output: Annotated[Path, typer.Option("-o", "--output", metavar="DIR", help="The folder to write to.")],
    as_json: arguments.Json = False,
) -> int:
    """Export a Hugging Face model to ONNX, checked against PyTorch.

    A decoder gets a KV cache. This needs the extra `export`.
    """
    import workbench as wb
    from workbench.cli import terminal

    with terminal.progress_bar() as progress:
        result = wb.export(model, output, progress=progress)
    terminal.put_out(result, as_json)
    return 0 if result.verdict == "pass" else arguments.CHECK_FAILED
