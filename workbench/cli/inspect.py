from workbench.cli import arguments


def inspect(model: arguments.ModelArgument, as_json: arguments.Json = False) -> None:
    """Describe a model, and what each pass would find in it."""
    import workbench as wb
    from workbench.cli import terminal

    with terminal.progress_bar() as progress:
        found = wb.inspect(model, progress=progress)
    terminal.put_out(found, as_json)
