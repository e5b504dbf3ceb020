"""Builds the library, and keeps it and its compiled images in a cache."""

import ctypes
import hashlib
import platform
import tempfile
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from workbench.cores import usable_cores
from workbench.files import folders, seal
from workbench.graph.calls import DOMAIN
from workbench.kernels import toolchain
from workbench.kernels.images import registrations_for, usual_variants
from workbench.kernels.tables import operator_tables
from workbench.kernels.toolchain import KernelUnavailable
from workbench.ops.spec import TURING, FusedOp, Image, Registration, Variant

ARCHITECTURES = (75, 80, 90, 100, 120)
"""Turing, Ampere and Ada, Hopper, and two Blackwells. A card runs the code of an earlier minor version."""

DEVICE = Path(__file__).with_name("device")
LAUNCHER = Path(__file__).with_name("launcher")
C_FLAGS = (
    *("-O2", "-std=gnu11", "-shared", "-fPIC", "-pthread"),
    "-fvisibility=hidden",  # one process may load several of these libraries
    "-Wl,-z,nodelete",
    f'-DDOMAIN="{DOMAIN}"',
)


def library(
    architectures: Sequence[int] | None = None,
    *,
    variants: Collection[Variant] | None = None,
    device: int = 0,
    report: Callable[[int, int], None] = lambda done, count: None,
) -> Path:
    """One file for `register_custom_ops_library`, cached or built now. It needs only the driver to run.

    `architectures` are compute capabilities, as in [80, 90]; None means that of the GPU `device`.
    `variants` are what to compile, and None means the usual ones of every operator. Raises
    `KernelUnavailable` where this machine cannot build it. While it builds, `report` hears how many of
    how many files are compiled.
    """
    if architectures is None:
        return _loadable(library([toolchain.card_architecture(device)], variants=variants, report=report))
    if not architectures:
        raise KernelUnavailable("Name at least one GPU architecture, such as 80 or 90.")
    if min(architectures) < TURING:
        raise KernelUnavailable(
            f"The fused kernel needs Turing (sm_75) or later, not sm_{min(architectures)}."
        )
    registered = registrations_for(architectures, usual_variants() if variants is None else variants)
    images = images_of(registered)

    def build(output: Path) -> None:
        toolchain.c_compiler()  # before the slow part
        report(0, len(images) + 1)
        cubins = {}
        with ThreadPoolExecutor(usable_cores()) as pool:
            for image, path in zip(images, pool.map(cubin, images), strict=True):
                cubins[image] = path
                report(len(cubins), len(images) + 1)
        link(registered, cubins, output)
        report(len(images) + 1, len(images) + 1)

    tables = operator_tables(registered, {image: _cubin_key(image) for image in images})
    places = [LAUNCHER, DEVICE, *(op.folder for op in registered)]
    key = _digest(places, tables, C_FLAGS, platform.machine(), platform.libc_ver())
    return _cached(f"libworkbench-{key}.so", build)


def images_of(registered: Mapping[FusedOp, Sequence[Registration]]) -> list[Image]:
    return list(
        dict.fromkeys(i for entries in registered.values() for entry in entries for i in entry.images)
    )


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
        source = image.source.read_text(encoding="utf-8") + image.generated
        options = [f"-I{image.source.parent}", f"-I{DEVICE}", *image.defines]
        output.write_bytes(toolchain.compile_cuda(source, image.architecture, options))

    return _cached(f"{_cubin_key(image)}.cubin", build)


def _cubin_key(image: Image) -> str:
    settings = image.source.name, image.architecture, image.defines, image.generated
    return _digest([DEVICE, image.source.parent], settings)


def link(
    registered: Mapping[FusedOp, Sequence[Registration]],
    cubins: Mapping[Image, Path],
    output: Path,
    flags: Sequence[str] = (),
) -> None:
    """Compiles the launcher and the operators' C, with the cubins inside."""
    with tempfile.TemporaryDirectory() as folder:
        files = {image: f"cubin_{index}" for index, image in enumerate(cubins)}
        for image, name in files.items():
            Path(folder, name).symlink_to(cubins[image])  # so that no path has to be quoted for the assembler
        Path(folder, "tables.c").write_text(operator_tables(registered, files))
        places = [LAUNCHER, DEVICE, *(op.folder for op in registered)]
        sources = ["tables.c", *(str(path) for each in places for path in sorted(each.glob("*.c")))]
        includes = [f"-I{each}" for each in places]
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


def _digest(places: Sequence[Path], *settings: object) -> str:
    digest = hashlib.sha256(repr(settings).encode())
    for folder in places:
        for source in sorted(folder.glob("*.[ch]*")):
            digest.update(source.read_bytes())
    return digest.hexdigest()[:20]
