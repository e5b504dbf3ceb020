"""The lessons' GPU runs: measured live where CUDA works, and otherwise replayed from recordings."""

import atexit
import dataclasses
import functools
import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import onnx_ir as ir

from workbench import notebooks
from workbench.errors import WorkbenchError
from workbench.files import PathLike, user_path, write_text
from workbench.graph import walk
from workbench.jobs.contexts import memory_rate
from workbench.jobs.profile import profile
from workbench.jobs.runner import Runner
from workbench.jobs.trials import Measurer, Trial, TrialRequest
from workbench.measure.profiles import Profile
from workbench.measure.results import Comparison, Sweep
from workbench.model import Model
from workbench.passes import BUILT_IN
from workbench.passes.base import Pass
from workbench.progress import Progress
from workbench.recipes import expand_sweep
from workbench.runtime import host, providers
from workbench.runtime.environment import Environment

FORMAT_VERSION = 1
PROVIDER = "cuda"
RECORDINGS = Path(notebooks.__file__).with_name("recorded")
SECONDS = 0.15  # of timing for each model: a GPU is steady
Stored = dict[str, Any]


@dataclass(frozen=True)
class RecordedCard:
    environment: Environment
    multiprocessors: int
    bytes_per_second: float  # read and written by a large copy
    recorded: bool

    def __str__(self) -> str:
        environment = self.environment
        return (
            f"{environment.device} ({f'recorded {environment.date}' if self.recorded else 'measured here'})"
        )


class GPU:
    """`compare`, `sweep` and `profile` on CUDA. A recording holds for one graph, recipe and size."""

    def __init__(self) -> None:
        self.live = _cuda_works()
        self._results = {} if self.live else _recordings()

    def card(self) -> RecordedCard:
        stored = self._result(["card"], _measure_card)
        environment = Environment(**stored["environment"])
        return RecordedCard(environment, stored["multiprocessors"], stored["bytes_per_second"], not self.live)

    def compare(self, before: Model, after: Model, dims: Mapping[str, int] | None = None) -> Comparison:
        trial = Trial(model=before, after=after, dims=dims, seconds=SECONDS)
        stored = self._result(
            ["compare", _identity(before), _identity(after), dims],
            lambda: _measurer(PROVIDER).all([trial])[0].to_dict(),
            _own_passes(after),
        )
        return replace(Comparison.from_dict(stored), recorded=not self.live)

    def sweep(self, model: Model, passes: str, dims: Mapping[str, int] | None = None) -> Sweep:
        trials = [
            Trial(model=model, passes=recipe, dims=dims, seconds=SECONDS) for recipe in expand_sweep(passes)
        ]
        stored = self._result(
            ["sweep", _identity(model), passes, dims],
            lambda: Sweep(tuple(_measurer(PROVIDER).all(trials))).to_dict(),
        )
        return Sweep(tuple(replace(one, recorded=not self.live) for one in Sweep.from_dict(stored).trials))

    def profile(self, before: Model, after: Model, dims: Mapping[str, int] | None = None) -> Profile:
        stored = self._result(
            ["profile", _identity(before), _identity(after), dims],
            lambda: profile(before, after, provider=PROVIDER, dims=dims, seconds=SECONDS).to_dict(),
        )
        return replace(Profile.from_dict(stored), recorded=not self.live)

    def save(self, path: PathLike) -> None:
        """Write the runs, in the form of the shipped recordings."""
        entries = ({"version": FORMAT_VERSION, "of": of, "result": r} for of, r in self._results.items())
        write_text(user_path(path), "".join(f"{json.dumps(entry)}\n" for entry in entries))

    def _result(
        self, question: list[object], measure: Callable[[], Stored], own: Sequence[str] = ()
    ) -> Stored:
        key = json.dumps(question, sort_keys=True)
        if self.live:
            self._results[key] = measure()
        elif key not in self._results:
            advice = (
                f"If you changed what {' or '.join(own)} builds, put its class back as it was and run that "
                "cell again. If you changed this cell, put it back"
                if own
                else "Put back the model, the passes and the sizes as they were"
            )
            raise WorkbenchError(
                "CUDA does not work here, and no GPU run was recorded for this graph at these sizes. "
                f"{advice}, or measure on the CPU with wb in place of gpu."
            )
        return self._results[key]

    def __repr__(self) -> str:
        if self.live:
            return "CUDA works here, so every GPU figure below is measured live."
        return (
            "CUDA does not work here, so the GPU figures below are recordings, and each says so. "
            "`workbench doctor` tells what a live run needs."
        )

    _repr_markdown_ = __repr__


def _cuda_works() -> bool:
    return providers.trouble(PROVIDER) is None and host.has_events(PROVIDER)


@functools.cache
def _measurer(provider: str) -> Measurer:
    """One for the notebook's life, since starting CUDA takes longer than a lesson's runs."""
    measurer = Measurer(TrialRequest(provider=provider), remember=False)
    atexit.register(measurer.__exit__)
    return measurer


def _identity(model: Model) -> list[str]:
    """What decides a model's speed: its graph, its indices and shapes, and its passes."""
    digest = hashlib.sha256(model.original.fingerprint.encode())
    for tensor in walk.tensors(model.original.ir):
        if tensor.dtype == ir.DataType.INT64:
            digest.update(tensor.tobytes())
    if _own_passes(model):  # their code can change, so they are known by the graph that they make
        digest.update(" ".join(node.op_type for node in walk.nodes(model.ir.graph)).encode())
    return [model.name, digest.hexdigest()[:16], *(_pass_identity(step.applied) for step in model.steps)]


def _own_passes(model: Model) -> list[str]:
    return [step.name for step in model.steps if type(step.applied) not in BUILT_IN]


def _pass_identity(applied: Pass) -> str:
    """Its text form without the defaults, so that a recording outlives the addition of an option."""
    if type(applied) not in BUILT_IN:
        return applied.name
    defaults = {name: option.default for name, option in applied.options().items()}
    chosen = [f"{name}={value}" for name, value in applied.settings().items() if value != defaults.get(name)]
    return " ".join([applied.name, *chosen, *(f"skip={node}" for node in applied.skip)])


def _measure_card() -> Stored:
    from workbench.runtime import cuda

    with Runner(PROVIDER, None, Progress()) as runner:
        return {
            "environment": dataclasses.asdict(runner.environment),
            "multiprocessors": cuda.multiprocessors(0),
            "bytes_per_second": memory_rate(runner, Progress()),
        }


def _recordings() -> dict[str, Stored]:
    lines = (line for file in RECORDINGS.glob("*.jsonl") for line in file.read_text("utf-8").splitlines())
    return {entry["of"]: entry["result"] for entry in map(json.loads, lines)}
