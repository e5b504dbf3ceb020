from typing import Annotated

import typer

from workbench.cli import arguments, pairs, task_options


def calibrate(
    model: arguments.ModelArgument,
    output: Annotated[
        str | None,
        typer.Option(
            "-o",
            "--output",
            metavar="FILE.npz",
            help="Where to save the calibration. By default it goes to your data folder.",
        ),
    ] = None,
    passes: arguments.Passes = None,
    recipe: pairs.RecipeOption = None,
    data: task_options.Data = None,
    tokenizer: task_options.Tokenizer = None,
    sensitivities: Annotated[
        bool,
        typer.Option(
            "--sensitivities",
            help="Measure how much quantising each layer harms the model, even if the recipe does not need "
            "that.",
        ),
    ] = False,
    as_json: arguments.Json = False,
) -> int:
    """Calibrate a quantising recipe, and save the calibration.

    optimize and tune do this by themselves. Without --pass or --recipe, the recipe is llm-4bit.
    """
    import workbench as wb
    from workbench.cli import terminal

    chosen = pairs.chosen_passes(recipe, passes) or ["llm-4bit"]
    with terminal.progress_bar() as progress:
        result = wb.calibrate(
            model,
            chosen,
            data,
            output=output,
            tokenizer=tokenizer,
            sensitivities=sensitivities,
            progress=progress,
        )
    terminal.put_out(result, as_json)
    return 0
