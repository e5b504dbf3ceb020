"""The commands about other targets: check, explain-log and parity."""

import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated

import typer

from workbench.cli import arguments

if TYPE_CHECKING:
    from workbench.jobs.check import TargetCheck
    from workbench.reports.targets import Part


def check(
    model: arguments.ModelArgument,
    target: Annotated[str, typer.Option(metavar="NAME", help="cuda, tensorrt, migraphx, cann or cpu.")],
    dims: arguments.Dims = None,
    soc_version: Annotated[
        str | None, typer.Option(metavar="CHIP", help="For the atc command, such as Ascend310P3.")
    ] = None,
    mend: Annotated[bool, typer.Option(help="Try passes on what is found.")] = True,
    as_json: arguments.Json = False,
) -> int:
    """Say what a target will not take, and which pass mends it."""
    from workbench.cli import terminal
    from workbench.jobs import check as job

    sizes = arguments.sizes("--dim", dims)
    with terminal.progress_bar() as progress:
        found = job.check(model, target, dims=sizes, soc_version=soc_version, mend=mend, progress=progress)
    terminal.print_json(found.to_dict()) if as_json else print_check(found)
    return 0 if found.passed else arguments.CHECK_FAILED


def print_check(found: "TargetCheck") -> None:
    from workbench.reports.targets import check_outline

    _print(check_outline(found))


def explain_log(
    log: Annotated[str, typer.Argument(help="What atc printed, as a file; - reads standard input.")],
    model: Annotated[
        str | None, typer.Option("--model", metavar="MODEL", help="The model that atc was given.")
    ] = None,
    as_json: arguments.Json = False,
) -> None:
    """Say what an Ascend ATC failure log means."""
    from workbench.cli import terminal
    from workbench.jobs import explain_log as job
    from workbench.reports.targets import explanation_outline

    if log == "-":
        found = job.explain_log(model=model, text=sys.stdin.buffer.read().decode("utf-8-sig", "replace"))
    else:
        found = job.explain_log(log, model)
    terminal.print_json(found.to_dict()) if as_json else _print(explanation_outline(found))


def parity(
    provider: arguments.Provider = "auto",
    provider_options: arguments.ProviderOptions = None,
    plot: arguments.Plot = None,
    as_json: arguments.Json = False,
) -> int:
    """Check a provider's GELU, LayerNorm and attention against float64 NumPy."""
    from workbench.cli import terminal
    from workbench.jobs import parity as job
    from workbench.reports.targets import parity_outline

    with terminal.progress_bar() as progress:
        found = job.parity(provider, arguments.options(provider_options), progress=progress)
    terminal.put_out(
        found, plot if found.environment else None, as_json, lambda: _print(parity_outline(found))
    )
    return 0 if found.passed else arguments.CHECK_FAILED


def _print(outline: Iterable["Part"]) -> None:
    from workbench.cli import terminal
    from workbench.reports import sentences, targets

    for part in outline:
        if isinstance(part, targets.Group):
            terminal.say(
                (part.title, "bold"), "  ", part.words or (targets.mentioned(part), "cyan"), indent=2
            )
            if part.words and part.mentions:
                terminal.say(targets.mentioned(part), style="cyan", indent=4)
            if part.mend:
                terminal.say("Mended by ", (sentences.as_flags(part.mend), "green"), indent=4)
        elif not isinstance(part, targets.Said):
            terminal.print_table(part)
        elif part.tone == "code":
            terminal.print_command(part.words)
        else:
            style = {**terminal.VERDICT_STYLES, "aside": "dim"}.get(part.tone, "")
            terminal.say(part.words, style=style, indent=2 * (part.tone == "step"))
