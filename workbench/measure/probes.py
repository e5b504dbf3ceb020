"""Looking inside a run: where two models part ways, and where fp16 overflows. These run in the worker."""

import contextlib
import operator
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from workbench.graph import walk
from workbench.graph.facts import Facts
from workbench.measure.accuracy import difference
from workbench.progress import Progress
from workbench.runtime import tensors
from workbench.runtime.sessions import Target
from workbench.runtime.stored import Stored

TENSORS_PER_RUN = 64  # bounds the memory
FLOAT16_MAX = float(np.finfo(np.float16).max)
_MASKING = ("Add", "Sub", "Mul", "Where", "Cast", "Log")  # these make huge negative numbers on purpose


def shared_tensors(before: ir.Model, after: ir.Model) -> list[tuple[str, str]]:
    """(node, tensor) for each tensor that both main graphs compute, in the second one's order."""
    theirs = {value.name for node in before.graph for value in node.outputs}
    return [
        (node.name or "", value.name)
        for node in after.graph
        if not walk.is_op(node, "Constant")
        for value in node.outputs
        if value.name and value.name in theirs
    ]


def first_divergence(
    progress: Progress,
    runs: Sequence[tuple[Target, Stored]],
    shared: Sequence[tuple[str, str]],
    tolerance: float,
) -> str | None:
    """The first node of the second run whose result is not the first run's."""
    for start in range(0, len(shared), TENSORS_PER_RUN):
        progress.report("Looking for the first divergence", start / len(shared))
        batch = shared[start : start + TENSORS_PER_RUN]
        want, got = (_run_exposing(target, feed, [name for _, name in batch]) for target, feed in runs)
        for node, name in batch:
            if difference(*_common_part(got[name], want[name])).severity > tolerance:
                return node
    return None


def _common_part(got: Any, want: Any) -> tuple[Any, Any]:
    """`static-cache` lengthens tensors; where one is a longer form of the other, their starts must agree."""
    if not (isinstance(got, np.ndarray) and isinstance(want, np.ndarray)) or got.ndim != want.ndim:
        return got, want
    longer = all(map(operator.ge, got.shape, want.shape))
    return (got[tuple(map(slice, want.shape))] if longer else got), want


def narrowed_tensors(before: ir.Model, after: ir.Model) -> list[tuple[str, str, bool]]:
    """(node, tensor, whether it may be hugely negative) for the tensors that are fp16 only in `after`."""

    def halves(model: ir.Model) -> Iterator[tuple[ir.Node, str]]:
        facts = Facts(model)
        for node in model.graph:
            yield from (
                (node, v.name) for v in node.outputs if v.name and facts.dtype(v) == ir.DataType.FLOAT16
            )

    already = {name: node for node, name in halves(before)}
    if not all(walk.is_op(node, "Constant", "Cast") for node in already.values()):
        return []
    return [
        (node.name or "", name, node.op_type in _MASKING)
        for node, name in halves(after)
        if name not in already and not walk.is_op(node, "Constant")
    ]


def first_overflow(
    progress: Progress, target: Target, feed: Stored, narrowed: Sequence[tuple[str, str, bool]]
) -> str | None:
    """The first node whose result is beyond fp16, which the CPU provider hides by computing in fp32."""
    with _edited(target) as (model, probed):
        for index, (_, name, _) in enumerate(narrowed):
            wide = f"probe/{index}"
            model.graph.node.append(onnx.helper.make_node("Cast", [name], [wide], to=onnx.TensorProto.FLOAT))
            for end in ("Min", "Max"):
                model.graph.node.append(
                    onnx.helper.make_node(f"Reduce{end}", [wide], [f"{wide}/{end}"], keepdims=0)
                )
                model.graph.output.add(name=f"{wide}/{end}")
        onnx.save(model, probed.path)
        results = tensors.run(probed.open(), feed.read())
    masked = False
    for index, (node, _, masks) in enumerate(narrowed):
        too_low = results[f"probe/{index}/Min"] < -FLOAT16_MAX
        masked |= bool(too_low and masks)  # from here on, views of a mask are hugely negative too
        if results[f"probe/{index}/Max"] > FLOAT16_MAX or (too_low and not masked):
            return node
    return None


def _run_exposing(target: Target, feed: Stored, names: Sequence[str]) -> dict[str, Any]:
    with _edited(target) as (model, probed):
        present = {output.name for output in model.graph.output}
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names if name not in present)
        onnx.save(model, probed.path)
        return tensors.run(probed.open(), feed.read())


@contextlib.contextmanager
def _edited(target: Target) -> Iterator[tuple[onnx.ModelProto, Target]]:
    """The graph to edit, and a target for it beside the same weights."""
    path = Path(f"{target.path}.probe.onnx")
    try:
        yield onnx.load(target.path, load_external_data=False), replace(target, path=path, optimized=False)
    finally:
        path.unlink(missing_ok=True)
