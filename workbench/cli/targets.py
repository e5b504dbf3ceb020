"""The commands about other targets: check, explain-log and parity."""

import sys
from typing import Annotated

import typer

from workbench.cli import arguments


def check(
    model: arguments.ModelArgument,
    target: Annotated[str, typer.Option(metavar="NAME", help="cuda, tensorrt, migraphx, cann or cpu.")],
    dims: arguments.Dims = None,
    soc_version: Annotated[
        str | None, typer.Option(metavar="CHIP", help="The chip for the atc command, such as Ascend310P3.")
    ] = None,
    mend: Annotated[bool, typer.Option(help="Look for passes that fix the problems found.")] = True,
    as_json: arguments.Json = False,
) -> int:
    """Say what a target will refuse, and which pass fixes it."""
    from workbench.cli import terminal
    from workbench.jobs import check as job

    sizes = arguments.sizes("--dim", dims)
    with terminal.progress_bar() as progress:
        found = job.check(model, target, dims=sizes, soc_version=soc_version, mend=mend, progress=progress)
    terminal.put_out(found, as_json, as_flags=True)
    return 0 if found.passed else arguments.CHECK_FAILED


def explain_log(
    log: Annotated[str, typer.Argument(help="A file with the output of atc, or - for standard input.")],
    model: Annotated[
        str | None, typer.Option("--model", metavar="MODEL", help="The model that atc was given.")
    ] = None,
    as_json: arguments.Json = False,
) -> None:
    """Say what an Ascend ATC failure log means."""
    from workbench.cli import terminal
    from workbench.jobs import explain_log as job

    if log == "-":
        found = job.explain_log(model=model, text=sys.stdin.buffer.read().decode("utf-8-sig", "replace"))
    else:
        found = job.explain_log(log, model)
    terminal.put_out(found, as_json)


def parity(
    provider: arguments.Provider = "auto",
    provider_options: arguments.ProviderOptions = None,
    plot: arguments.Plot = None,
    as_json: arguments.Json = False,
) -> int:
    """Check a provider's GELU, LayerNorm and attention against float64 NumPy."""
    from workbench.cli import terminal
    from workbench.jobs import parity as job

    with terminal.progress_bar() as progress:
        found = job.parity(provider, arguments.options(provider_options), progress=progress)
    terminal.put_out(found, as_json, plot if found.environment else None)
    return 0 if found.passed else arguments.CHECK_FAILED
