"""Running a model as a CUDA graph: which models allow it, and a session that keeps one for each shape."""

import threading
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx_ir as ir
import onnxruntime as ort

from workbench.errors import RunError
from workbench.graph import walk
from workbench.model import ModelSource, load
from workbench.runtime import providers, tensors
from workbench.runtime.binding import Binding
from workbench.runtime.old_releases import is_before
from workbench.runtime.sessions import Target, target_for

MOST_GRAPHS = 64  # each keeps its inputs and outputs on the device, and ONNX Runtime frees none
NO_GRAPH = -1
_HAZARDS = {
    "GatherND": "would read freed host memory",
    **dict.fromkeys(
        ("NonZero", "Compress", "Unique", "NonMaxSuppression"), "would keep the size of its first result"
    ),
    **dict.fromkeys(
        (
            "RandomNormal",
            "RandomNormalLike",
            "RandomUniform",
            "RandomUniformLike",
            "Bernoulli",
            "Multinomial",
        ),
        "would repeat the same random numbers",
    ),
}


def hazard(model: ir.Model) -> str | None:
    """Why a CUDA graph of the model would be wrong, even if ONNX Runtime captured one."""
    for node in (node for root in walk.roots(model) for node in walk.nodes(root)):
        if node.op_type in _HAZARDS and walk.is_op(node, node.op_type):
            return f"a replay of the {node.op_type} {node.name} {_HAZARDS[node.op_type]}"
    return None


def version_refusal() -> str | None:
    """In older versions, a run with other shapes overwrites host memory that a graph's Concat still reads."""
    return "CUDA graphs need ONNX Runtime 1.30 or later" if is_before("1.30") else None


def refusal_in(error: RunError) -> str:
    """In plain words, why ONNX Runtime would not open a session with CUDA graphs."""
    if "partitioned" in str(error):
        return "it copies between host and device in each run"
    return "it has control flow" if "control flow" in str(error) else str(error)


def run_options(graph: int) -> ort.RunOptions:
    """The first run with a number captures a graph, and later ones replay it. `NO_GRAPH` does neither."""
    options = ort.RunOptions()
    options.add_run_config_entry("gpu_graph_id", str(graph))
    return options


class Replay:
    """Buffers for one shape of the inputs, and the graph that reads and writes them."""

    def __init__(self, session: ort.InferenceSession, target: Target, feed: tensors.Feed, graph: int) -> None:
        self.binding, self._options = Binding(session, target, {}), run_options(graph)
        for name, array in feed.items():
            self.binding.set_input(name, array, resident=True)

    def launch(self) -> None:
        """Run on what the buffers hold, and wait for the end."""
        self.binding.run(self._options)

    def run(self, names: Sequence[str], feed: tensors.Feed) -> list[np.ndarray[Any, Any]]:
        for name, array in feed.items():
            self.binding.overwrite(name, array)
        self.launch()
        return [self.binding.output(name) for name in names]


class GraphSession:
    """A session that captures a CUDA graph for each shape of its inputs, and replays it in later runs.

    A replay launches all kernels at once, so small models no longer wait for the host. Use it as you would
    an `InferenceSession`. Where the model allows no graph it runs as usual, and `refusal` says why.
    """

    def __init__(
        self,
        model: ModelSource,
        provider: str = "auto",
        provider_options: Mapping[str, Any] | None = None,
        *,
        session_options: ort.SessionOptions | None = None,
    ) -> None:
        self._replays: dict[object, Replay] = {}
        self._lock = threading.Lock()  # a replay uses memory that any other run may use too
        loaded = load(model)
        with target_for(model, provider, provider_options, loaded) as target:
            label = providers.LABELS[target.provider]
            elsewhere = None if target.provider == "cuda" else f"it runs on the {label} provider"
            self.refusal = elsewhere or version_refusal() or hazard(loaded.ir)
            self._target = target if self.refusal else target.with_graph()
            try:
                self.session = self._target.open(session_options)
            except RunError as error:
                if self.refusal:
                    raise
                self.refusal = refusal_in(error)
                # The caller's options hold the library by now, and ONNX Runtime refuses it twice.
                self._target = replace(target, library=None) if session_options else target
                self.session = self._target.open(session_options)
        unused = {value.name for value in loaded.ir.graph.inputs if not value.uses()}
        self.refusal = self.refusal or _host_traffic(self.session, unused)

    @property
    def graphs(self) -> int:
        """How many graphs have been captured."""
        return len(self._replays)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: tensors.Feed,
        run_options: ort.RunOptions | None = None,
    ) -> list[Any]:
        """As `InferenceSession.run`. A run that has `run_options` uses no graph."""
        with self._lock:
            if self.refusal or run_options or not all(map(tensors.is_plain_tensor, input_feed.values())):
                return self._run_plainly(output_names, input_feed, run_options)
            outputs = [output.name for output in self.session.get_outputs()]
            shapes = frozenset((name, array.dtype, array.shape) for name, array in input_feed.items())
            if shapes in self._replays and set(output_names or ()) <= set(outputs):
                return self._replays[shapes].run(output_names or outputs, input_feed)
            results = self._run_plainly(output_names, input_feed)  # this also checks the arguments
            if self.graphs < MOST_GRAPHS and all(array.size for array in input_feed.values()):
                self._capture(shapes, input_feed)
            return results

    def _run_plainly(
        self, names: Sequence[str] | None, feed: tensors.Feed, options: ort.RunOptions | None = None
    ) -> list[Any]:
        if self._target.replays_graph:
            options = options or ort.RunOptions()
            options.add_run_config_entry("gpu_graph_id", str(NO_GRAPH))
        return list(self.session.run(names, feed, options))

    def _capture(self, shapes: object, feed: tensors.Feed) -> None:
        try:
            replay = Replay(self.session, self._target, feed, self.graphs)
            replay.launch()
        except RuntimeError as error:  # what a run through a binding raises
            self.refusal = f"capturing one failed: {providers.runtime_message(error)}"
        else:
            self._replays[shapes] = replay

    def __getattr__(self, name: str) -> Any:
        """`get_inputs`, `get_providers` and the other descriptions are those of the session inside."""
        if not name.startswith("get_"):
            raise AttributeError(f"A GraphSession has no {name}. Its InferenceSession is in .session.")
        return getattr(self.session, name)

    def __repr__(self) -> str:
        return (
            f"GraphSession({f'no CUDA graph: {self.refusal}' if self.refusal else f'{self.graphs} graphs'})"
        )


def _host_traffic(session: ort.InferenceSession, unused: Collection[str | None]) -> str | None:
    """A replay repeats only the work of the device, so the host may neither read inputs nor make outputs."""
    places = (
        *zip(session.get_inputs(), session.get_input_memory_infos(), strict=False),
        *zip(session.get_outputs(), session.get_output_memory_infos(), strict=False),
    )
    for value, memory in places:
        if not value.type.startswith("tensor("):
            return f"{value.name} is not a tensor"
        if value.name not in unused and memory and memory.name in ("Cpu", "CudaPinned"):
            return f"the host has to handle {value.name} in each run"
    return None
