"""The command line. Commands import what they need when they run, so that `--help` answers at once."""

import importlib.util
import io
import os
import sys
from collections.abc import Sequence

from workbench.errors import RunError, WorkbenchError

BAD_INPUT, INTERRUPTED, PIPE_CLOSED = 2, 130, 141


def main(arguments: Sequence[str] | None = None) -> int:
    """Exit status: 0 done, 1 a check failed or could not be made, 2 bad input."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # on Windows, a redirected stream holds few characters
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return _run(list(sys.argv[1:] if arguments is None else arguments))
    except KeyboardInterrupt:  # also while the imports run
        return INTERRUPTED


def _run(given: list[str]) -> int:
    import typer

    from workbench.cli.app import app
    from workbench.cli.arguments import CHECK_FAILED
    from workbench.files import protecting_inputs

    try:
        with protecting_inputs():
            status = int(app(given or ["--help"], prog_name="workbench", standalone_mode=False) or 0)
        sys.stdout.flush()
        return status
    except OSError as error:
        where = error.filename or ("Cannot write to standard output" if _drop_unwritable_output() else "")
        message, status = ": ".join(map(str, filter(None, (where, error.strerror or error)))) + ".", BAD_INPUT
    except (ImportError, AttributeError):
        if getattr(importlib.util.find_spec("onnxruntime"), "origin", None):
            raise
        message = (
            "ONNX Runtime is missing; removing one build removes them all. Run `workbench doctor --fix`."
        )
        status = BAD_INPUT
    except WorkbenchError as error:
        message, status = str(error), CHECK_FAILED if isinstance(error, RunError) else BAD_INPUT
    except typer.TyperException as error:
        command = getattr(getattr(error, "ctx", None), "command_path", "workbench")
        message, status = f"{error.format_message()} See `{command} --help`.", BAD_INPUT
    printable = "".join(character if character.isprintable() else " " for character in message)
    print(f"workbench: {printable}", file=sys.stderr)
    return status


def _drop_unwritable_output() -> bool:
    """As on a full disk. Otherwise Python would try again as it ends, and change the exit status."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return True
    return False
