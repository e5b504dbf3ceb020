"""The command line. Commands import what they need when they run, so that `--help` answers at once."""

import sys
from collections.abc import Sequence

import typer

from workbench.errors import WorkbenchError

BAD_INPUT = 2


def main(arguments: Sequence[str] | None = None) -> int:
    """Exit status: 0 done, 1 a check failed or could not be made, 2 bad input."""
    from workbench.cli.app import app

    given = list(sys.argv[1:] if arguments is None else arguments)
    try:
        return int(app(given or ["--help"], prog_name="workbench", standalone_mode=False) or 0)
    except WorkbenchError as error:
        message = str(error)
    except typer.TyperException as error:
        command = getattr(getattr(error, "ctx", None), "command_path", "workbench")
        message = f"{error.format_message()} See `{command} --help`."
    printable = "".join(character if character.isprintable() else " " for character in message)
    print(f"workbench: {printable}", file=sys.stderr)
    return BAD_INPUT
