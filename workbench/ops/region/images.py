"""The compiled forms of a region's kernels, and how a product's work is shared among warps."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import onnx_ir as ir

from workbench.ops.region.device_source import device_source, format_members
from workbench.ops.region.program import Program
from workbench.ops.region.schedule import BLOCK_THREADS
from workbench.ops.region.tensors import Product
from workbench.ops.region.tiles import HALF_TILE
from workbench.ops.spec import AMPERE, HOPPER, ROOMY_ARCHITECTURES, Image

FOLDER = Path(__file__).parent
ROW_ENTRIES: tuple[str, ...] = ("before_small", "before_any")
PRODUCT_ENTRIES = (*ROW_ENTRIES, "after_small", "after_any", "multiply_few", "multiply_more", "dequantise")
WIDE_ENTRIES = ("wide_arrange", "wide_sum", *(f"wide_{rows}" for rows in range(64, 193, 32)))
WARPS = BLOCK_THREADS // 32
TILE_COLUMNS = 2 * HALF_TILE
LARGE_BYTES = 4 << 20  # of dense weights
NARROW_MODEL = 1024  # up to this hidden size, all the layers of a usual decoder are held
RESIDENT_BLOCKS = 264  # two on each multiprocessor of an H100


class Shares(NamedTuple):
    """The fields are those of `ProductShares` in C."""

    tile_warps: int
    warp_tiles: int
    stages: int
    holds: int = 0
    is_late: int = 0


def images(program: Program, stem: str, architectures: Sequence[int]) -> Iterator[Image]:
    """The names of the region's own kernels start with `stem`."""
    whole, source = program.low.product, device_source(program, stem)
    file, entries = ("product.cu", PRODUCT_ENTRIES) if whole else ("rows.cu", ROW_ENTRIES)
    entries = tuple(stem + entry for entry in entries)
    for number in architectures:
        settings = _settings(program, whole, number) if whole else ()
        yield Image(FOLDER / file, entries, number, ir.DataType.UNDEFINED, settings, source)
    if whole and whole.quantisation and HOPPER in architectures:  # one serves all layers of a format
        lines = ["", "struct Format {", *format_members(whole), "};", "WIDE_KERNELS(Format)", ""]
        yield Image(FOLDER / "wide.cu", WIDE_ENTRIES, HOPPER, ir.DataType.FLOAT16, (), "\n".join(lines))


def _settings(program: Program, whole: Product, architecture: int) -> tuple[tuple[str, int], ...]:
    has_norm = any(part.threads > 1 for part in program.before)
    can_hold = whole.quantisation and architecture >= HOPPER
    if can_hold and (small := _holding(whole, has_norm)):
        few, more = small, small
    else:
        few, more = _streaming(whole, architecture)

    # Kernels that start far ahead take room from the one that runs, which pays only for large dense weights.
    # But a held layer with no norm ends so soon that the next, if held too, would have no time to unpack.
    is_late = bool(whole.quantisation) or 2 * whole.columns * whole.depth < LARGE_BYTES
    next_needs_time = few.holds and not has_norm and whole.columns <= NARROW_MODEL
    both = {
        "FEW": few._replace(is_late=int(is_late and not next_needs_time)),
        "MORE": more._replace(is_late=int(is_late)),
    }
    return tuple((f"{rows}_{k.upper()}", n) for rows, own in both.items() for k, n in own._asdict().items())


def _holding(whole: Product, has_norm: bool) -> Shares | None:
    """For a layer whose weights all fit the registers, where they can wait while earlier kernels run."""
    for warps in (1, 2, 4, WARPS):
        blocks = -(-whole.columns // TILE_COLUMNS) * warps // WARPS
        most_terms = 384 if warps == WARPS and not has_norm else 256  # of one warp, with four in a register
        if whole.depth <= warps * most_terms and (blocks >= 90 or warps == WARPS):
            return Shares(warps, 1, stages=6, holds=1) if blocks <= RESIDENT_BLOCKS else None
    return None


def _streaming(whole: Product, architecture: int) -> tuple[Shares, Shares]:
    """For a few rows, which do best with two blocks for each multiprocessor, and for more.

    Each block needs a copy of the rows, so more rows do best with fewer blocks. Long ones take two blocks.
    """
    packed, tiles = whole.quantisation, -(-whole.columns // TILE_COLUMNS)
    is_roomy = architecture in ROOMY_ARCHITECTURES
    table_bytes = (
        TILE_COLUMNS * (2 * whole.depth // packed.block_size + whole.zero_point_bytes) if packed else 0
    )
    most_table_bytes = (48 if is_roomy else 24) << 10

    def with_at_least(blocks: int) -> Shares:
        fitting = (n for n in (8, 4, 2) if tiles >= n * blocks and n * table_bytes <= most_table_bytes)
        warps = WARPS // next(fitting, 1)
        if architecture < AMPERE:  # its copies wait for their data, and a block has only 64 KiB
            return Shares(warps, 1, stages=2)
        if not packed:  # these do better with a longer ring, where two blocks still fit a multiprocessor
            return Shares(warps, 1, stages=12 if is_roomy else 8)
        if warps == WARPS:
            return Shares(warps, 1, stages=4)
        # Two tiles share each load of the rows. A ring that holds all their weights is worth its room.
        return Shares(2 * warps, 2, stages=4 if whole.depth * packed.bits <= 4096 * warps else 2)

    more = 90 if not packed else 50 if whole.depth > 4096 else 100
    return with_at_least(224), with_at_least(more)
