"""Builds the library, and keeps it and its compiled images in a cache."""

import ctypes
import hashlib
import os
import platform
import sys
import tempfile
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple
from pathlib import Path

from workbench.files import folders, seal
from workbench.graph import append_call, swiglu_call
from workbench.graph.flash_call import DOMAIN, KERNEL_NAMES
from workbench.kernels import toolchain
from workbench.kernels.images import Image, Variant, images_for
from workbench.kernels.toolchain import KernelUnavailable

ARCHITECTURES = (80, 90, 100, 120)
"""Ampere and Ada, Hopper, and both kinds of Blackwell. A card runs the code of an earlier minor version."""

DEVICE = Path(__file__).with_name("device")
LAUNCHER = Path(__file__).with_name("launcher")
C_FLAGS = (
    *("-O2", "-std=gnu11", "-shared", "-fPIC", "-pthread"),
    "-fvisibility=hidden",  # one process may load several of these libraries
    "-Wl,-z,nodelete",
    f'-DDOMAIN="{DOMAIN}"',
    "-DKERNEL_NAMES=" + ",".join(f'"{name}"' for name in KERNEL_NAMES),
    "-DAPPEND_NAMES=" + ",".join(f'"{name}"' for name in append_call.KERNEL_NAMES),
    f'-DSWIGLU_NAME="{swiglu_call.KERNEL_NAME}"',
)


def library(
    architectures: Sequence[int] | None = None,
    *,
    variants: Collection[Variant] | None = None,
    device: int = 0,
) -> Path:
    """One file for `register_custom_ops_library`, cached or built now. It needs only the driver to run.

    `architectures` are compute capabilities, as in [80, 90]; None means that of the GPU `device`.
    `variants` are the (type, key head size, value head size) to compile, with None for a size that is not
    known; None means all. Raises `KernelUnavailable` where this machine cannot build it.
    """
    if architectures is None:
        return _loadable(library([toolchain.card_architecture(device)], variants=variants))
    if not architectures:
        raise KernelUnavailable("Name at least one GPU architecture, such as 80 or 90.")
    if min(architectures) < 80:
        raise KernelUnavailable(
            f"The fused kernel needs Ampere (sm_80) or later, not sm_{min(architectures)}."
        )
    images = images_for(architectures, variants)

    def build(output: Path) -> None:
        toolchain.c_compiler()  # before the slow part
        with ThreadPoolExecutor(_cores()) as pool:
            cubins = list(pool.map(cubin, images))
        link(dict(zip(images, cubins, strict=True)), output)

    key = _digest([DEVICE, LAUNCHER], images, C_FLAGS, platform.machine(), platform.libc_ver())
    return _cached(f"libflashdecode-{key}.so", build)


def _cores() -> int | None:
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count()


def _loadable(path: Path) -> Path:
    """Find out now, while the portable body can still step in. Some file systems let nothing run."""
    try:
        ctypes.CDLL(str(path))
    except OSError as error:
        raise KernelUnavailable(
            f"The fused kernel does not load ({error}). Delete that file, or set WORKBENCH_CACHE elsewhere."
        ) from error
    return path


def cubin(image: Image) -> Path:
    def build(output: Path) -> None:
        output.write_bytes(toolchain.compile_cuda(DEVICE / "attend.cu", image.architecture, image.defines))

    return _cached(f"{_digest([DEVICE], image)}.cubin", build)


def link(cubins: dict[Image, Path], output: Path, flags: Sequence[str] = ()) -> None:
    """Compiles the launcher with the cubins inside it."""
    lines = ['#include "launcher.h"']
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for index, (image, path) in enumerate(cubins.items()):
            name = f"cubin_{index}"
            Path(folder, name).symlink_to(path)  # so that no path has to be quoted for the assembler
            embed = rf".pushsection .rodata; .balign 64; {name}: .incbin \"{name}\"; .byte 0; .popsection"
            lines.append(f'__asm__("{embed}");')
            lines.append(f'extern const unsigned char {name}[] __attribute__((visibility("hidden")));')
            rows.append(f"{{{', '.join(map(str, astuple(image)))}, {name}}},")
        lines += ["const Image IMAGES[] = {", *rows, "};", f"const int IMAGE_COUNT = {len(rows)};", ""]
        Path(folder, "images.c").write_text("\n".join(lines))
        sources = ["images.c", *map(str, sorted(LAUNCHER.glob("*.c")))]
        includes = [f"-I{DEVICE}", f"-I{LAUNCHER}"]
        toolchain.compile_c([*C_FLAGS, *flags, *includes, *sources, "-ldl", "-o", str(output)], Path(folder))


def cache_folder() -> Path:
    return folders.cache_folder() / "kernels"


def _cached(name: str, build: Callable[[Path], None]) -> Path:
    """A file of the cache. It appears whole or not at all, so processes that race only repeat the work."""
    path = cache_folder() / name
    try:
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=path.parent) as folder:
                build(Path(folder, name))
                seal([Path(folder, name)], like=path)
                Path(folder, name).replace(path)
    except OSError as error:
        raise KernelUnavailable(
            f"The fused kernel cannot be built in {path.parent}: {error.strerror}. "
            "Set WORKBENCH_CACHE to a folder that can be written."
        ) from error
    return path


def _digest(folders: Sequence[Path], *settings: object) -> str:
    digest = hashlib.sha256(repr(settings).encode())
    for folder in folders:
        for source in sorted(folder.glob("*.[ch]*")):
            digest.update(source.read_bytes())
    return digest.hexdigest()[:20]
