def passes() -> None:
    """List the passes and their options."""
    from workbench.cli import terminal
    from workbench.passes import PASSES
    from workbench.passes.options import as_text
    from workbench.reports.tables import Table

    for cls in PASSES:
        terminal.say((cls.name, "bold"), f"  {cls.summary()}")
        rows = [[f"{o.name}={as_text(o.default)}", f"{o.allowed}: {o.help}"] for o in cls.options().values()]
        if rows:
            terminal.print_table(Table(["", ""], rows), header=False)
    terminal.say("Every pass also takes skip=NODE, once for each node to leave alone.", style="dim")
