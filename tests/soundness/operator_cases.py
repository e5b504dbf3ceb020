"""The lossless passes on the operator cases that the installed `onnx` package generates.

As generated, a case gives most passes nothing to do. So each is also tried with constant inputs, and with
named dimensions.
"""

import importlib
import pkgutil
import warnings
from collections import Counter

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.backend.test.case import node as generated

import workbench as wb
from tests.soundness.judging import LOSSLESS, difference, fault_in_file, session

FORMS = ("as generated", "constant inputs", "constant operands", "named dimensions")
AFTER_CLEANUP = ("flash-decoding:splits=2", "gather-rewrite", "fuse")
MODULES = sorted(
    module.name.removeprefix(f"{generated.__name__}.")
    for module in pkgutil.walk_packages(generated.__path__, f"{generated.__name__}.")
    if not module.ispkg
)


def cases_of(module):
    """Importing a module is what generates its cases, so it gives them once in a process."""
    known = len(generated._NodeTestCases)
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        importlib.import_module(f"{generated.__name__}.{module}")
    return generated._NodeTestCases[known:]


def check_case(case, counts: Counter):
    """The faults. `counts` gets how many models there were, ran, and were rewritten, by form and pass."""
    faults = []
    for form in FORMS:
        proto, feed, sizes = in_form(case, form)
        model, before = wb.load(proto), _outputs(proto, feed)
        counts[form, "models"] += 1
        counts[form, "ran"] += (ran := not isinstance(before, Exception))
        trials = {text: [text] for text in LOSSLESS}
        if sizes:
            trials["fix-dims"] = [wb.FixDims(sizes)]
        if form in ("as generated", "named dimensions"):  # cleanup lays patterns bare for the others
            trials["the rest after cleanup"] = [*trials.get("fix-dims", []), "cleanup", *AFTER_CLEANUP]
        for label, passes in trials.items():
            try:
                tuned = model.apply(*passes)
                fault = tuned.ir is not model.ir and _fault(case, proto, tuned.to_proto(), feed, before)
                counts[form, label] += ran and any(s.rewritten for s in tuned.steps[-len(AFTER_CLEANUP) :])
            except Exception as error:
                fault = f"{type(error).__name__}: {error}"
            if fault:
                faults.append(f"{case.name}, {form}, {label}: {fault}")
    return faults


def _fault(case, source, result, feed, before):
    after, ran = _outputs(result, feed), not isinstance(before, Exception)
    expected = list(map(as_array, case.data_sets[0][1]))
    # A constant is folded to what ONNX Runtime makes of it, even where that has not the declared shape.
    misshapen = ran and any(
        isinstance(b, np.ndarray) and a.shape != b.shape for a, b in zip(before, expected, strict=False)
    )
    if not misshapen and (fault := fault_in_file(source, result)):
        return fault
    if isinstance(after, Exception):
        return ran and f"it no longer runs: {after}"
    fault = difference(after, before) if ran else None
    if ran and not fault:
        return None
    # Where ONNX Runtime cannot run the original, or gets it wrong, the case's own answer counts.
    if not ran and any(getattr(x, "dtype", np.dtype(int)).isbuiltin == 2 for x in expected):
        return None  # ONNX Runtime hands these types back as bytes
    return (other := difference(after[: len(expected)], expected, slack=2)) and (fault or other)


def _outputs(proto, feed):
    try:
        return session(proto).run(None, feed)
    except Exception as error:  # its exceptions share no base class
        return error


def as_array(given):
    if isinstance(given, onnx.TensorProto):
        return numpy_helper.to_array(given)
    return np.asarray(given) if isinstance(given, np.generic) else given


def in_form(case, form):
    """The model, its feed, and the sizes of its named dimensions."""
    proto = onnx.ModelProto()
    proto.CopyFrom(case.model)
    graph, sizes = proto.graph, {}
    feed = {value.name: as_array(x) for value, x in zip(graph.input, case.data_sets[0][0], strict=False)}
    if form == "as generated":
        return proto, feed, sizes
    proto.ir_version = min(max(proto.ir_version, 4), 13)  # from 4 on, an initializer need not be an input
    for opset in proto.opset_import:  # most operators that are too new for the runtime only gained a type
        opset.version = 25 if opset.version > 27 else opset.version
    for value in [value for value in graph.input if value.type.HasField("tensor_type")]:
        is_first = value.name == case.model.graph.input[0].name
        is_operand = not is_first and (form == "constant operands" or feed[value.name].dtype.kind in "iu")
        if form == "constant inputs" or is_operand:
            graph.initializer.append(numpy_helper.from_array(feed.pop(value.name), value.name))
            graph.input.remove(value)
        elif form == "named dimensions":
            for dim, size in zip(value.type.tensor_type.shape.dim, feed[value.name].shape, strict=False):
                sizes[name := f"size{len(sizes)}"] = size
                dim.dim_param = name
    # What a pass believes of a shape becomes a result, once `cleanup` has folded it.
    if any(not opset.domain for opset in proto.opset_import):
        for value in [value for value in graph.output if value.type.HasField("tensor_type")]:
            graph.node.append(helper.make_node("Shape", [value.name], [name := f"shape of {value.name}"]))
            graph.output.append(helper.make_tensor_value_info(name, onnx.TensorProto.INT64, [None]))
    return proto, feed, sizes
