"""Whole jobs, one a file. The widget, the command line and the Python API all call these."""
