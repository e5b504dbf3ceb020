def passes() -> None:
    """List the passes and their options."""
    from workbench.cli import terminal
    from workbench.passes import PASSES
    from workbench.passes.options import as_text
    from workbench.reports.document import Foldable, notes, point
    from workbench.reports.tables import Table

    for cls in PASSES:
        rows = [[f"{o.name}={as_text(o.default)}", f"{o.allowed}: {o.help}"] for o in cls.options().values()]
        tables = [Table(["", ""], rows)] if rows else []
        terminal.show(Foldable(point(cls.name, f" {cls.summary()}"), tables))
    terminal.show(*notes("Every pass also takes skip=NODE, once for each node to leave alone."))
