"""The notebooks that `workbench lab` copies for the user, and what it needs to open them."""

FOLDER = "workbench-notebooks"  # where the copies go, under the user's folder
FIRST_LESSON = "1-five-minutes.ipynb"
MODEL_VARIABLE = "WORKBENCH_MODEL"  # names the model that `Workbench()` opens
