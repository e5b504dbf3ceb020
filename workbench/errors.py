"""The errors that are the user's to fix."""

import difflib
import math
from collections.abc import Iterable


class WorkbenchError(Exception):
    """A problem that the user can fix. The message names the cause."""


class RunError(WorkbenchError):
    """ONNX Runtime refused a model, failed on it, or crashed."""


class LoadError(RunError):
    """ONNX Runtime refused a model before running it."""


class ProviderStartError(RunError):
    """ONNX Runtime opened a session without the provider that was asked for. Another try may succeed."""


class Crash(RunError):
    """The process that ran a model died, hung or ran out of memory. Another try may succeed."""


class Cancelled(WorkbenchError):
    """The user stopped the job."""


def check_amount(name: str, number: float | None, may_be_zero: bool = True) -> None:
    """Refuse what is negative, infinite or NaN. None stands for an amount that was not given."""
    if number is not None and not (0 <= number < math.inf and (number or may_be_zero)):
        least = "0 or more" if may_be_zero else "more than 0"
        raise WorkbenchError(f"The {name} must be {least}, not {number}.")


def unknown(kind: str, name: str, known: Iterable[str], where: str = "") -> WorkbenchError:
    """The error for a name that is not among `known`, with the nearest one or the choices."""
    choices = list(known)
    folded = {choice.casefold(): choice for choice in reversed(choices)}
    if nearest := difflib.get_close_matches(str(name).casefold(), folded, n=1):
        advice = f"Did you mean {folded[nearest[0]]!r}?"
    elif choices:
        advice = f"Choose from: {', '.join(choices[:12])}{', ...' if len(choices) > 12 else '.'}"
    else:
        advice = "There are none."
    return WorkbenchError(f"Unknown {kind} {name!r}{where and ' ' + where}. {advice}")
