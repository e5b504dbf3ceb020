"""Plugin providers: libraries that any build of ONNX Runtime loads while it runs.

They come from installed packages named onnxruntime-ep-*, and from the files in $WORKBENCH_PLUGINS.
Each process finds them by itself, so the worker has the same ones.
"""

import functools
import importlib
import os
import pkgutil
from typing import Any

import onnxruntime as ort

from workbench.files import user_path

VARIABLE = "WORKBENCH_PLUGINS"

DEVICES: dict[str, list[Any]] = {}  # for the full name of each provider that `load` has found
FAILURES: dict[str, str] = {}  # for each package or file that gives no device, why not


@functools.cache
def load() -> None:
    packages = {module.name for module in pkgutil.iter_modules() if module.name.startswith("onnxruntime_ep_")}
    for source in (*sorted(packages), *filter(None, os.environ.get(VARIABLE, "").split(os.pathsep))):
        known = {device.ep_name for device in ort.get_ep_devices()}
        try:
            if source in packages:
                package = importlib.import_module(source)
                name, library = package.get_ep_name(), package.get_library_path()
                if name in (
                    *known,
                    *ort.get_available_providers(),
                ):  # the build has it, or the user has registered it
                    continue
                DEVICES[name] = []
            else:
                name, library = source, user_path(source).absolute()
            ort.register_execution_provider_library(name, str(library))
        except Exception as error:  # a package may raise anything
            FAILURES[source] = " ".join(str(error).split())
            continue
        found = [device for device in ort.get_ep_devices() if device.ep_name not in known]
        for device in found:
            DEVICES.setdefault(device.ep_name, []).append(device)
        if not found:
            FAILURES[source] = "it lists no device on this machine"
