from pathlib import Path
from typing import Annotated

import typer

from workbench.cli import arguments, task_options


def evaluate(
    before: arguments.ModelArgument,
    after: arguments.ModelArgument,
    data: Annotated[
        Path, typer.Option(metavar="FILE", help="Your examples: text, JSON, JSON lines, CSV or .npz.")
    ],
    task: task_options.Task = "auto",
    tokenizer: task_options.Tokenizer = None,
    output: Annotated[
        str | None, typer.Option("--output-name", metavar="NAME", help="The model's output to score.")
    ] = None,
    window: Annotated[int | None, typer.Option(help="The most tokens that the model reads at once.")] = None,
    stride: Annotated[
        int | None, typer.Option(help="The tokens from one window's start to the next.")
    ] = None,
    limit: task_options.Limit = None,
    max_drop: Annotated[
        float, typer.Option(help="How much worse the first score may get, as a share of BEFORE's.")
    ] = 0.01,
    provider: arguments.Provider = "auto",
    provider_options: arguments.ProviderOptions = None,
    plot: arguments.Plot = None,
    as_json: arguments.Json = False,
) -> int:
    """Score BEFORE and AFTER on your own data.

    The score depends on the task: SQuAD's F1, perplexity, top-1 accuracy, cosine or word error rate.
    """
    import workbench as wb
    from workbench.cli import terminal

    with terminal.progress_bar() as progress:
        result = wb.evaluate(
            before,
            after,
            data,
            task,
            tokenizer=tokenizer,
            output=output,
            window=window,
            stride=stride,
            limit=limit,
            max_drop=max_drop,
            provider=provider,
            provider_options=arguments.options(provider_options),
            progress=progress,
        )
    terminal.put_out(result, as_json, plot)
    return 0 if result.verdict == "pass" else arguments.CHECK_FAILED
