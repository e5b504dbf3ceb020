import sys
from typing import Annotated

import typer

from workbench.cli import arguments
from workbench.errors import WorkbenchError


def sweep(
    model: arguments.ModelArgument,
    passes: arguments.Passes = None,
    provider: arguments.Provider = "auto",
    provider_options: arguments.ProviderOptions = None,
    dims: Annotated[
        list[str] | None,
        typer.Option("--dim", metavar="NAME=SIZE[/SIZE...]", help="The sizes of an open dimension."),
    ] = None,
    inputs: arguments.Inputs = None,
    tolerance: arguments.Tolerance = None,
    seconds: Annotated[float, typer.Option(help="The time to spend on timing each trial.")] = 1.0,
    scheduler: arguments.Scheduler = None,
    fresh: arguments.Fresh = False,
    overlay: Annotated[
        bool, typer.Option("--overlay", help="Also show the stored results of these trials on other devices.")
    ] = False,
    plot: arguments.Plot = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    as_json: arguments.Json = False,
) -> int:
    """Measure every combination of some options and sizes.

    Write the values between slashes: --pass flash-decoding:splits=1/2/4/8 --dim batch_size=1/8
    """
    import workbench as wb
    from workbench.cli import terminal
    from workbench.reports.document import Line, notes

    if as_csv and as_json:
        raise WorkbenchError("Choose one of --csv and --json. A second run gives the other at once.")
    settings = arguments.measuring(provider, provider_options, None, inputs, tolerance)
    settings |= {"dims": arguments.listed_sizes("--dim", dims), "seconds": seconds, "scheduler": scheduler}
    try:
        with terminal.progress_bar() as progress:
            result = wb.sweep(
                model, passes or [], fresh=fresh, overlay=overlay, progress=progress, **settings
            )
    except KeyboardInterrupt:
        if not fresh:
            print("The finished trials are stored. The same command goes on from there.", file=sys.stderr)
        raise
    terminal.save_plot(result, plot)
    if as_csv:
        terminal.print_verbatim(result.to_csv())
    else:
        terminal.put_out(result, as_json)
    if not (as_csv or as_json):
        if any(trial.stored for trial in result.trials):
            terminal.show(*notes("To measure stored trials again, add --fresh."))
        if overlay and not result.elsewhere:
            terminal.show(Line("No other device has stored these trials.", tone="warning"))
    return 0 if all(trial.accuracy.verdict == "pass" for trial in result.trials) else arguments.CHECK_FAILED
