from typing import Annotated

import typer

from workbench.cli import arguments


def compare(
    before: arguments.ModelArgument,
    after: arguments.ModelArgument,
    provider: arguments.Provider = "auto",
    provider_options: arguments.ProviderOptions = None,
    dims: arguments.Dims = None,
    inputs: arguments.Inputs = None,
    tolerance: arguments.Tolerance = None,
    seconds: Annotated[float, typer.Option(help="The time to spend on timing.")] = 2.0,
    scheduler: arguments.Scheduler = None,
    plot: arguments.Plot = None,
    as_json: arguments.Json = False,
) -> int:
    """Measure the latency and the accuracy of AFTER against BEFORE."""
    import workbench as wb
    from workbench.cli import terminal

    settings = arguments.measuring(provider, provider_options, dims, inputs, tolerance)
    with terminal.progress_bar() as progress:
        report = wb.compare(
            before, after, seconds=seconds, scheduler=scheduler, progress=progress, **settings
        )
    terminal.put_out(report, as_json, plot)
    return 0 if report.accuracy.verdict == "pass" else arguments.CHECK_FAILED
