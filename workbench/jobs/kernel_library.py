"""The fused kernel as a file to take along."""

import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import onnx_ir as ir

from workbench import kernels, ops
from workbench.errors import WorkbenchError
from workbench.files import PathLike, check_writable, staged, user_path
from workbench.graph import walk
from workbench.kernels.images import kernel_variants
from workbench.model import ModelSource, load
from workbench.ops.region import REGION
from workbench.pipeline import graphs_of
from workbench.progress import Progress

LIBRARY_NAME = "libworkbench_kernels.so"


def write_kernel_library(
    folder: PathLike, architectures: Sequence[str] | None, model: ModelSource | None, progress: Progress
) -> tuple[Path, list[int]]:
    """Returns the file, and the architectures that it serves."""
    check_writable(target := user_path(folder) / LIBRARY_NAME)
    named = [_architecture(part) for text in architectures or () for part in text.split(",")]
    numbers = sorted(set(named or kernels.ARCHITECTURES))
    variants = None if model is None else {one for graph in _graphs(model) for one in kernel_variants(graph)}
    if variants is not None and not variants:
        raise WorkbenchError(f"{model} calls no fused kernel. Apply flash-decoding or compile to it first.")
    activity = "Compiling the kernels, which takes minutes the first time"
    built = kernels.library(
        numbers, variants=variants, report=lambda done, count: progress.report(activity, done / count)
    )
    with staged(target) as draft:
        shutil.copy(built, draft)
    return target, numbers


@dataclass(frozen=True)
class LibraryCheck:
    """How a library that was built earlier serves the regions of a model, by the names of their functions."""

    served: list[str]
    missing: list[str]  # these run as their bodies
    edited: list[str]  # these would run a kernel that was generated from another body


def check_kernel_library(library: PathLike, model: ModelSource) -> LibraryCheck:
    """A loaded kernel cannot see the body that it stands for, so this looks at both from outside."""
    try:
        content = user_path(library).read_bytes()
    except OSError as error:
        raise WorkbenchError(f"Cannot read {library}: {error.strerror}.") from error
    if not content.startswith(b"\x7fELF") or b"RegisterCustomOps" not in content:
        raise WorkbenchError(f"{library} is not a library that `workbench kernels` wrote.")
    calls = [
        (node, graph)
        for graph in _graphs(model)
        for root in walk.roots(graph)
        for node in walk.nodes(root)
        if REGION.is_call(node) and ops.has_kernel(node)
    ]
    names = {call.op_type for call, _ in calls}
    held = {name for name in names if name.encode() + b"\0" in content}
    edited = held & {call.op_type for call, graph in calls if not REGION.details(call, graph).function}
    return LibraryCheck(sorted(held - edited), sorted(names - held), sorted(edited))


def _graphs(model: ModelSource) -> list[ir.Model]:
    return [graph.ir for graph in graphs_of(load(model)).values()]


def _architecture(text: str) -> int:
    if not (found := re.fullmatch(r"(?:sm_?)?(\d{1,2})\.?(\d)", text.strip().lower())):
        raise WorkbenchError(f"{text!r} is not a GPU architecture. Write it as 90, sm_90 or 9.0.")
    return int(found[1] + found[2])
