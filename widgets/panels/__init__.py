"""The panels and tabs of the workbench, one module each."""
