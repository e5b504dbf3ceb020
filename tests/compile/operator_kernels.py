"""ONNX's own operator cases through generated kernels, with fixed sizes and with open ones.

    python -m tests.compile.operator_kernels emulator|gpu [EVERY [FIRST]]

It takes every so many of the modules of cases, and exits with 1 after a fault.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from onnx import helper, numpy_helper

import workbench as wb
from tests.compile import cards
from tests.soundness.judging import difference, session
from tests.soundness.operator_cases import MODULES, as_array, cases_of, in_form
from workbench.ops.region.lower.call import RULES

OPERATORS = {op_type.lower() for _, op_type in RULES}


def compiled_forms(case):
    """`compile` leaves many a lone operator alone, so each output also goes through an Expand."""
    for form in ("constant operands", "named dimensions"):
        proto, feed, _ = in_form(case, form)
        graph, count = proto.graph, len(case.model.graph.output)
        del graph.output[count:]
        graph.initializer.append(numpy_helper.from_array(np.zeros(0, np.int64), "no sizes"))
        for output in graph.output:
            graph.node.append(
                helper.make_node("Expand", [output.name, "no sizes"], [f"{output.name} expanded"])
            )
            output.name += " expanded"
        try:
            stock = session(proto).run(None, feed)
        except Exception:  # ONNX Runtime cannot run it, or NumPy cannot hold its type
            continue
        if (model := wb.load(proto).apply("compile")).steps[0].rewritten:
            yield f"{case.name}, {form}", model, feed, stock, list(map(as_array, case.data_sets[0][1]))


def faults(where, every=1, first=0):
    """Also gives the number of models. A result may be that of the case, or that of ONNX Runtime."""
    modules = [name for name in MODULES if name.replace("_", "") in OPERATORS][int(first) :: int(every)]
    cases = (case for name in modules for case in cases_of(name) if "expanded" not in case.name)
    trials, found = [trial for case in cases for trial in compiled_forms(case)], []
    with tempfile.TemporaryDirectory() as folder:
        models = [model for _, model, *_ in trials]
        card = cards.real(models) if where == "gpu" else cards.emulated(Path(folder), models, ["-O0"])
        for label, model, feed, stock, expected in trials:
            outputs = card.session(model.to_proto()).run(None, feed)
            if (fault := difference(outputs, expected)) and difference(outputs, stock):
                found.append(f"{label}: {fault}")
    return found, len(trials)


if __name__ == "__main__":
    found, count = faults(*sys.argv[1:])
    print(*found, f"{len(found)} faults in {count} models", sep="\n")
    sys.exit(bool(found))
