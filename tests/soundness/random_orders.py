"""A seeded random network, and near misses of it, under a random order of lossless passes."""

from collections import Counter

import numpy as np
import onnx

import workbench as wb
from tests.soundness.judging import LOSSLESS, difference, fault_in_file, session
from tests.soundness.near_misses import graphs_of, nearly
from tests.soundness.random_layers import LayerWriter

NEAR_MISSES = 3
FAMILIES = {text.partition(":")[0]: [] for text in LOSSLESS}
for text in LOSSLESS:
    FAMILIES[text.partition(":")[0]].append(text)


def check_seed(seed, counts: Counter):
    """The faults. `counts` gets how many models ran, and how many each pass rewrote."""
    writer = LayerWriter(seed)
    proto, random = writer.model(steps=writer.pick(2, 4, 8)), writer.random
    sizes = [{name: writer.pick(1, 2, 4, 4, 5) for name in "bnp"} for _ in range(2)]
    feeds = [_feed(writer.inputs, given, random) for given in sizes]
    if writer.pick(True, False, False):  # then any size may turn out to be 1, and be broadcast
        for dim in (dim for value in proto.graph.input for dim in value.type.tensor_type.shape.dim):
            dim.ClearField("dim_param")
        narrow = {
            name: [writer.pick(1, s) if s in sizes[0] else s for s in shape]
            for name, shape in writer.inputs.items()
        }
        if not writer.has_masks:  # flash-decoding takes a mask to be no larger than its scores
            feeds.append(_feed(narrow, sizes[0], random))
    faults = []
    # It also takes a guard against NaN to be for masked rows, and a near miss may make any score NaN.
    guarded = any(node.op_type == "IsNaN" for graph in graphs_of(proto.graph) for node in graph.node)
    for number in range(1 if guarded else 1 + NEAR_MISSES):
        variant = _runnable_near_miss(proto, feeds[0], random) if number else proto
        if variant and (fault := check_model(variant, feeds, random, counts)):
            faults.append(f"seed {seed}, {f'near miss {number}' if number else 'as written'}, {fault}")
    return faults


def check_model(proto, feeds, random, counts):
    before = [(feed, outputs) for feed, outputs in zip(feeds, _outputs(proto, feeds), strict=True) if outputs]
    if not before:
        return None
    counts["models"] += 1
    if random.random() < 0.3:  # ONNX Runtime shares buffers by the shapes that a file records
        proto = onnx.shape_inference.infer_shapes(proto)
    model, order = wb.load(proto), _order(proto, before[0][0], random)
    for position, chosen in enumerate(order):
        try:
            model = model.apply(chosen)
        except Exception as error:
            return f"{_listed(order[: position + 1])}: {type(error).__name__}: {error}"
    counts.update({step.name for step in model.steps if step.rewritten})
    before = before[:1] if any(isinstance(chosen, wb.FixDims) for chosen in order) else before
    fault = None
    while model.steps and (found := _fault(proto, model.to_proto(), before)):  # back to the first that fails
        fault, model = f"{_listed(order[: len(model.steps)])}: {found}", model.parent
    return fault


def _listed(passes):
    return " ".join(map(str, passes))


def _order(proto, feed, random):
    """Each pass once, and some again."""
    names = [*FAMILIES, *random.choice(list(FAMILIES), 2)]
    order = [str(random.choice(FAMILIES[name])) for name in random.permutation(names)]
    free = {
        dim.dim_param or f"{value.name}[{axis}]": feed[value.name].shape[axis]
        for value in proto.graph.input
        for axis, dim in enumerate(value.type.tensor_type.shape.dim)
        if not dim.HasField("dim_value") and value.name in feed
    }
    if random.random() < 0.4:
        pinned = {name: size for name, size in free.items() if random.random() < 0.7}
        order.insert(random.integers(len(order)), wb.FixDims(pinned))
    return order


def _fault(source, result, before):
    if fault := fault_in_file(source, result):
        return fault
    try:
        running = session(result)
        after = [running.run(None, feed) for feed, _ in before]
    except Exception as error:  # its exceptions share no base class
        return f"it no longer runs: {error}"
    for outputs, (feed, wanted) in zip(after, before, strict=True):
        for index, (got, want) in enumerate(zip(outputs, wanted, strict=True)):
            if (fault := difference(got, want)) and not _is_ill_conditioned(source, feed, index, got, want):
                return f"{source.graph.output[index].name}: {fault}"
    return None


@np.errstate(all="ignore")
def _is_ill_conditioned(source, feed, index, got, want):
    """Whether the original's own result moves as far when its numbers are off by a few roundings."""
    if want.dtype.kind != "f" or (got.dtype, got.shape) != (want.dtype, want.shape):
        return False
    random, moved = np.random.default_rng(0), np.zeros(want.shape)
    for _ in range(8):
        shaken = {
            name: (x * (1 + 16 * np.finfo(x.dtype).eps * random.normal(size=x.shape))).astype(x.dtype)
            for name, x in feed.items()
            if x.dtype.kind == "f"
        }
        moved = np.maximum(moved, np.abs(session(source).run(None, feed | shaken)[index] - want))
    steady = np.isfinite(moved)  # where the original gives no number, there is none to keep
    error = np.abs(got[steady] - want[steady]).max(initial=0)
    return error <= 4 * moved[steady].max(initial=0) or not difference(got[steady], want[steady])


def _feed(shapes, sizes, random):
    return {
        name: random.uniform(-2, 2, [sizes.get(size, size) for size in shape]).astype(np.float32)
        for name, shape in shapes.items()
    }


def _outputs(proto, feeds):
    """None for each feed that the model does not take."""
    try:
        running = session(proto)
    except Exception:
        return [None] * len(feeds)
    return [_run(running, feed) for feed in feeds]


def _run(running, feed):
    try:
        return running.run(None, feed)
    except Exception:
        return None


def _runnable_near_miss(proto, feed, random):
    """One whose change shows in its outputs, and so lies in no branch that fails whenever it is taken."""
    original = _outputs(proto, [feed])[0]
    for _ in range(6):
        variant = nearly(proto, random)
        for graph in graphs_of(variant.graph):
            del graph.value_info[:]
        if original and (outputs := _outputs(variant, [feed])[0]) and difference(outputs, original):
            for value, array in zip(variant.graph.output, outputs, strict=True):
                shape = value.type.tensor_type.shape
                shape.ClearField("dim")
                shape.SetInParent()
                for _ in range(array.ndim):
                    shape.dim.add()
            return variant
    return None
