from typing import TYPE_CHECKING, Annotated

import typer

from workbench.cli import arguments, pairs, task_options

if TYPE_CHECKING:
    from workbench.jobs.optimize import Optimization


def optimize(
    model: arguments.ModelArgument,
    output: Annotated[str, typer.Option("-o", "--output", metavar="OUT", help="Where to save the result.")],
    passes: arguments.Passes = None,
    recipe: pairs.RecipeOption = None,
    verify: Annotated[bool, typer.Option(help="Check the result against the original before saving.")] = True,
    target: Annotated[
        str | None,
        typer.Option(
            "--for",
            metavar="NAME",
            help="With genai or optimum, write a folder that this runtime loads. With migraphx, cann or "
            "tensorrt, fix what this compiler would refuse.",
        ),
    ] = None,
    export_folder: Annotated[
        bool, typer.Option("--export-folder", help="Also write OUT-export: the recipe, plots and scripts.")
    ] = False,
    data: task_options.Data = None,
    max_drop: task_options.MaxDrop = None,
    task: task_options.Task = "auto",
    tokenizer: task_options.Tokenizer = None,
    limit: task_options.Limit = None,
    provider: arguments.Provider = "auto",
    provider_options: arguments.ProviderOptions = None,
    dims: arguments.Dims = None,
    inputs: arguments.Inputs = None,
    tolerance: arguments.Tolerance = None,
    as_json: arguments.Json = False,
) -> int:
    """Apply passes, verify the result and save it.

    Without --pass or --recipe, it applies flash-decoding, gather-rewrite and zero-point, unless --for names a
    vendor's compiler. If MODEL is a folder or hf://OWNER/REPO, all its graphs are rewritten, and OUT is a
    folder.
    """
    import workbench as wb
    from workbench.cli import terminal
    from workbench.jobs.folder.result import FolderOptimization
    from workbench.reports import sentences
    from workbench.reports.document import Line

    chosen = pairs.chosen_passes(recipe, passes)
    settings = arguments.measuring(provider, provider_options, dims, inputs, tolerance)
    judging = task_options.judging(data, max_drop, task, tokenizer, limit)
    with terminal.progress_bar() as progress:
        result = wb.optimize(
            model,
            output,
            chosen or None,
            verify=verify,
            target=target,
            progress=progress,
            **settings,
            **judging,
        )
    is_folder = isinstance(result, FolderOptimization)
    if export_folder and result.saved:
        settings |= {"target": target} if is_folder and target else {}
        wb.export_folder(result.model, result.saved, result.verification, with_model=False, **settings)
    terminal.put_out(result, as_json)
    if not (result.saved or as_json):
        terminal.show(Line(_way_on(result)))
    elif not (as_json or is_folder or target) and (advice := sentences.speed_advice(result.model)):
        terminal.show(Line(advice))
    return 0 if result.saved else arguments.CHECK_FAILED


def _way_on(result: "Optimization") -> str:
    verdict = result.verification.accuracy.verdict if result.verification else "pass"
    if verdict == "pass":  # so its compiler or its runtime refused it
        return "To save it as it is, leave out --for."
    if result.evaluation:
        return "To go on, use more bits or method=gptq, skip sensitive layers, or raise --max-drop."
    if verdict == "fail":
        return "To go on, use --tolerance or --no-verify."
    return "To go on, give --inputs or --dim, or use --no-verify."
