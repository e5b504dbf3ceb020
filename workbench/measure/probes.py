"""Looking inside a run: what each tensor holds, and how far it is from the original's."""

import operator
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from workbench.errors import RunError
from workbench.graph import pieces, walk
from workbench.graph.facts import Facts
from workbench.measure import pairing, small_parts
from workbench.measure.accuracy import FILL, Difference, difference, output_difference
from workbench.measure.stepping import Stepper, as_it_runs
from workbench.measure.user_inputs import cast
from workbench.progress import Progress
from workbench.runtime.sessions import Target
from workbench.runtime.stored import Stored

Run = tuple[Target, Stored]


@dataclass(frozen=True)
class Contents:
    """What a tensor of floats holds. Any other has the defaults."""

    peak: float | None = None  # the largest finite magnitude
    nans: int = 0
    plus_infs: int = 0
    minus_infs: int = 0
    has_fill: bool = False  # numbers as low as a mask's

    @property
    def is_finite(self) -> bool:
        return not (self.nans or self.plus_infs or self.minus_infs)


@dataclass(frozen=True)
class Counterpart:
    """A tensor's equal in the original."""

    name: str
    node: str
    contents: Contents
    difference: Difference
    same_shape: bool


@dataclass(frozen=True)
class Probe:
    """One tensor of the model that is looked into."""

    name: str
    node: str
    op_type: str
    dtype: str
    reads: tuple[str, ...]
    is_output: bool
    contents: Contents
    counterpart: Counterpart | None
    is_restored: bool = False  # the node's result, after it has been quantised and dequantised
    passes_tolerance_at: str | None = None  # a later, exact node, in whose place this one is blamed

    @property
    def severity(self) -> float:
        if self.counterpart is None:
            return 0.0
        error = self.counterpart.difference
        return max([error.severity, *(part.rel_l2 / small_parts.FACTOR for part in error.small_parts)])

    @property
    def is_comparable(self) -> bool:
        return self.counterpart is not None and self.counterpart.same_shape


@dataclass(frozen=True)
class Trace:
    inputs: dict[str, Contents]
    probes: dict[str, Probe]  # by name, in order of execution
    by_structure: bool = False  # how tensors were paired, if not by name
    failure: str | None = None  # why it ends early

    def contents(self, name: str) -> Contents:
        return self.probes[name].contents if name in self.probes else self.inputs.get(name, Contents())


def trace(progress: Progress, run: Run, original: Run | None) -> Trace:
    """Step through the model, with the original in tow. This runs in the worker."""
    mine, theirs = stepper(run), original and stepper(original)
    pairs, by_structure = pairing.pair(theirs.order, mine.order) if theirs else ({}, False)
    lengthened = bool(run[0].in_place)
    awaited, held = Counter(pairs.values()), dict[ir.Value, Any]()
    probes: dict[str, Probe] = {}
    failure = None
    try:
        for results in mine.advance(mine.order):
            progress.report("Looking at every tensor", min(1.0, len(probes) / len(mine.order)))
            makers = (node for value in results if value in pairs and (node := pairs[value].producer()))
            for found in theirs.advance(makers) if theirs else ():
                held |= {value: array for value, array in found.items() if awaited[value]}
            for value, array in results.items():
                other = pairs.get(value)
                counterpart = _counterpart(other, array, held[other], lengthened) if other else None
                if other:
                    awaited[other] -= 1
                probes[value.name or ""] = _probe(value, array, other, counterpart)
            held = {value: array for value, array in held.items() if awaited[value]}
            results.clear()  # before the next piece runs
    except RunError as error:
        failure = str(error)
    return Trace(
        {name: contents(array) for name, array in run[1].read().items()}, probes, by_structure, failure
    )


