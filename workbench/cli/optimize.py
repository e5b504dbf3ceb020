from typing import Annotated

import typer

from workbench.cli import arguments, pairs, targets, task_options


def optimize(
    model: arguments.ModelArgument,
    output: Annotated[str, typer.Option("-o", "--output", metavar="OUT", help="Where to save the result.")],
    passes: arguments.Passes = None,
    recipe: pairs.RecipeOption = None,
    verify: Annotated[bool, typer.Option(help="Check the result against the original before saving.")] = True,
    target: Annotated[
        str | None,
        typer.Option("--for", metavar="NAME", help="migraphx, cann or tensorrt: mend what it does not take."),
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

    With no --pass, --recipe or --for it applies flash-decoding, gather-rewrite and zero-point.
    """
    import workbench as wb
    from workbench.cli import terminal
    from workbench.reports import scores, sentences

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
    if export_folder and result.saved:
        wb.export_folder(result.model, result.saved, result.verification, with_model=False, **settings)
    if as_json:
        terminal.print_json(result.to_dict())
    else:
        terminal.print_steps(result.model.steps)
        if result.evaluation:
            terminal.print_account(scores.account(result.evaluation))
        elif result.verification:
            terminal.print_comparison(result.verification)
        if result.check:
            targets.print_check(result.check)
        if result.check and not result.check.passed:
            terminal.say(("Nothing was saved. ", "bold"), "To save it as it is, leave out --for.")
        elif result.saved:
            terminal.say((f"Saved {result.saved}", "bold"), "." if verify else ", unverified.")
            if not target and (advice := sentences.speed_advice(result.model)):
                terminal.say(advice)
        else:
            failed = result.verification and result.verification.accuracy.verdict == "fail"
            advice = (
                "use --tolerance or --no-verify" if failed else "give --inputs or --dim, or use --no-verify"
            )
            if result.evaluation:
                advice = "use more bits or method=gptq, skip sensitive layers, or raise --max-drop"
            terminal.say(("Nothing was saved. ", "bold"), f"To go on, {advice}.")
    return 0 if result.saved else arguments.CHECK_FAILED
