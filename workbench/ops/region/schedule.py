"""Dividing a region's outputs among blocks and threads.

Outputs that can be walked together form a part, and each part has blocks of its own. A part is a number of
rows of one width. A few threads share a row, and each takes chunks of up to 8 neighbouring elements. With
nothing to reduce, a row is just one chunk.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from workbench.graph.facts import Dim, exact_quotient
from workbench.ops.region.expressions import Element, Expression, Level, Unsupported
from workbench.ops.region.indices import Index, content
from workbench.ops.region.tensors import LOAD, LOAD_VECTOR, Lowering, Rows, Tensor, Traversal

BLOCK_THREADS = 256
MOST_HELD = 4  # chunks of a row in one thread's registers; a longer row is read again for each reduction
MOST_LOADS = 48


@dataclass(frozen=True)
class OutputWrite:
    slot: int
    value: Expression
    offset: Dim  # of the first lane, for a vector
    wanted: Dim
    is_vector: bool = False
    is_per_row: bool = False


@dataclass(frozen=True)
class Part:
    rows: Dim
    chunks: Dim  # in a row
    lanes: int  # in a chunk
    threads: int  # for a row
    held: int | None  # the chunks of one thread, or None where it loops over them
    variables: Mapping[str, Dim]  # by their names in the kernel
    stores: tuple[OutputWrite, ...]


def schedule(
    low: Lowering, outputs: Mapping[int, Tensor], read_product: Callable[[Dim, Dim], Element] | None
) -> list[Part]:
    """`outputs` are by slot."""
    reducing: dict[Rows, dict[int, Tensor]] = {}
    for slot, x in outputs.items():
        if x.reductions:
            reducing.setdefault(_rows_of(x), {})[slot] = x
    plain: dict[Dim, dict[int, Tensor]] = {}
    for slot, x in outputs.items():
        if not x.reductions:
            alike = (group for rows, group in reducing.items() if rows.count * rows.width == x.count)
            (next(alike, None) or plain.setdefault(x.count, {}))[slot] = x
    parts = [_part(low, rows, group, _lanes(rows.width), read_product) for rows, group in reducing.items()]
    return parts + [_plain_part(low, count, group, read_product) for count, group in plain.items()]


def _rows_of(x: Tensor) -> Rows:
    if len(widths := {rows.width for rows in x.reductions}) > 1:
        raise Unsupported("One kernel reduces rows of one width.")
    (width,) = widths
    if Rows(x.count, width) in x.reductions:
        return Rows(x.count, width)
    if (count := exact_quotient(x.count, width)) is None:
        raise Unsupported("The results of a reduction are used in rows of another width.")
    return Rows(count, width)


def _lanes(size: Dim) -> int:
    return next(lanes for lanes in (8, 4, 2, 1) if content(size) % lanes == 0)


def _plain_part(
    low: Lowering,
    count: Dim,
    outputs: Mapping[int, Tensor],
    read_product: Callable[[Dim, Dim], Element] | None,
) -> Part:
    """Chunks may reach across the last axis, as long as each is still one piece of every tensor."""

    def in_chunks(lanes: int) -> Part:
        return _part(low, Rows(exact_quotient(count, lanes) or 0, lanes), outputs, lanes, read_product)

    last_sizes = [next((size for size in x.shape[::-1] if size != 1), 1) for x in outputs.values()]
    sure = min(map(_lanes, last_sizes))
    if _lanes(count) > sure and is_contiguous(low, wide := in_chunks(_lanes(count))):
        return wide
    return in_chunks(sure)


def _part(
    low: Lowering,
    rows: Rows,
    outputs: Mapping[int, Tensor],
    lanes: int,
    read_product: Callable[[Dim, Dim], Element] | None,
) -> Part:
    chunks = exact_quotient(rows.width, lanes) or 0
    row = low.variable(rows.count, Level.ROW)
    chunk, lane = low.variable(chunks, Level.CHUNK), low.variable(lanes, Level.LANE)
    low.traversal = Traversal(rows.width, lanes * chunk + lane, lanes, lane, read_product)
    stores = []
    for slot, x in outputs.items():
        is_per_row = x.count != rows.count * rows.width
        position = row if is_per_row else row * rows.width + low.traversal.column
        stores.append(store_of(low, slot, x, low.unflatten(position, x.shape), is_per_row))
    threads, held = _threads(rows, chunks)
    part = Part(
        rows.count, chunks, lanes, threads, held, {"row": row, "chunk": chunk, "lane": lane}, tuple(stores)
    )
    if sum(e.template in (LOAD, LOAD_VECTOR) for e in needed_by(low, roots(part))) > MOST_LOADS:
        raise Unsupported("Each element would need too many loads.")
    return part


def store_of(low: Lowering, slot: int, x: Tensor, index: Index, is_per_row: bool = False) -> OutputWrite:
    place, wanted = x.write.place(index) if x.write else (index, 1)
    value, offset = low.value(x, index), low.flatten(place, x.stored_shape)
    start = low.vector_start(offset, (x.write.target if x.write else x).count, wanted)
    return OutputWrite(slot, value, offset if start is None else start, wanted, start is not None, is_per_row)


def _threads(rows: Rows, chunks: Dim) -> tuple[int, int | None]:
    """The fewest idle threads, and then the most threads."""
    if not isinstance(chunks, int):
        return (BLOCK_THREADS if isinstance(rows.count, int) and rows.count < 64 else 32), None
    shares = {1 << n: max(1, -(-chunks >> n)) for n in range(BLOCK_THREADS.bit_length())}
    fitting = [(threads, held) for threads, held in shares.items() if held <= MOST_HELD]
    return min(fitting, key=lambda way: (way[0] * way[1], -way[0]), default=(BLOCK_THREADS, None))


def roots(part: Part) -> list[Element]:
    return [x for store in part.stores for x in (store.value, store.offset, store.wanted)]


def needed_by(
    low: Lowering, elements: list[Element], stops: Callable[[Expression], bool] = lambda _: False
) -> list[Expression]:
    """In an order that computes them. Where `stops` holds, the operands are not followed."""
    found: set[Expression] = set()
    pending = [part for element in elements for part in low.parts(element)]
    while pending:
        if (expression := pending.pop()) not in found:
            found.add(expression)
            if not stops(expression):
                pending += (part for operand in expression.operands for part in low.parts(operand))
    return sorted(found, key=lambda expression: expression.number)


def is_contiguous(low: Lowering, part: Part) -> bool:
    """Whether every chunk is loaded and stored in one piece."""
    scattered = any(e.template == LOAD and e.level is Level.LANE for e in needed_by(low, roots(part)))
    return part.lanes > 1 and not scattered and all(s.is_vector or s.is_per_row for s in part.stores)
