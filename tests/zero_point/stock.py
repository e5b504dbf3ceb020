"""Running a rewritten model as its users will."""

import onnx
import onnxruntime as ort

from tests.helpers import run


def session(model, **settings):
    """A CPU session with ONNX Runtime's default optimisations."""
    options = ort.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    for name, value in settings.items():
        setattr(options, name, value)
    content = model.to_proto().SerializeToString()
    return ort.InferenceSession(content, options, providers=["CPUExecutionProvider"])


def both_runs(model, **feed):
    """The outputs of a valid model with optimisations off, and with them on."""
    onnx.checker.check_model(model.to_proto(), full_check=True)
    return run(model, **feed), session(model).run(None, feed)


def optimised_ops(model, folder):
    """The operators that ONNX Runtime really runs."""
    path = folder / "optimised.onnx"
    level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    session(model, optimized_model_filepath=str(path), graph_optimization_level=level)
    return [node.op_type for node in onnx.load(path).graph.node]
