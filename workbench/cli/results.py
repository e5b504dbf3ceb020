"""Putting out a result that has an account and a figure."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from workbench.reports.account import Account


def put_out(result: Any, account: "Account", plot: Path | None, as_json: bool) -> None:
    from workbench.cli import terminal

    if plot:
        from workbench.reports.theme import save_figure

        save_figure(result.plot(), plot)
    if as_json:
        terminal.print_json(result.to_dict())
    else:
        terminal.print_account(account)
