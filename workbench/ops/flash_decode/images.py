"""Which compiled forms of the attention kernel serve a type and a pair of head sizes."""

from collections.abc import Iterator
from typing import NamedTuple

import onnx_ir as ir

from workbench.errors import WorkbenchError
from workbench.ops.spec import AMPERE, HOPPER, ROOMY_ARCHITECTURES

KERNEL_TYPES = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16, ir.DataType.FLOAT)
MAX_HEAD_SIZE = 256
COMMON_HEAD_SIZES = (32, 64, 80, 96, 128, MAX_HEAD_SIZE)
SIZES_FOR_UNKNOWN = (64, 128, MAX_HEAD_SIZE)


class Tiling(NamedTuple):
    """The settings of one compilation, which also runs smaller heads. The fields are `Tiling`'s in C."""

    key_size: int
    value_size: int
    team_warps: int
    tile_keys: int
    precise: int
    key_codes: int = 0  # where K and V have 8 bits, their head sizes. Such an image runs no other
    value_codes: int = 0


class PromptTiling(NamedTuple):
    """The same for Hopper's prompt kernel. The fields are `PromptTiling`'s in C."""

    key_size: int
    value_size: int
    team_warps: int
    tile_keys: int
    stages: int
    query_stages: int


PROMPT_TILINGS = (
    PromptTiling(64, 64, team_warps=8, tile_keys=128, stages=4, query_stages=4),
    PromptTiling(128, 128, team_warps=8, tile_keys=128, stages=2, query_stages=2),
    PromptTiling(256, 256, team_warps=8, tile_keys=64, stages=2, query_stages=1),
)


def prompt_tilings(
    architecture: int, dtype: ir.DataType, key_size: int, value_size: int
) -> list[PromptTiling]:
    if architecture != HOPPER or dtype == ir.DataType.FLOAT:
        return []
    return [next(tiling for tiling in PROMPT_TILINGS if tiling.key_size >= max(key_size, value_size))]


def compiled_sizes(dtype: ir.DataType, key_size: int | None, value_size: int | None) -> list[tuple[int, int]]:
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


def tilings(architecture: int, dtype: ir.DataType, key_size: int, value_size: int) -> Iterator[Tiling]:
    """One image for decoding, whose warps take different keys, and the rest for prefill."""
    bytes_per_key = (key_size + value_size) * int(dtype.itemsize)
    is_float = dtype == ir.DataType.FLOAT
    yield Tiling(
        key_size,
        value_size,
        team_warps=1,
        tile_keys=32 if bytes_per_key <= 256 else 16,
        precise=int(is_float),
    )
    if bytes_per_key <= 1024:
        warps, keys = 4, 64 if bytes_per_key <= 512 else 32
    else:
        warps, keys = (8, 32) if architecture in ROOMY_ARCHITECTURES else (4, 16)
    for precise in (1,) if is_float and architecture < AMPERE else range(1 + is_float):  # Turing has no TF32
        yield Tiling(key_size, value_size, team_warps=warps, tile_keys=keys, precise=precise)


def quantized_tilings(key_size: int, value_size: int) -> list[Tiling]:
    """The same two for K and V in 8 bits."""
    padded = [-(-size // 32) * 32 for size in (key_size, value_size)]
    keys = 32 if sum(padded) <= 256 else 16
    return [
        Tiling(padded[0], padded[1], warps, tile_keys, 0, key_size, value_size)
        for warps, tile_keys in ((1, keys), (4, 2 * keys))
    ]
