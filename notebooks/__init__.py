"""The notebooks that `workbench lab` copies for the user, and what it needs to open them."""

FOLDER = "workbench-notebooks"  # where the copies go, under the user's folder
MODEL_VARIABLE = "WORKBENCH_MODEL"  # names the model that `Workbench()` opens
