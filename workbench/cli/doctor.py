from dataclasses import asdict
from typing import Annotated

import typer

from workbench.cli import arguments
from workbench.errors import WorkbenchError


def doctor(
    fix: Annotated[
        bool, typer.Option("--fix", help="First install the build of ONNX Runtime that suits this machine.")
    ] = False,
    provider: Annotated[
        str,
        typer.Option(
            metavar="NAME",
            help="The build that --fix installs: cuda, tensorrt, migraphx, cann, openvino, dml or cpu.",
        ),
    ] = "auto",
    as_json: arguments.Json = False,
) -> None:
    """Say which providers work here, and how to fix the others."""
    from workbench.cli import terminal
    from workbench.jobs import installing
    from workbench.reports.document import point

    if provider != "auto" and not fix:
        raise WorkbenchError(
            "--provider chooses the build for --fix. Without --fix, every provider is tried."
        )
    installed = installing.install(installing.choose(provider)) if fix else None

    from workbench.jobs import doctor as job  # only now, since it loads ONNX Runtime
    from workbench.reports.tables import Table

    with terminal.progress_bar() as progress:
        findings = job.doctor(progress)
    if as_json:
        terminal.print_json({"findings": [asdict(finding) for finding in findings], "installed": installed})
        return
    if installed:
        terminal.show(point(f"{installed} is in place.", "Restart any notebook kernel that is running."))
    rows = [[finding.name, "works" if finding.works else "no", finding.detail] for finding in findings]
    terminal.show(Table(["", "", ""], rows))
