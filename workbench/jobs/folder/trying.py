"""Trying a written folder in the runtime that it is for, in a process of its own."""

import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from workbench.errors import WorkbenchError
from workbench.interface import Role
from workbench.jobs.folder.runtimes import Runtime
from workbench.jobs.generate import generate
from workbench.jobs.real_input import pairs
from workbench.jobs.real_input.text import Text
from workbench.jobs.warm import unload
from workbench.pipeline import Pipeline
from workbench.progress import Progress

PROMPT, NEW_TOKENS = "Once upon a time there was a girl who lived in a forest. One day she found", 16
SCRIPT = Path(__file__).with_name("in_runtime.py")


@dataclass(frozen=True)
class Outcome:
    runtime: str
    verdict: Literal["pass", "fail", "untried", "no"]  # "no": not asked for, and it does not load
    reason: str
    text: str | None = None  # what the runtime generated


def python_variable(runtime: Runtime) -> str:
    """It names another Python, for a runtime that cannot be installed beside this package."""
    return f"WORKBENCH_{runtime.name.upper()}_PYTHON"


def try_in(runtime: Runtime, model: Pipeline, progress: Progress) -> Outcome:
    """A model of text must generate there the tokens that it generates here. Any other model must load."""
    progress.report(f"Trying the folder in {runtime.title}")
    text, interface = Text(model), model.interface
    encoder = model.encoder
    generates = interface.is_decoder and any(
        item.role is Role.TOKENS for item in (encoder or model).interface.inputs
    )
    encoded = text.encode(PROMPT) if text.tokenizer and generates else None
    ends = text.end_tokens()
    padding = {0, *ends, *text.configs.integers("pad_token_id")}  # GenAI masks it at the start of a prompt
    ids = list(itertools.dropwhile(padding.__contains__, encoded or [])) or [min({*range(99)} - padding)]
    request: dict[str, Any] = {
        "folder": str(model.folder.root),
        "ids": ids,
        "prompt": PROMPT,
        "count": NEW_TOKENS * generates,
    }
    request["start"] = pairs.start_tokens(text.configs) if encoder and generates else None
    reply = _ask(runtime, request, progress)
    if reply.get("absent"):
        advice = f"Install {runtime.package}, or set {python_variable(runtime)} to a Python that has it."
        return Outcome(runtime.name, "untried", f"It was not tried, since it is not installed. {advice}")
    if "error" in reply:
        return Outcome(runtime.name, "fail", f"It failed there: {reply['error']}")
    if not generates:
        return Outcome(runtime.name, "pass", "It was loaded there, and not run.")
    try:
        ours = generate(model, ids, NEW_TOKENS, provider="cpu", progress=progress).tokens[0].tolist()
    finally:
        unload()  # the folder is about to move
    ours, theirs = (_before_the_end(tokens, ends or frozenset([0])) for tokens in (ours, reply["tokens"]))
    said = text.decode(theirs)
    if ours != theirs:
        return Outcome(
            runtime.name, "fail", f"It generated {said!r}, and we generate {text.decode(ours)!r}.", said
        )
    same = f"generated the same {len(ours)} tokens as we do" if ours else "ended the text at once, as we do"
    reason = f"On the CPU it {same}."
    if encoded and reply["prompt_ids"] != encoded:
        fault = "gave other ids for the prompt" if reply["prompt_ids"] else "could not be loaded"
        reason += f" But its tokenizer {fault}, so make the token ids yourself."
    return Outcome(runtime.name, "pass", reason, said)


def _before_the_end(tokens: list[int], ends: frozenset[int]) -> list[int]:
    return tokens[: next((at for at, token in enumerate(tokens) if token in ends), None)]


def _ask(runtime: Runtime, request: dict[str, Any], progress: Progress) -> dict[str, Any]:
    python = os.environ.get(python_variable(runtime)) or sys.executable
    with tempfile.TemporaryDirectory(prefix="workbench-") as scratch:
        reply, log = Path(scratch, "reply.json"), Path(scratch, "log")
        command = [python, "-P", str(SCRIPT), runtime.name, json.dumps(request), str(reply)]
        try:
            with log.open("wb") as output:
                process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        except OSError as error:
            raise WorkbenchError(
                f"Cannot start {python_variable(runtime)}={python}: {error.strerror}."
            ) from error
        try:
            while process.poll() is None:
                progress.raise_if_cancelled()
                time.sleep(0.05)
        finally:
            process.kill()
            process.wait()
        if reply.exists():
            return dict(json.loads(reply.read_text(encoding="utf-8")))
        last_words = log.read_text(errors="replace").strip().rpartition("\n")[2][:300]
        return {"error": f"its process ended with status {process.returncode}. {last_words}"}
