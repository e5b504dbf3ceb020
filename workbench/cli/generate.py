from pathlib import Path
from typing import Annotated

import typer

from workbench.cli import arguments
from workbench.errors import WorkbenchError


def generate(
    model: arguments.ModelArgument,
    prompt: Annotated[str | None, typer.Option(metavar="TEXT", help="The text to continue.")] = None,
    audio: Annotated[Path | None, typer.Option(metavar="FILE", help="A sound file to transcribe.")] = None,
    chat: Annotated[
        bool, typer.Option("--chat", help="Put the prompt into the model's chat template.")
    ] = False,
    max_new_tokens: Annotated[
        int | None, typer.Option(metavar="N", help="The most tokens to write. By default, 256.")
    ] = None,
    provider: arguments.Provider = "auto",
    provider_options: arguments.ProviderOptions = None,
    as_json: arguments.Json = False,
) -> int:
    """Continue a text or transcribe a sound, greedily, up to the model's end token.

    The text goes to standard output as it comes, and the speed to standard error.
    """
    import workbench as wb
    from workbench.cli import terminal
    from workbench.reports import sentences

    if (prompt is None) == (audio is None):
        raise WorkbenchError("Give either --prompt TEXT or --audio FILE.")
    with terminal.progress_bar() as progress:
        loaded = wb.load(model, progress=progress)
    result = wb.generate(
        loaded,
        prompt=prompt,
        audio=audio,
        chat=chat,
        max_new_tokens=max_new_tokens,
        on_text=None if as_json else terminal.print_piece,
        provider=provider,
        provider_options=arguments.options(provider_options),
    )
    if as_json:
        terminal.print_json(result.to_dict())
    else:
        terminal.print_piece("\n")
        rate = f", then {result.tokens_per_second:,.1f} a second" if result.tokens_per_second else ""
        first = sentences.duration(result.first_token_ms)
        typer.echo(
            f"{result.tokens.size} tokens on {result.environment.device}: {first} for the first{rate}.",
            err=True,
        )
    return 0
