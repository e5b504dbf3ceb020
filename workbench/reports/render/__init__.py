"""One renderer of a `Document` for each medium. That for the terminal is in `cli/terminal.py`."""
