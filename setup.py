"""Lists the packages, which pyproject.toml cannot do for folders that install under another name."""

from setuptools import find_packages, setup

FOLDERS = {
    "workbench": "workbench",
    "workbench.notebooks": "notebooks",
    "workbench.sample_models": "sample_models",
    "workbench.widgets": "widgets",
}
INNER = [f"{package}.{inner}" for package, folder in FOLDERS.items() for inner in find_packages(folder)]

setup(packages=[*FOLDERS, *INNER], package_dir=FOLDERS)
