"""Computing one node from constant inputs: in NumPy where that is exact, else in ONNX Runtime."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx

from workbench.graph.arrays import Array
from workbench.graph.facts.moves import MOVES
from workbench.graph.facts.onnx_rules import as_proto
from workbench.graph.facts.site import NO_ANSWER, Known, Site, Unknown, needed, numbers

RANDOM = frozenset(
    [
        "Bernoulli",
        "Dropout",
        "Multinomial",
        "RandomNormal",
        "RandomNormalLike",
        "RandomUniform",
        "RandomUniformLike",
    ]
)
MOST_COMPUTED = 2**27  # elements in one tensor

_UFUNCS: dict[str, Callable[..., Any]] = {
    "Abs": np.abs,
    "Add": np.add,
    "And": np.logical_and,
    "Ceil": np.ceil,
    "Equal": np.equal,
    "Floor": np.floor,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Max": lambda *operands: functools.reduce(np.maximum, operands),
    "Min": lambda *operands: functools.reduce(np.minimum, operands),
    "Mul": np.multiply,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Or": np.logical_or,
    "Reciprocal": np.reciprocal,
    "Sqrt": np.sqrt,
    "Sub": np.subtract,
    "Where": np.where,
}


def evaluate(site: Site, arrays: Sequence[Array | None], results: Sequence[Known]) -> Sequence[Array | None]:
    """The node's outputs, given what inference says of them. None where they cannot be had."""
    try:
        with np.errstate(all="ignore"):
            found = _with_numpy(site, arrays, results[0])
    except NO_ANSWER:
        return [None] * len(results)
    return _with_runtime(site, arrays, len(results)) if found is None else [found]


def _with_numpy(site: Site, arrays: Sequence[Array | None], result: Known) -> Array | None:
    if result.dtype is None or result.shape is None or site.attribute("broadcast"):
        return None
    if not all(isinstance(dim, int) for dim in result.shape):
        return None
    op_type, dtype, shape = site.node.op_type, result.dtype.numpy(), numbers(result.shape)
    given = [array for array in arrays if array is not None]
    if op_type in MOVES:
        found = MOVES[op_type](site, lambda index: needed(arrays[index]), shape)
    elif op_type in _UFUNCS:
        found = _UFUNCS[op_type](*given)
    elif op_type in ("Div", "Mod"):
        found = _divide(site, *given)
    elif op_type in ("Cast", "CastLike") and _casts_plainly(given[0].dtype) and _casts_plainly(dtype):
        found = given[0]
    elif op_type == "ConstantOfShape":
        fill = site.attribute("value")
        found = np.broadcast_to(np.zeros((), dtype) if fill is None else fill.numpy().reshape(()), shape)
    elif op_type == "Range" and dtype.kind == "i":
        found = np.arange(*(array.item() for array in given), dtype=dtype)
    else:
        return None
    return np.asarray(found).astype(dtype, copy=False)


def _casts_plainly(dtype: np.dtype[Any]) -> bool:
    return (dtype.kind in "biuf" and dtype.isbuiltin == 1) or dtype.name == "bfloat16"


def _divide(site: Site, a: Array, b: Array) -> Array:
    whole = a.dtype.kind in "iu"
    if whole and not b.all():
        raise Unknown
    if site.node.op_type == "Mod":
        return np.asarray(np.fmod(a, b) if site.attribute("fmod") else np.mod(a, b))
    if not whole:
        return np.asarray(a / b)
    # ONNX rounds towards zero, NumPy down.
    return np.asarray(a // b if a.min(initial=0) == b.min(initial=0) == 0 else (a - np.fmod(a, b)) // b)


def _with_runtime(site: Site, arrays: Sequence[Array | None], count: int) -> Sequence[Array | None]:
    """ONNX's reference evaluator gives several operators their newest meaning in older opsets too."""
    import onnxruntime as ort

    node = as_proto(site)
    stored = [onnx.numpy_helper.from_array(a, f"x{i}") for i, a in enumerate(arrays) if a is not None]
    wanted = [name for name in node.output if name]
    graph = onnx.helper.make_graph([node], "one", [], [onnx.ValueInfoProto(name=n) for n in wanted], stored)
    model = onnx.helper.make_model(
        graph, ir_version=10, opset_imports=[onnx.helper.make_opsetid("", site.opset)]
    )
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    try:
        session = ort.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
        found = dict(zip(wanted, session.run(None, {}), strict=True))
    except Exception:  # its errors share no other base; a missing kernel only means that we do not know
        return [None] * count
    for output in session.get_outputs():
        if "float8" in output.type:  # it comes back as bytes, which would pass for uint8
            del found[output.name]
    return [array if isinstance(array := found.get(name), np.ndarray) else None for name in node.output]
