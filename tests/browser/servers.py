"""`workbench lab`, started as a user starts it, with folders of its own."""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from dataclasses import dataclass
from pathlib import Path

import psutil

PATIENCE = 120  # seconds; tests wait on conditions, and this only ends one that has failed


@dataclass(frozen=True)
class Server:
    address: str
    token: str
    folder: Path
    pid: int = 0

    def kernels(self):
        """Their process ids. Voila does not list them."""
        children = psutil.Process(self.pid).children()
        return {child.pid for child in children if "ipykernel_launcher" in child.cmdline()}

    def ask(self, path, method="GET"):
        request = urllib.request.Request(f"{self.address}/api/{path}?token={self.token}", method=method)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
            return json.loads(reply.read() or "null")


@contextlib.contextmanager
def serving(home, *arguments, program=("workbench", "lab")):
    folder, log = home / "work", home / "log"
    folder.mkdir()
    settings = home / "JUPYTER_CONFIG_DIR/lab/user-settings/@jupyterlab/apputils-extension"
    settings.mkdir(parents=True)
    (settings / "notification.jupyterlab-settings").write_text('{"fetchNews": "false"}')
    own = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR", "WORKBENCH_HISTORY")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with log.open("w") as output:
        process = subprocess.Popen(
            [sys.executable, "-m", *program, *arguments, "--no-browser", f"--port={port}"],
            cwd=folder,
            env={**os.environ, **{name: str(home / name) for name in own}},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
        )
    try:
        deadline = time.monotonic() + PATIENCE
        address = r"http://localhost:(\d+)\S*token=(\w+)\s"
        while not ((found := re.search(address, log.read_text())) and _listens(int(found[1]))):
            assert process.poll() is None, log.read_text()
            assert time.monotonic() < deadline, log.read_text()
            time.sleep(0.1)
        yield Server(f"http://localhost:{found[1]}", found[2], folder, process.pid)
    finally:
        process.send_signal(signal.SIGTERM)
        try:
            process.wait(30)
        except subprocess.TimeoutExpired:
            process.kill()


def _listens(port):
    """Jupyter prints its address a moment before it does."""
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
