from typing import Annotated

import typer

from workbench.cli import arguments, pairs


def waterfall(
    model: arguments.ModelArgument,
    passes: arguments.Passes = None,
    recipe: pairs.RecipeOption = None,
    provider: arguments.Provider = "auto",
    provider_options: arguments.ProviderOptions = None,
    dims: arguments.Dims = None,
    inputs: arguments.Inputs = None,
    tolerance: arguments.Tolerance = None,
    seconds: Annotated[float, typer.Option(help="The time to spend on timing each pass.")] = 1.0,
    plot: arguments.Plot = None,
    as_json: arguments.Json = False,
) -> int:
    """Show what each pass does to the latency and to the error."""
    import workbench as wb
    from workbench.cli import terminal

    chosen = pairs.chosen_passes(recipe, passes)
    settings = arguments.measuring(provider, provider_options, dims, inputs, tolerance)
    with terminal.progress_bar() as progress:
        result = wb.waterfall(model, chosen or None, seconds=seconds, progress=progress, **settings)
    terminal.put_out(result, as_json, plot)
    return arguments.CHECK_FAILED if result.first_failure else 0
