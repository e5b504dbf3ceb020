"""A model cut into stages that run by themselves. It runs in the worker, on the CPU.

So all the examples can go through one layer before the next is loaded, and a run can start in the middle.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import onnx_ir as ir
import onnxruntime as ort

from workbench.graph import pieces
from workbench.measure.stepping import declare
from workbench.runtime import tensors
from workbench.runtime.sessions import Target

State = dict[ir.Value, Any]  # the tensors of one example


@dataclass(frozen=True)
class LayerGroup:
    nodes: list[ir.Node]
    inputs: list[ir.Value]
    outputs: list[ir.Value]
    needed_later: frozenset[ir.Value]

    def open(self, model: ir.Model, target: Target, example: State, threads: int = 0) -> ort.InferenceSession:
        for value in self.inputs:
            declare(value, example[value])
            value.shape = None  # the next example may have another size
        options = ort.SessionOptions()
        options.log_severity_level, options.enable_cpu_mem_arena = 4, False  # a result would keep it all
        options.intra_op_num_threads = threads
        path = Path(f"{target.path}.stage.onnx")  # beside the weights' file
        try:
            ir.save(pieces.piece(model, self.nodes, self.inputs, self.outputs), path)
            return replace(target, path=path, spins=False).open(options)
        finally:
            path.unlink(missing_ok=True)

    def run(self, session: ort.InferenceSession, state: State) -> State:
        """The state with this stage's results."""
        results = tensors.run(session, {value.name or "": state[value] for value in self.inputs})
        return state | {value: results[value.name or ""] for value in self.outputs}

    def trimmed(self, state: State) -> State:
        return {value: array for value, array in state.items() if value in self.needed_later}


def cut(
    graph: ir.Graph, ends: Collection[ir.Node], shown: Collection[ir.Value], kept: Collection[ir.Value] = ()
) -> list[LayerGroup]:
    """What computes the `shown` and `kept` tensors, cut after each of `ends`. The kept last to the end."""
    needed = pieces.ancestors([*shown, *kept], lambda value: False)
    groups: list[list[ir.Node]] = [[]]
    for node in pieces.schedule(graph):
        if node in needed:
            groups[-1].append(node)
            groups += [[]] * (node in ends)
    stages, later, visible = [], frozenset(kept), set(shown)
    for nodes in reversed(list(filter(None, groups))):
        made = dict.fromkeys(value for node in nodes for value in node.outputs)
        read = dict.fromkeys(v for node in nodes for v in pieces.computed_reads(node) if v not in made)
        stages.append(LayerGroup(nodes, list(read), [v for v in made if v in later or v in visible], later))
        later = later.difference(made).union(read)
    return stages[::-1]


def first_state(graph: ir.Graph, feed: Mapping[str, Any]) -> State:
    return {value: feed[value.name or ""] for value in graph.inputs if value.name in feed}
