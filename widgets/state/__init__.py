"""What the panels share: the model, its passes, the settings and the runs. Nothing here draws."""
