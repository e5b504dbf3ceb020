"""A real Dask scheduler and its workers, as processes of their own that listen on 127.0.0.1 alone."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Self

PRIVATE = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")


class Loopback:
    """Each process works in a folder of its own under `folder`, and logs there."""

    def __init__(self, folder: Path, *scheduler_options: str) -> None:
        self._folder, self.processes = folder, list[subprocess.Popen[bytes]]()
        file = folder / "scheduler.json"
        self._start("scheduler", ("--port", "0", "--scheduler-file", str(file), *scheduler_options), {})
        self._await("scheduler", lambda: file.exists() and file.read_text().endswith("}"))
        self.address: str = json.loads(file.read_text())["address"]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for process in self.processes:
            process.kill()
            process.wait()

    def add_workers(self, *names: str, options: tuple[str, ...] = (), env: Mapping[str, str] = {}) -> None:
        """Returns once they have joined."""
        for name in names:
            self._start(
                name, (self.address, "--no-nanny", "--name", name, "--local-directory", ".", *options), env
            )
        for name in names:
            self._await(name, lambda name=name: "Registered to" in self.log(name))

    def log(self, name: str) -> str:
        return (self._folder / name / "log").read_text()

    def _start(self, name: str, options: tuple[str, ...], env: Mapping[str, str]) -> None:
        (home := self._folder / name).mkdir()
        module = f"distributed.cli.dask_{'scheduler' if name == 'scheduler' else 'worker'}"
        with (home / "log").open("wb") as log:
            self.processes.append(
                subprocess.Popen(
                    [sys.executable, "-m", module, *PRIVATE, *options],
                    cwd=home,
                    env={**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)), **env},
                    stdout=log,
                    stderr=log,
                )
            )

    def _await(self, name: str, is_ready: Callable[..., bool]) -> None:
        deadline = time.monotonic() + 120
        while not is_ready():
            if time.monotonic() > deadline:
                self.__exit__()
                raise TimeoutError(f"The Dask process {name} did not start:\n{self.log(name)}")
            time.sleep(0.05)
