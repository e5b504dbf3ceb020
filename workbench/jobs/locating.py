"""Finding the node to blame for an output that fails."""

import contextlib
from dataclasses import replace

from workbench.errors import RunError
from workbench.jobs.runner import Runner
from workbench.measure import blame, lossy_nodes, probes
from workbench.measure.contributions import contributions
from workbench.measure.probes import Probe, Run, Trace
from workbench.model import Model
from workbench.progress import Progress


def lossy_names(before: Model, after: Model) -> set[str]:
    return {node.name or "" for node in lossy_nodes.newly_quantized(before.ir, after.ir)}


def culprit(
    runner: Runner,
    runs: tuple[Run, Run | None],
    trace: Trace,
    tolerance: float,
    lossy: set[str],
    progress: Progress,
) -> Probe | None:
    """The first divergence, unless that is an exact node which only passes on what lossy ones have lost."""
    found, (run, original) = blame.first_divergence(trace, tolerance), runs
    if found is None or not lossy or found.node in lossy or original is None:
        return found
    earlier = blame.leading_to(trace, found)
    candidates = [one for one in contributions(trace, lossy) if one.tensor in earlier]
    own = [one for one in candidates if one.tensor == found.name]
    if not candidates:
        return found
    if not own:
        with contextlib.suppress(RunError):
            alone = runner.worker.call(probes.own_error, progress, run, original, trace, found)
            if alone > blame.CARRYING * tolerance:
                return found
    most = max(own or candidates, key=lambda one: one.added)
    crossing = None if own else found.node
    return replace(
        trace.probes[most.tensor], node=most.node, op_type=most.op_type, passes_tolerance_at=crossing
    )
