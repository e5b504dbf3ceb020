"""Refusing sizes that cannot fit in memory, before anything is allocated."""

import contextlib
import math
from collections.abc import Iterable, Mapping
from pathlib import Path

import onnx_ir as ir
import psutil

from workbench.errors import WorkbenchError
from workbench.graph.facts import Facts
from workbench.graph.facts.sizes import Size

INPUT_COPIES = 4  # they are held here and in the worker, and as outputs again if they are a cache
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def capacity() -> int:
    """The machine's memory, or the share of it that a container gets."""
    limits = [psutil.virtual_memory().total]
    for file in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path(file).read_text()))
    return min(limits)


def check_inputs(arrays: Iterable[tuple[Iterable[int], int]], advice: str) -> None:
    """Each array is given as its shape and the bytes of an element."""
    needed = sum(math.prod(shape) * itemsize for shape, itemsize in arrays)
    if needed * INPUT_COPIES > (memory := capacity()):
        raise WorkbenchError(f"Inputs of these sizes take {_beyond(needed, memory)}. {advice}")


def check_results(graph: ir.Graph, facts: Facts, shapes: Mapping[str, tuple[int, ...]]) -> None:
    """Small inputs can still make a huge tensor, such as the scores of a long prompt."""
    known, memory = {}, capacity()
    for value in graph.inputs:
        for dim, size in zip(facts.shape(value) or (), shapes.get(value.name or "", ()), strict=False):
            if isinstance(dim, Size) and dim == Size.named(symbol := min(dim.symbols)):
                known[symbol] = size
    for node in graph:
        for value in node.outputs:
            dtype, shape = facts.dtype(value), facts.shape(value)
            if shape and dtype and dtype != ir.DataType.STRING:
                dims = [dim.substituted(known) if isinstance(dim, Size) else dim for dim in shape]
                sizes = [dim for dim in dims if isinstance(dim, int)]
                if sizes == dims and (needed := math.prod(sizes) * dtype.bitwidth // 8) > memory:
                    raise WorkbenchError(
                        f"At these sizes the result of {node.name} is {sizes} and takes "
                        f"{_beyond(needed, memory)}. Choose smaller dimensions."
                    )


def _beyond(needed: int, memory: int) -> str:
    amount = f"{needed / 1e9:,.1f} GB" if needed < 1e15 else "over a million GB"
    return f"{amount}, too much for {memory / 1e9:.0f} GB of memory"
