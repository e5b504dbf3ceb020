"""Which compiled forms of the kernel a model needs."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

import onnx_ir as ir

from workbench.errors import WorkbenchError
from workbench.graph import append_call, flash_call, swiglu_call, walk
from workbench.graph.facts import Facts
from workbench.graph.flash_call import KERNEL_TYPES, MAX_HEAD_SIZE

Variant = tuple[ir.DataType, int | None, int | None]
"""An element type, a key head size and a value head size. None is a size that is not known."""

COMMON_HEAD_SIZES = (32, 64, 80, 96, 128, MAX_HEAD_SIZE)
SIZES_FOR_UNKNOWN = (64, 128, MAX_HEAD_SIZE)
ROOMY_ARCHITECTURES = (90, 100, 103)  # a block may have 227 KiB of shared memory


@dataclass(frozen=True, order=True)
class Image:
    """One compilation of `device/attend.cu`. It also runs smaller heads. The fields are `Image`'s in C."""

    architecture: int
    element: int
    key_size: int
    value_size: int
    team_warps: int
    tile_keys: int
    precise: int

    @property
    def defines(self) -> list[str]:
        return [f"-D{name.upper()}={value}" for name, value in vars(self).items() if name != "architecture"]


def kernel_variants(model: ir.Model) -> frozenset[Variant]:
    """The types and head sizes of the calls that the kernel takes over."""
    facts = Facts(model)

    def head_size(value: ir.Value) -> int | None:
        shape = facts.shape(value)
        return shape[-1] if shape and isinstance(shape[-1], int) else None

    variants = set()
    for node in (n for root in walk.roots(model) for n in walk.nodes(root) if flash_call.is_kernel_call(n)):
        query, key, value = (walk.required_input(node, index) for index in range(3))
        dtype = facts.dtype(query)
        for candidate in [dtype] if dtype else KERNEL_TYPES:
            variants.add((candidate, head_size(query) or head_size(key), head_size(value)))
    for node in (n for root in walk.roots(model) for n in walk.nodes(root)):
        if not (append_call.is_append_call(node) or swiglu_call.is_swiglu_call(node)):
            continue
        dtype = facts.dtype(walk.required_input(node, 0))
        for candidate in [dtype] if dtype else append_call.KERNEL_TYPES:
            if all(variant[0] != candidate for variant in variants):
                variants.add((candidate, 16, 16))  # any image of the type holds its kernel
    return frozenset(variants)


def images_for(architectures: Iterable[int], variants: Collection[Variant] | None) -> list[Image]:
    """In the order that the launcher tries them: the newest architecture, then the smallest heads."""
    if variants is None:
        variants = [(dtype, size, size) for dtype in KERNEL_TYPES for size in COMMON_HEAD_SIZES]
    images = {
        image
        for architecture in architectures
        for dtype, key_size, value_size in variants
        for sizes in _compiled_sizes(dtype, key_size, value_size)
        for image in _layouts(architecture, dtype, *sizes)
    }
    return sorted(images, key=lambda image: (-image.architecture, image.key_size + image.value_size, image))


def _compiled_sizes(
    dtype: ir.DataType, key_size: int | None, value_size: int | None
) -> list[tuple[int, int]]:
    if dtype not in KERNEL_TYPES or max(key_size or 0, value_size or 0) > MAX_HEAD_SIZE:
        raise WorkbenchError(
            f"The kernel takes float16, bfloat16 and float32 heads of up to {MAX_HEAD_SIZE}, "
            f"not {dtype.name.lower()} heads of {key_size} and {value_size}."
        )
    known = [-(-max(size, 1) // 16) * 16 for size in (key_size, value_size) if size is not None]
    if len(known) == 2:
        return [(known[0], known[1])]
    # The sizes are nearly always equal, so a known one stands for both. The largest image takes the rest.
    return [(size, size) for size in ([*known, MAX_HEAD_SIZE] if known else SIZES_FOR_UNKNOWN)]


def _layouts(architecture: int, dtype: ir.DataType, key_size: int, value_size: int) -> Iterator[Image]:
    """One image for decoding, whose warps take different keys, and the rest for prefill."""
    bytes_per_key = (key_size + value_size) * int(dtype.itemsize)
    is_float = dtype == ir.DataType.FLOAT
    shape = (architecture, int(dtype), key_size, value_size)
    yield Image(*shape, team_warps=1, tile_keys=32 if bytes_per_key <= 256 else 16, precise=int(is_float))
    if bytes_per_key <= 1024:
        warps, keys = 4, 64 if bytes_per_key <= 512 else 32
    else:
        warps, keys = (8, 32) if architecture in ROOMY_ARCHITECTURES else (4, 16)
    for precise in range(1 + is_float):
        yield Image(*shape, team_warps=warps, tile_keys=keys, precise=precise)