def own_error(progress: Progress, run: Run, original: Run, trace: Trace, probe: Probe) -> float:
    """How far off the tensor is when it is computed from the original's nearest ones. In the worker."""
    mine, theirs = stepper(run), stepper(original)
    named, others = ({v.name: v for node in one.order for v in node.outputs} for one in (mine, theirs))

    def equal(value: ir.Value) -> ir.Value | None:
        seen = trace.probes.get(value.name or "")
        return others[seen.counterpart.name] if seen and seen.counterpart and seen.is_comparable else None

    def is_known(value: ir.Value) -> bool:
        node = value.producer()
        return node not in (None, result.producer()) and all(map(equal, node.outputs if node else ()))

    result = named[probe.name]
    read = (v for node in pieces.ancestors([result], is_known) for v in pieces.computed_reads(node))
    pairs = {value: other for value in (result, *filter(is_known, read)) if (other := equal(value))}
    if result not in pairs:
        return probe.severity
    arrays = theirs.values(pairs.values())
    want = arrays[pairs.pop(result)]
    mine.assume({v: cast(arrays[other], _dtype(trace.probes[v.name or ""])) for v, other in pairs.items()})
    return difference(common_part(mine.values([result])[result], want), want).severity


def _dtype(probe: Probe) -> ir.DataType | None:
    return ir.DataType.from_numpy(np.dtype(probe.dtype)) if probe.contents.peak is not None else None


def stepper(run: Run) -> Stepper:
    target, feed = run[0], run[1].read()
    return Stepper(as_it_runs(target, feed), target, feed)


def contents(array: Any) -> Contents:
    if not (isinstance(array, np.ndarray) and array.dtype.kind in "fV"):
        return Contents()
    wide = array if array.dtype.itemsize >= 4 else array.astype(np.float32)
    low, high = float(wide.min(initial=0)), float(wide.max(initial=0))
    if np.isfinite([low, high]).all():
        return Contents(max(abs(low), high), has_fill=low <= FILL)
    nans, plus, minus = (int(test(wide).sum()) for test in (np.isnan, np.isposinf, np.isneginf))
    peak = float(np.abs(wide[np.isfinite(wide)]).max(initial=0))
    return Contents(peak, nans, plus, minus, bool((wide <= FILL).any()))


def _probe(value: ir.Value, array: Any, other: ir.Value | None, counterpart: Counterpart | None) -> Probe:
    node = value.producer()
    assert node is not None
    layer = other and pairing.layer_behind(value, other)
    return Probe(
        name=value.name or "",
        node=(layer or node).name or "",
        op_type=(layer or node).op_type,
        dtype=str(getattr(array, "dtype", "sequence")),
        reads=tuple(read.name or "" for read in pieces.computed_reads(node)),
        is_output=value.is_graph_output(),
        contents=contents(array),
        counterpart=counterpart,
        is_restored=layer is not None,
    )


def _counterpart(value: ir.Value, got: Any, want: Any, lengthened: bool) -> Counterpart:
    node, held = value.producer(), contents(want)
    assert node is not None
    got = common_part(got, want) if lengthened else got
    is_array = isinstance(got, np.ndarray) and isinstance(want, np.ndarray)
    same_shape = not is_array or got.shape == want.shape
    if is_array and same_shape and held.has_fill and not value.is_graph_output() and got.dtype.kind in "fV":
        masked = (got <= FILL) & (want <= FILL)  # -1e4 hides a key as well as -1e38 does
        got, want = (np.where(masked, np.zeros((), side.dtype), side) for side in (got, want))
    is_same = is_array and got.dtype == want.dtype and np.array_equal(got, want)
    measure = output_difference if value.is_graph_output() else difference
    found = Difference() if is_same else measure(got, want)
    return Counterpart(value.name or "", node.name or "", held, found, same_shape)


def common_part(got: Any, want: Any) -> Any:
    """`static-cache` lengthens tensors; where one is a longer form of the other, their starts must agree."""
    if not (isinstance(got, np.ndarray) and isinstance(want, np.ndarray)) or got.ndim != want.ndim:
        return got
    is_longer = got.ndim and all(map(operator.ge, got.shape, want.shape))
    return got[tuple(map(slice, want.shape))] if is_longer else got


def narrows(before: ir.Model, after: ir.Model) -> bool:
    """Whether `after` computes in fp16, and `before` does not."""

    def halves(model: ir.Model) -> Iterator[ir.Node]:
        facts = Facts(model)
        for node in walk.nodes(model.graph):
            if not walk.is_op(node, "Constant") and ir.DataType.FLOAT16 in map(facts.dtype, node.outputs):
                yield node

    already = list(halves(before))
    if not all(walk.is_op(node, "Cast") for node in already):
        return False
    known = {node.outputs[0].name for node in already}
    return any(node.outputs[0].name not in known for node in halves(after))
