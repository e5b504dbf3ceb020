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
    if as_json:
        terminal.print_json(result.to_dict())
    else:
        for file in result.files:
            check = file.problem or f"Within {file.rel_l2:.1e} of PyTorch (relative L2)."
            terminal.say(
                (file.name, "bold"), f"  {file.nodes:,} nodes, {file.size_bytes / 1e6:,.1f} MB. {check}"
            )
        saved = f"Saved {result.architecture} to {result.directory}."
        terminal.say((saved if result.verdict == "pass" else "Nothing was saved.", "bold"))
    return 0 if result.verdict == "pass" else arguments.CHECK_FAILED
