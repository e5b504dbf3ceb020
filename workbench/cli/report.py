from typing import Annotated

import typer

from workbench.cli import arguments, pairs


def report(
    before: arguments.ModelArgument,
    output: Annotated[str, typer.Option("-o", "--output", metavar="FILE.html", help="Where to save it.")],
    after: pairs.After = None,
    passes: arguments.Passes = None,
    recipe: pairs.RecipeOption = None,
    provider: arguments.Provider = "auto",
    provider_options: arguments.ProviderOptions = None,
    dims: arguments.Dims = None,
    inputs: arguments.Inputs = None,
    tolerance: arguments.Tolerance = None,
    seconds: Annotated[float, typer.Option(help="The time to spend on each timing.")] = 1.0,
    title: Annotated[
        str | None, typer.Option(help="The report's title. The default is the model's name.")
    ] = None,
    as_json: arguments.Json = False,
) -> int:
    """Compare, diagnose and profile, and save it all as one HTML file."""
    import workbench as wb
    from workbench.cli import terminal
    from workbench.files import output_path
    from workbench.jobs.survey import survey
    from workbench.reports.document import point

    if output_path(output).suffix.lower() not in (".html", ".htm"):
        raise wb.WorkbenchError(f"A report is an .html file, not {output}.")
    settings = arguments.measuring(provider, provider_options, dims, inputs, tolerance)
    with terminal.progress_bar() as progress:
        first, second = pairs.load_pair(before, after, recipe, passes, progress)
        found = survey(first, second, seconds, progress, **settings)
        saved = wb.report(*found.sections, title=title).save(output)
    verdict = found.diagnosis.verdict
    if as_json:
        terminal.print_json({**found.to_dict(), "output": str(saved)})
    else:
        terminal.show(
            point(f"Verdict: {verdict}.", found.diagnosis.reason, verdict), point(f"Saved {saved}.")
        )
    return 0 if verdict == "pass" else arguments.CHECK_FAILED
