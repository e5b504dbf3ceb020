from typing import Annotated

import typer

from workbench.cli import arguments, pairs


def profile(
    before: arguments.ModelArgument,
    after: pairs.After = None,
    passes: arguments.Passes = None,
    recipe: pairs.RecipeOption = None,
    provider: arguments.Provider = "auto",
    provider_options: arguments.ProviderOptions = None,
    dims: arguments.Dims = None,
    inputs: arguments.Inputs = None,
    seconds: Annotated[float, typer.Option(help="The time to spend on profiled runs.")] = 1.0,
    rows: Annotated[int, typer.Option(min=1, help="How many operators and nodes to list.")] = 8,
    trace: Annotated[
        str | None, typer.Option(metavar="FILE.json", help="Also save a Chrome trace, for Perfetto.")
    ] = None,
    plot: arguments.Plot = None,
    as_json: arguments.Json = False,
) -> int:
    """Show where the time goes, by operator and by node, and the peak memory."""
    import workbench as wb
    from workbench.cli import terminal
    from workbench.measure.profiles import trace_path

    settings = arguments.measuring(provider, provider_options, dims, inputs, None)
    del settings["tolerance"]
    if trace is not None:
        trace_path(trace)
    with terminal.progress_bar() as progress:
        models = pairs.load_pair(before, after, recipe, passes, progress)
        result = wb.profile(*models, seconds=seconds, progress=progress, **settings)
    if trace is not None:
        result.save_trace(trace)
    terminal.put_out(result, as_json, plot, most=rows)
    return 0
