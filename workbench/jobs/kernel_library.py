"""The fused kernel as a file to take along."""

import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from workbench import kernels
from workbench.errors import WorkbenchError
from workbench.files import PathLike, check_writable, staged, user_path
from workbench.kernels.images import kernel_variants
from workbench.model import ModelSource, load
from workbench.progress import Progress

LIBRARY_NAME = "libworkbench_kernels.so"


def write_kernel_library(
    folder: PathLike, architectures: Sequence[str] | None, model: ModelSource | None, progress: Progress
) -> tuple[Path, list[int]]:
    """Returns the file, and the architectures that it serves."""
    check_writable(target := user_path(folder) / LIBRARY_NAME)
    named = [_architecture(part) for text in architectures or () for part in text.split(",")]
    numbers = sorted(set(named or kernels.ARCHITECTURES))
    variants = None if model is None else kernel_variants(load(model).ir)
    if variants is not None and not variants:
        raise WorkbenchError(f"{model} calls no fused kernel. Apply flash-decoding to it first.")
    progress.report("Compiling the kernels, which takes minutes the first time")
    built = kernels.library(numbers, variants=variants)
    with staged(target) as draft:
        shutil.copy(built, draft)
    return target, numbers


def _architecture(text: str) -> int:
    if not (found := re.fullmatch(r"(?:sm_?)?(\d{1,2})\.?(\d)", text.strip().lower())):
        raise WorkbenchError(f"{text!r} is no GPU architecture. Write it as 90, sm_90 or 9.0.")
    return int(found[1] + found[2])
