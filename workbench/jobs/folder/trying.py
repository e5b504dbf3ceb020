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

import numpy as np

from workbench.errors import WorkbenchError
from workbench.interface import Role
from workbench.jobs.folder.runtimes import Runtime
from workbench.jobs.generate import Generator
from workbench.jobs.real_input import pairs
from workbench.jobs.real_input.text import Text
from workbench.jobs.runner import Runner
from workbench.measure.inputs import make_inputs
from workbench.pipeline import Pipeline
from workbench.progress import Progress

PROMPT, NEW_TOKENS = "Once upon a time there was a girl who lived in a forest. One day she found", 16
SOUND = "input_features"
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
    """A model that writes text from text or sound must generate there the tokens that it generates here.

    Any other model must load.
    """
    progress.report(f"Trying the folder in {runtime.title}")
    text, is_decoder, encoder = Text(model), model.interface.is_decoder, model.encoder
    read = (encoder or model).interface.inputs
    reads_text = is_decoder and any(item.role is Role.TOKENS for item in read)
    hears = is_decoder and [item.name for item in read] == [SOUND]
    sound = make_inputs(encoder) if encoder and hears else None
    generates = reads_text or sound is not None
    encoded = text.encode(PROMPT) if text.tokenizer and reads_text else None
    ends = text.end_tokens()
    padding = {0, *ends, *text.configs.integers("pad_token_id")}  # GenAI masks it at the start of a prompt
    ids = list(itertools.dropwhile(padding.__contains__, encoded or [])) or [min({*range(99)} - padding)]
    request: dict[str, Any] = {
        "folder": str(model.folder.root),
        "ids": ids,
        "prompt": PROMPT,
        "count": NEW_TOKENS * generates,
    }
    if encoder and generates:
        languages = pairs.languages(text.configs)
        request |= {
            "start": pairs.start_tokens(text.configs, next(iter(languages), None)),
            "languages": languages,
        }
    reply = _ask(runtime, request | ({"sound": sound[SOUND].tolist()} if sound else {}), progress)
    if reply.get("absent"):
        advice = f"Install {runtime.package}, or set {python_variable(runtime)} to a Python that has it."
        return Outcome(runtime.name, "untried", f"It was not tried, since it is not installed. {advice}")
    if "error" in reply:
        return Outcome(runtime.name, "fail", f"It failed there: {reply['error']}")
    if not generates:
        return Outcome(runtime.name, "pass", "It was loaded there, and not run.")
    with Runner("cpu", None, progress) as runner:
        prompt = None if sound else (np.array([ids], np.int64), np.ones((1, len(ids)), np.int64))
        ours = Generator(runner, model, encoder, progress).run(prompt, NEW_TOKENS, sound).tokens[0].tolist()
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
        asked, reply, log = (Path(scratch, name) for name in ("request.json", "reply.json", "log"))
        asked.write_text(json.dumps(request), encoding="utf-8")
        command = [python, "-P", str(SCRIPT), runtime.name, str(asked), str(reply)]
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
