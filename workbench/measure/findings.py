"""What a trace says about a node, in words."""

import numpy as np
import onnx_ir as ir

from workbench.graph import walk
from workbench.measure import blame
from workbench.measure.accuracy import finite
from workbench.measure.contributions import ErrorGrowth
from workbench.measure.diagnosis import NodeFault, TensorError
from workbench.measure.probes import Probe, Trace
from workbench.measure.tolerance import FLOAT32


def tensor_error(probe: Probe, tolerance: float) -> TensorError:
    other, held = probe.counterpart, probe.contents
    return TensorError(
        name=probe.name,
        node=probe.node,
        op_type=probe.op_type,
        dtype=probe.dtype,
        before_node=other.node if other else None,
        max_abs=finite(other.difference.max_abs) if other else None,
        rel_l2=finite(other.difference.rel_l2) if other else None,
        problem=other.difference.problem if other else None,
        differs=probe.severity > tolerance,
        peak=held.peak,
        nans=held.nans,
        infs=held.plus_infs + held.minus_infs,
    )


def divergence(trace: Trace, probe: Probe, before: ir.Model, after: ir.Model) -> NodeFault:
    if probe.counterpart is None or blame.is_overflow(trace, probe):
        return NodeFault(probe.node, probe.name, _overflow(probe))
    error, incoming = probe.counterpart.difference, blame.incoming_error(trace, probe)
    if probe.passes_tolerance_at:
        explanation = (
            f"The error builds up in lossy nodes, and this {probe.op_type} adds most: from {incoming:.1e} "
            f"to {error.rel_l2:.1e}. It exceeds the tolerance later, at {probe.passes_tolerance_at}, which "
            "is right on exact inputs."
        )
        return NodeFault(probe.node, probe.name, explanation)
    how = error.in_words
    if probe.severity > error.severity:
        how = max(error.small_parts, key=lambda part: part.rel_l2).in_words
    elif not error.problem and error.severity > error.rel_l2 and not error.is_discrete:
        how += f", and in single elements by up to {error.max_abs:.3g}"
    came = f"off by at most {incoming:.1e}" if incoming else "exact"
    sentences = [f"This {probe.op_type}'s result {how}, where the tensors before it are {came}."]
    if incoming > probe.severity / 2:
        sentences.append("So the error has built up on the way, and first exceeds the tolerance here.")
        return NodeFault(probe.node, probe.name, " ".join(sentences))
    if probe.is_restored:
        sentences.append("It was compared after being quantised and restored.")
    elif change := _change(_node(before, probe.counterpart.node), _node(after, probe.node)):
        sentences.append(change)
    if unseen := blame.unseen_nodes(trace, probe):
        more = f" and {len(unseen) - 1:,} more before it" if unseen[1:] else ""
        sentences.append(f"The fault may also lie in {unseen[-1]}{more}, whose results the original lacks.")
    return NodeFault(probe.node, probe.name, " ".join(sentences))


def entry(first: ErrorGrowth) -> NodeFault:
    came = f"from {first.incoming:.1e}" if first.incoming > FLOAT32 else "from rounding alone"
    explanation = f"At this {first.op_type} the error grows {came} to {first.rel_l2:.1e}."
    return NodeFault(first.node, first.tensor, explanation)


def nonfinite(trace: Trace, probe: Probe, reaches_output: bool, model: ir.Model) -> NodeFault:
    if blame.is_overflow(trace, probe):
        return NodeFault(probe.node, probe.name, _overflow(probe))
    held = probe.contents
    counts = {"NaN": held.nans, "Inf": held.plus_infs + held.minus_infs}
    what = " and ".join(f"{count:,} {kind}" for kind, count in counts.items() if count)
    sentences = [f"This {probe.op_type} gives {what}{_source(trace, probe, model)}."]
    if probe.counterpart and not probe.counterpart.contents.is_finite:
        sentences.append("So does the reference.")
    sentences.append("Those values reach an output." if reaches_output else "Those values reach no output.")
    return NodeFault(probe.node, probe.name, " ".join(sentences))


def _overflow(probe: Probe) -> str:
    count = probe.contents.plus_infs + probe.contents.minus_infs
    peak = probe.counterpart and probe.counterpart.contents.peak
    true_size = f" The original's values reach {peak:,.0f}." if peak else ""
    return f"This {probe.op_type} gives {count:,} Inf from finite inputs: fp16 ends at 65,504.{true_size}"


def _source(trace: Trace, probe: Probe, model: ir.Model) -> str:
    for name in probe.reads:
        if not (held := trace.contents(name)).is_finite:
            return f", reading {name}, which holds {'NaN' if held.nans else 'Inf'}"
    node = _node(model, probe.node)
    for value in filter(None, node.inputs if node else ()):
        tensor = walk.stored_tensor(value)
        if tensor is not None and tensor.dtype.is_floating_point() and not np.isfinite(tensor.numpy()).all():
            return f", reading the weight {value.name}, which is not finite"
    return " from finite inputs"


def _node(model: ir.Model, name: str) -> ir.Node | None:
    return next((node for node in walk.nodes(model.graph) if node.name == name), None)


def _change(before: ir.Node | None, after: ir.Node | None) -> str | None:
    """How the node differs from the original's, where that is plain to see."""
    if before is None or after is None:
        return None
    if before.op_type != after.op_type:
        return f"In the original it is the result of {before.op_type}."
    for theirs, mine in zip(before.inputs, after.inputs, strict=False):
        want, got = (walk.stored_tensor(value) if value else None for value in (theirs, mine))
        if mine and want is not None and got is not None and want.shape == got.shape and want is not got:
            with np.errstate(over="ignore"):  # rounding to fp16 is no fault
                count = int((got.numpy() != want.numpy().astype(got.numpy().dtype)).sum())
            if count:
                share = f"{count:,} of {got.size:,} elements"
                return f"Its weight {mine.name} differs from the original's in {share}."
    for name in dict.fromkeys((*before.attributes, *after.attributes)):
        was, now = (getattr(node.attributes.get(name), "value", "unset") for node in (before, after))
        if isinstance(now, int | float | str | tuple | list) and was != now:
            return f"Its attribute {name} is {now}, and was {was}."
    return None
