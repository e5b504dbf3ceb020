from typing import Annotated

import typer

from workbench.cli import arguments


def sweep(
    model: arguments.ModelArgument,
    passes: arguments.Passes = None,
    provider: arguments.Provider = "auto",
    provider_options: arguments.ProviderOptions = None,
    dims: arguments.Dims = None,
    inputs: arguments.Inputs = None,
    tolerance: arguments.Tolerance = None,
    seconds: Annotated[float, typer.Option(help="The time to spend on timing each trial.")] = 1.0,
    plot: arguments.Plot = None,
    as_json: arguments.Json = False,
) -> int:
    """Measure every combination of some options.

    Write the values between slashes: --pass flash-decoding:splits=1/2/4/8
    """
    import workbench as wb
    from workbench.cli import terminal
    from workbench.reports import tables

    settings = arguments.measuring(provider, provider_options, dims, inputs, tolerance)
    with terminal.progress_bar() as progress:
        result = wb.sweep(model, passes or [], seconds=seconds, progress=progress, **settings)
    if plot:
        from workbench.reports.theme import save_figure

        save_figure(result.plot(), plot)
    failed = [trial.accuracy for trial in result.trials if trial.accuracy.verdict != "pass"]
    if as_json:
        terminal.print_json(result.to_dict())
    else:
        terminal.print_table(tables.sweep_table(result))
        for reason in dict.fromkeys(accuracy.reason for accuracy in failed):
            terminal.say(reason, style="yellow")
        terminal.print_method(result.trials[0])
    return arguments.CHECK_FAILED if failed else 0
