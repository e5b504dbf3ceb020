import sys
from pathlib import Path
from typing import Annotated

import typer

from workbench.cli import arguments
from workbench.errors import WorkbenchError


def suite(
    file: Annotated[Path, typer.Argument(help="A TOML file of models, batch sizes and recipes.")],
    baseline: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The JSON file of an earlier run, which gives the old rates."),
    ] = None,
    outputs: Annotated[
        list[str] | None,
        typer.Option(
            "-o",
            "--output",
            metavar="FILE",
            help="Also write a .md, .csv or .json file. You can repeat this option.",
        ),
    ] = None,
    provider: arguments.Provider = "auto",
    provider_options: arguments.ProviderOptions = None,
    seconds: Annotated[float | None, typer.Option(help="The time to spend on timing each row.")] = None,
    scheduler: arguments.Scheduler = None,
    plot: arguments.Plot = None,
    as_markdown: Annotated[
        bool, typer.Option("--markdown", help="Print Markdown, even in a terminal.")
    ] = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    as_json: arguments.Json = False,
) -> int:
    """Measure many models, and flag those that have become slower or wrong.

    Without --baseline, the old rate is that of the model before its recipe.
    """
    import workbench as wb
    from workbench.cli import terminal
    from workbench.measure.rates import table_path

    if as_markdown + as_csv + as_json > 1:
        raise WorkbenchError("Choose one of --markdown, --csv and --json, and write the others with -o FILE.")
    targets = list(map(table_path, outputs or ()))
    with terminal.progress_bar() as progress:
        result = wb.suite(
            file,
            baseline,
            provider=provider,
            provider_options=arguments.options(provider_options),
            seconds=seconds,
            scheduler=scheduler,
            progress=progress,
        )
    for target in targets:
        result.save(target)
    terminal.save_plot(result, plot)
    if as_csv or as_markdown or not (as_json or sys.stdout.isatty()):
        terminal.print_verbatim(result.to_csv() if as_csv else result.to_markdown())
    else:
        terminal.put_out(result, as_json)
    return 0 if result.verdict == "pass" else arguments.CHECK_FAILED
