from typing import TYPE_CHECKING, Annotated

import typer

from workbench.cli import arguments, task_options

if TYPE_CHECKING:
    from workbench.jobs.tune import Tuning


def tune(
    model: arguments.ModelArgument,
    output: Annotated[
        str | None, typer.Option("-o", "--output", metavar="OUT", help="Where to save the tuned model.")
    ] = None,
    tolerance: Annotated[
        float | None,
        typer.Option(help="The relative L2 error allowed in each output."),
    ] = None,
    data: task_options.Data = None,
    max_drop: task_options.MaxDrop = None,
    max_size: Annotated[
        float | None,
        typer.Option(
            metavar="MB",
            help="The largest file size to accept. Without an accuracy budget, the most accurate recipe "
            "that fits wins.",
        ),
    ] = None,
    task: task_options.Task = "auto",
    tokenizer: task_options.Tokenizer = None,
    limit: task_options.Limit = None,
    time_budget: Annotated[
        float | None,
        typer.Option(
            metavar="SECONDS", help="The time to spend. The default is 40, and more for a large model."
        ),
    ] = None,
    shapes: Annotated[
        list[str] | None,
        typer.Option(
            "--shape", metavar="NAME=SIZE,...", help="Input sizes to tune for. You can repeat this option."
        ),
    ] = None,
    passes: Annotated[
        list[str] | None,
        typer.Option(
            "--pass",
            metavar="NAME[:KEY=VALUE/VALUE,...]",
            help="Try this pass with only these options, even if it changes the model's inputs.",
        ),
    ] = None,
    without: Annotated[list[str] | None, typer.Option(metavar="NAME", help="A pass not to try.")] = None,
    stock: Annotated[
        bool, typer.Option("--stock", help="Tune for ONNX Runtime without the fused kernel.")
    ] = False,
    provider: arguments.Provider = "auto",
    provider_options: arguments.ProviderOptions = None,
    dims: arguments.Dims = None,
    inputs: arguments.Inputs = None,
    scheduler: arguments.Scheduler = None,
    fresh: arguments.Fresh = False,
    plot: arguments.Plot = None,
    as_json: arguments.Json = False,
) -> int:
    """Search for the fastest recipe inside an accuracy budget.

    Without --data, --max-drop, --max-size or --tolerance, nothing lossy is tried.
    """
    import workbench as wb
    from workbench.cli import terminal

    settings = arguments.measuring(provider, provider_options, dims, inputs, tolerance)
    sizes = [arguments.sizes("--shape", shape.split(",")) for shape in shapes or ()]
    with terminal.progress_bar() as progress:
        result = wb.tune(
            model,
            output,
            time_budget=time_budget,
            shapes=sizes,
            passes=passes or (),
            without=without or (),
            stock=stock,
            scheduler=scheduler,
            fresh=fresh,
            progress=progress,
            max_size=max_size,
            **settings,
            **task_options.judging(data, max_drop, task, tokenizer, limit),
        )
    terminal.put_out(result, as_json, plot)
    if not as_json:
        _advise(result, output, stock)
    return 0 if result.verified else arguments.CHECK_FAILED


def _advise(result: "Tuning", output: str | None, stock: bool) -> None:
    from workbench.cli import terminal
    from workbench.reports import sentences
    from workbench.reports.document import Line, point

    if result.saved:
        if not stock and (advice := sentences.speed_advice(result.model)):
            terminal.show(Line(advice))
    elif output is not None:
        terminal.show(point("Nothing was saved."))
    elif result.recipe.passes:
        recipe = sentences.as_flags(list(map(str, result.recipe.passes)))
        terminal.show(Line(f"Nothing was saved, as there was no -o. The recipe: {recipe}"))
