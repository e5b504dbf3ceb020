from dataclasses import asdict

from workbench.cli import arguments


def doctor(as_json: arguments.Json = False) -> None:
    """Say which providers work here, and how to mend the others."""
    from workbench.cli import terminal
    from workbench.jobs import doctor as job
    from workbench.reports.tables import Table

    with terminal.progress_bar() as progress:
        findings = job.doctor(progress)
    if as_json:
        terminal.print_json({"findings": [asdict(finding) for finding in findings]})
    else:
        rows = [[finding.name, "works" if finding.works else "no", finding.detail] for finding in findings]
        terminal.print_table(Table(["", "", ""], rows), header=False)
