from typing import Annotated

import typer

from workbench.cli import arguments, pairs


def diagnose(
    before: arguments.ModelArgument,
    after: pairs.After = None,
    passes: arguments.Passes = None,
    recipe: pairs.RecipeOption = None,
    provider: arguments.Provider = "auto",
    provider_options: arguments.ProviderOptions = None,
    dims: arguments.Dims = None,
    inputs: arguments.Inputs = None,
    tolerance: arguments.Tolerance = None,
    cut_out: Annotated[
        str | None, typer.Option(metavar="DIR", help="Save the nodes around the fault, with their inputs.")
    ] = None,
    plot: arguments.Plot = None,
    as_json: arguments.Json = False,
) -> int:
    """Find the first node that goes wrong, and the first NaN or Inf."""
    import workbench as wb
    from workbench.cli import terminal

    settings = arguments.measuring(provider, provider_options, dims, inputs, tolerance)
    with terminal.progress_bar() as progress:
        models = pairs.load_pair(before, after, recipe, passes, progress)
        result = wb.diagnose(*models, cut_out=cut_out, progress=progress, **settings)
    terminal.put_out(result, as_json, plot)
    return 0 if result.verdict == "pass" else arguments.CHECK_FAILED
