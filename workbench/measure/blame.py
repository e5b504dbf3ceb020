"""Reading a trace: which node is to blame for a wrong output, for a NaN or for an overflow."""

from collections.abc import Callable, Iterable

from workbench.measure.probes import Probe, Trace

CARRYING = 0.25  # of the tolerance; an error that is thinned below this has not gone on to the outputs
_BLIND = ("Shape", "Size")
_SELECTING = (*_BLIND, "Split", "Slice", "Gather")  # a right result says little about their input
# A -Inf from any other operator is taken for a mask's.
_SUMMING = (
    *("MatMul", "FusedMatMul", "MatMulNBits", "Gemm", "Einsum", "Conv", "ConvTranspose"),
    *("ReduceSum", "CumSum", "Pow", "Div", "Neg"),
)


def first_divergence(trace: Trace, tolerance: float) -> Probe | None:
    """The first tensor beyond the tolerance whose error goes on to an output that is beyond it too.

    A tensor can differ and do no harm: a rewrite may keep its name, and change its layout or its scale.
    """
    harmless = _absorbed(trace, tolerance)

    def carries(probe: Probe) -> bool:
        is_off = probe.counterpart is None or probe.severity > CARRYING * tolerance
        return is_off and probe.name not in harmless

    wrong = [probe for probe in trace.probes.values() if probe.severity > tolerance]
    if trace.failure:  # the outputs were not reached
        return next(filter(carries, wrong), None)
    suspects = _upstream(trace, (probe for probe in wrong if probe.is_output), carries)
    found = [probe for probe in wrong if probe.name in suspects]
    # A mask or an index may differ by design. Wrong numbers that owe nothing to one are the surer fault.
    doubtful = {probe.name for probe in found if _is_bookkeeping(probe)}
    for probe in trace.probes.values():
        if probe.name in suspects and not doubtful.isdisjoint(probe.reads):
            doubtful.add(probe.name)
    return min(found, key=lambda probe: probe.name in doubtful, default=None)


def leading_to(trace: Trace, probe: Probe) -> set[str]:
    """The tensor, and all that it is computed from."""
    return _upstream(trace, [probe], lambda _: True)


def incoming_error(trace: Trace, probe: Probe) -> float:
    """The largest error among the nearest tensors before this one that could be compared."""
    unpaired = _unseen(trace, probe)
    read = {name for one in unpaired for name in trace.probes[one].reads} - unpaired
    return max((trace.probes[name].severity for name in read if name in trace.probes), default=0.0)


def unseen_nodes(trace: Trace, probe: Probe) -> list[str]:
    """The nodes between this tensor and the nearest compared ones, any of which may be at fault."""
    unseen = _unseen(trace, probe)
    floats = (one for one in trace.probes.values() if one.name in unseen and one.contents.peak is not None)
    return list(dict.fromkeys(one.node for one in floats if one.node != probe.node))


def first_overflow(trace: Trace) -> Probe | None:
    """The first result that is beyond fp16, which the CPU provider hides by computing in fp32."""
    return next((probe for probe in trace.probes.values() if is_overflow(trace, probe)), None)


def is_overflow(trace: Trace, probe: Probe) -> bool:
    if probe.dtype != "float16" or not _has_stray_inf(trace, probe):
        return False
    if probe.counterpart and not probe.counterpart.contents.is_finite:
        return False
    return all(trace.contents(name).is_finite for name in probe.reads)


def first_nonfinite(trace: Trace) -> tuple[Probe | None, bool]:
    """Where NaN or Inf first appears, and whether it goes on to an output.

    A mask's -Inf does not count. What reaches an output comes first, and then what the original lacks.
    """

    def is_stray(probe: Probe) -> bool:
        return bool(probe.contents.nans) or _has_stray_inf(trace, probe)

    spoilt = [probe for probe in trace.probes.values() if not probe.contents.is_finite]
    reaching = _upstream(trace, (p for p in spoilt if p.is_output), lambda p: not p.contents.is_finite)
    for probe in spoilt:
        if probe.name in reaching and (is_stray(probe) or probe.op_type == "Log"):
            return probe, True
    strays = list(filter(is_stray, spoilt))
    new = (probe for probe in strays if probe.counterpart and probe.counterpart.contents.is_finite)
    return first_overflow(trace) or next(new, None) or next(iter(strays), None), False


def _unseen(trace: Trace, probe: Probe) -> set[str]:
    return _upstream(trace, [probe], lambda one: not one.is_comparable)


def _has_stray_inf(trace: Trace, probe: Probe) -> bool:
    if probe.contents.plus_infs:
        return True
    reads_mask = any(trace.contents(name).has_fill for name in probe.reads)
    return bool(probe.contents.minus_infs) and probe.op_type in _SUMMING and not reads_mask


def _upstream(trace: Trace, ends: Iterable[Probe], passes: Callable[[Probe], bool]) -> set[str]:
    """These tensors, and those from which a path leads to them through tensors that all pass."""
    pending = list(ends)
    found = {probe.name for probe in pending}
    while pending:
        probe = pending.pop()
        if probe.op_type in _BLIND and probe.counterpart is None:
            continue
        for earlier in (trace.probes[name] for name in probe.reads if name in trace.probes):
            if earlier.name not in found and passes(earlier):
                found.add(earlier.name)
                pending.append(earlier)
    return found


def _absorbed(trace: Trace, tolerance: float) -> set[str]:
    """Masks, indices and reshaped tensors from which some node has made right numbers all the same.

    All layers read one mask, so it would be the first suspect for a fault in any of them.
    """
    right = [
        probe
        for probe in trace.probes.values()
        if not _is_bookkeeping(probe)
        and probe.severity <= CARRYING * tolerance
        and probe.op_type not in _SELECTING
    ]
    found = _upstream(trace, right, lambda probe: _is_bookkeeping(probe) and probe.op_type not in _BLIND)
    return {name for name in found if trace.probes[name].counterpart and not trace.probes[name].is_output}


def _is_bookkeeping(probe: Probe) -> bool:
    """Whether it is other than plain numbers that can be set against the original's."""
    other = probe.counterpart
    return other is None or not other.same_shape or probe.contents.peak is None or other.contents.has_fill
