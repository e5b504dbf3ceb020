from workbench.cli import arguments


def inspect(model: arguments.ModelArgument, as_json: arguments.Json = False) -> None:
    """Describe a model, and what each pass would find in it."""
    import workbench as wb
    from workbench.cli import terminal
    from workbench.reports import sentences, tables

    with terminal.progress_bar() as progress:
        found = wb.inspect(model, progress=progress)
    if as_json:
        terminal.print_json(found.to_dict())
        return
    summary = found.summary
    opsets = ", ".join(f"{domain} {version}" for domain, version in summary.opsets.items())
    size = sentences.extent(summary)
    terminal.say((found.name, "bold"), f"  {size}; IR version {summary.ir_version}; opsets {opsets}")
    terminal.print_table(tables.ports_table("input", summary.inputs, found.roles))
    terminal.print_table(tables.ports_table("output", summary.outputs, found.roles))
    if found.dims:
        terminal.print_table(tables.dimensions_table(found.dims, found.roles))
    terminal.say(
        ("Operators: ", "bold"), ", ".join(f"{op} {count}" for op, count in summary.operators.items())
    )
    terminal.say()
    terminal.say("What each pass would do, by itself:")
    terminal.print_steps(found.findings, most=3)
    for name, refusal in found.refusals.items():
        terminal.say((name, "bold"), f"  {refusal}")
    if found.suggested_recipe:
        terminal.say()
        terminal.say(
            "This is a decoder with a KV cache. Try ", (f"--recipe {found.suggested_recipe}", "bold"), "."
        )
