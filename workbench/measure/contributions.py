"""Reading a trace: at which nodes the error grows."""

from collections.abc import Collection
from dataclasses import dataclass

from workbench.measure.pairing import QUANTIZERS
from workbench.measure.probes import Probe, Trace
from workbench.measure.tolerance import FLOAT32, WIDEST


@dataclass(frozen=True)
class ErrorGrowth:
    """The relative L2 error before a node and after it."""

    node: str
    op_type: str
    tensor: str  # the node's result, or the next one that the original has too
    incoming: float
    rel_l2: float
    added: float


def contributions(trace: Trace, lossy: Collection[str]) -> list[ErrorGrowth]:
    """In order of execution. Where nodes are known to be `lossy`, only those count.

    An exact node can enlarge an error that it is given, as a Softmax does, and is not to blame for that.
    """
    errors: dict[str, float] = {}  # of each tensor, or of the nearest compared ones before it
    sources: dict[str, Probe] = {}  # the last lossy node since those
    found: dict[str, ErrorGrowth] = {}
    for probe in trace.probes.values():
        if probe.op_type in ("Shape", "Size"):
            continue
        incoming = max((errors.get(name, 0.0) for name in probe.reads), default=0.0)
        source = _source(probe, [sources[name] for name in probe.reads if name in sources], lossy)
        if (error := _error(probe)) is None:
            errors[probe.name] = incoming
            sources |= {probe.name: source} if source else {}
            continue
        errors[probe.name] = error
        if not lossy and error < WIDEST:  # more than that, from no lossy node, is a name with a new meaning
            source = probe
        if source and error - incoming > (found[source.node].added if source.node in found else FLOAT32):
            found[source.node] = ErrorGrowth(
                source.node, source.op_type, probe.name, incoming, error, error - incoming
            )
    return list(found.values())


def _source(probe: Probe, earlier: list[Probe], lossy: Collection[str]) -> Probe | None:
    """What quantising loses is put down to the layer that it serves."""
    layers = [one for one in earlier if _is_layer(one)]
    if probe.node in lossy and _is_layer(probe):
        return probe
    return layers[0] if layers else probe if earlier or probe.node in lossy else None


def _is_layer(probe: Probe) -> bool:
    """Whether it does more than quantise, or prepare a weight."""
    return probe.op_type not in QUANTIZERS and bool(probe.reads)


def _error(probe: Probe) -> float | None:
    """None unless it holds plain numbers that can be set against the original's."""
    other = probe.counterpart
    if other is None or other.difference.problem or probe.contents.peak is None:
        return None
    return other.difference.rel_l2
