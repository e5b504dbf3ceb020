"""What the tests of this pass share."""

import numpy as np
import onnx

from tests.helpers import run
from workbench.graph import walk
from workbench.ops import FLASH_DECODE

LOWEST = float(np.finfo(np.float32).min)


def ints(*numbers):
    return np.array(numbers, np.int64)


def randoms(seed=0, dtype=np.float32, **shapes):
    rng = np.random.default_rng(seed)
    return {name: rng.standard_normal(shape).astype(dtype) for name, shape in shapes.items()}


def calls(model):
    return [node for node in walk.nodes(model.ir.graph) if FLASH_DECODE.is_call(node)]


def attributes(call):
    return {name: attribute.value for name, attribute in call.attributes.items()}


def rewritten(model, count=1, options="splits=3"):
    tuned = model.apply(f"flash-decoding:{options}")
    step = tuned.steps[-1]
    assert (len(step.rewritten), [item.reason for item in step.declined]) == (count, [])
    assert len(calls(tuned)) == (0 if "inline=true" in options else count)
    assert tuned.ir.opset_imports[""] == model.ir.opset_imports[""]
    proto = tuned.to_proto()
    for output in proto.graph.output:  # the checker wants a shape, which these tests leave open
        output.type.tensor_type.shape.SetInParent()
    onnx.checker.check_model(proto)
    return tuned


def reason_for(model):
    """Why the one attention is left alone, as it must be."""
    tuned = model.apply("flash-decoding")
    assert tuned.ir is model.ir
    (declined,) = tuned.steps[0].declined
    return declined.reason


def assert_same(model, tuned, feed, tolerance=2e-5):
    for got, want in zip(run(tuned, **feed), run(model, **feed), strict=True):
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance)
