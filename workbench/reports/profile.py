"""A profile in words and tables."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from workbench.measure.profiles import Kernel, ModelProfile, Profile, Slowdown
from workbench.reports import sentences
from workbench.reports.document import Block, Document, Heading, Span, notes, point
from workbench.reports.sentences import duration
from workbench.reports.tables import Table

ROWS = 8
NAMED = 3
UNSTEADY = 5  # a median over the best time


def describe(profile: Profile, most: int = ROWS) -> Document:
    points = []
    for name, side in profile.sides.items():
        points.append(point(f"{name.capitalize()}:" if profile.after else f"{profile.model}:", _totals(side)))
    if waiting := _held_up(profile):
        words = (
            f"{waiting.node} has a median of {duration(waiting.ms)}, but {duration(waiting.best_ms)} at "
            "best. It was likely waiting for a thread: profile again on an idle machine."
        )
        points.append(point("Unsteady:", words, "error"))
    if slower := profile.slowdowns:
        more = f", and {len(slower) - NAMED} more" if slower[NAMED:] else ""
        points.append(point("Slower:", f"{', '.join(map(_slowdown, slower[:NAMED]))}{more}.", "fail"))
    for name, side in profile.sides.items():
        where = f" {name}" if profile.after else ""
        if side.fallbacks:
            points.append(point(f"On the CPU{where}:", _fallbacks(side.fallbacks), "error"))
        if side.copies:
            points.append(point(f"Copies{where}:", _copies(side.copies), "error"))
    if profile.provider != "cpu" and not any(
        side.fallbacks or side.copies for side in profile.sides.values()
    ):
        points.append(
            point("Placement:", "no node fell back to the CPU, and none copies between host and device.")
        )
    method = (
        f"{sentences.measured_on(profile.environment, profile.recorded)}, at {sentences.dims(profile.dims)}. "
        f"Median of {profile.before.runs} profiled runs; {profile.method}."
    )
    blocks: list[Block] = [
        operators_table(profile, most),
        nodes_table(profile, most),
        *notes(method, *profile.notes),
    ]
    for name, other in profile.other_graphs.items():
        times = " to ".join(duration(side.wall_ms) for side in other.sides.values())
        points.append(
            point(f"{name}:", f"{times} for a whole run, beside the main graph. Its nodes are below.")
        )
        part = describe(
            replace(other, model=name, notes=tuple(n for n in other.notes if n not in profile.notes)), most
        )
        blocks += [Heading(name), *map(_unlinked, part.blocks)]
    return Document([*points, *blocks], "Where the time goes")


def _unlinked(block: Block) -> Block:
    """The widget draws only the main graph, where another node may have the same name."""
    return (
        replace(block, rows=[list(map(str, row)) for row in block.rows])
        if isinstance(block, Table)
        else block
    )


def longest(times: Sequence[Mapping[str, float]]) -> list[str]:
    """The keys of all, by their longest time in any."""
    keys = dict.fromkeys(key for side in times for key in side)
    return sorted(keys, key=lambda key: -max(side.get(key, 0) for side in times))


def operators_table(profile: Profile, most: int = ROWS) -> Table:
    sides = profile.sides.values()
    times, counts = (
        [side.by_operator for side in sides],
        [Counter(k.op_type for k in side.kernels) for side in sides],
    )
    order = longest(times)
    nodes = {key: " → ".join(dict.fromkeys(f"{count[key]:,}" for count in counts)) for key in order}
    return _table(profile, ("operator", "nodes"), times, nodes, most)


def nodes_table(profile: Profile, most: int = ROWS) -> Table:
    kinds: dict[str, list[str]] = {}
    for side in profile.sides.values():
        ran: dict[str, list[Kernel]] = {}
        for kernel in sorted(side.kernels, key=lambda kernel: -kernel.ms):
            ran.setdefault(profile.listed_under.get(kernel.node, kernel.node), []).append(kernel)
        for node, (first, *others) in ran.items():
            kind = first.op_type + " on the CPU" * (first.on_cpu and side.on_gpu)
            kinds.setdefault(node, []).append(f"{kind} and {len(others)} more" if others else kind)
    times = profile.by_rewrite
    ran_as: dict[str, str] = {
        Span(node, node=node): " → ".join(dict.fromkeys(kinds[node])) for node in longest(times)
    }
    return _table(profile, ("node", "runs as"), times, ran_as, most)


def _table(
    profile: Profile,
    titles: tuple[str, str],
    times: Sequence[Mapping[str, float]],
    about: dict[str, str],
    most: int,
) -> Table:
    def figures(keys: Sequence[str]) -> list[str]:
        sums = [
            sum(side[k] for k in keys if k in side) if side.keys() & set(keys) else None for side in times
        ]
        if profile.after:
            return [*map(duration, sums), sentences.signed_duration((sums[1] or 0) - (sums[0] or 0))]
        return [duration(sums[0]), f"{(sums[0] or 0) / (profile.before.total_ms or 1):.0%}"]

    order = list(about)
    rows = [[key, about[key], *figures([key])] for key in order[:most]]
    if rest := order[most:]:
        rows.append([f"and {len(rest):,} more", "", *figures(rest)])
    header = [*titles, *(("before", "after", "change") if profile.after else ("time", "share"))]
    return Table(header, rows, numbers=range(2, len(header)))


def _totals(side: ModelProfile) -> str:
    device = f", {sentences.size(side.device_bytes)} on the device" if side.device_bytes else ""
    return (
        f"{duration(side.total_ms)} in {sentences.count(len(side.kernels), 'node')}; "
        f"a whole run takes {duration(side.wall_ms)}. "
        f"Peak memory: {sentences.size(side.host_bytes)} on the host{device}."
    )


def _held_up(profile: Profile) -> Kernel | None:
    """On a busy host, the first node of a run that needs the other threads is charged for waking them."""
    suspects = (
        kernel
        for side in profile.sides.values()
        for kernel in side.kernels
        if kernel.on_cpu and kernel.ms > max(UNSTEADY * kernel.best_ms, side.total_ms / 5)
    )
    return max(suspects, key=lambda kernel: kernel.ms, default=None)


def _slowdown(one: Slowdown) -> str:
    was = "new" if one.before_ms is None else f"from {duration(one.before_ms)}"
    return f"{one.node} ({duration(one.after_ms)} at best, {was})"


def _fallbacks(kernels: Sequence[Kernel]) -> str:
    kinds = Counter(kernel.op_type for kernel in kernels).most_common()
    listed = ", ".join(f"{count} {kind}" for kind, count in kinds[:5]) + ", …" * bool(kinds[5:])
    slowest = max(kernels, key=lambda kernel: kernel.ms)
    return (
        f"{sentences.count(len(kernels), 'node')} ({listed}), {duration(sum(k.ms for k in kernels))} in all. "
        f"The longest is {slowest.node}, at {duration(slowest.ms)}."
    )


def _copies(kernels: Sequence[Kernel]) -> str:
    ways = Counter(
        "to the host" if kernel.op_type == "MemcpyToHost" else "to the device" for kernel in kernels
    )
    largest = max(kernels, key=lambda kernel: kernel.output_bytes)
    return (
        f"{' and '.join(f'{count} {way}' for way, count in ways.items())}, "
        f"{sentences.size(sum(k.output_bytes for k in kernels))} in all, which hold the host for "
        f"{duration(sum(k.host_ms for k in kernels))}. The largest is at {largest.node}."
    )
