"""Diagnosing a model that was meant to lose something."""

import json

import numpy as np
import onnx
import pytest
from onnxruntime import quantization

import workbench as wb
from tests.diagnose.planting import diagnose
from tests.helpers import parse

pytestmark = pytest.mark.usefixtures("in_process")

RANDOM = np.random.default_rng(0)
A, B, C = RANDOM.standard_normal((3, 64, 64), np.float32) / 8
LAYERS = """g (float[rows, 64] x) => (float[rows, 64] y) {{
    [scale] s = Tanh(x)  [first] h = MatMul(s, a)  [relu] r = Relu(h)  [second] m = MatMul(r, b)
    [louder] big = Mul(m, gain)  [sharp] y = {} }}"""


def layers(last="Identity(big)", gain=1.0, b=B):
    return parse(LAYERS.format(last), a=A, b=b, gain=np.float32(gain))


def test_a_pass_names_where_the_error_enters_and_which_nodes_add_most(tmp_path):
    (spiky := B.copy())[0] = 3  # makes its blocks coarse, though the Relu below never reads it
    model = parse(LAYERS.format("Identity(big)"), a=A * (np.arange(64) > 0), b=spiky, gain=np.float32(1))
    found = diagnose(model, model.apply("quantize:bits=8"), cut_out=tmp_path / "cut")
    assert (found.verdict, found.first_divergence, found.entry.node) == ("pass", None, "first/MatMulNBits")
    assert [one.node for one in found.contributors] == ["second/MatMulNBits", "first/MatMulNBits"]
    assert found.cut_out.reproduces
    assert all(words in repr(found) for words in ("The error enters at first", "nodes that add most"))
    assert json.loads(json.dumps(found.to_dict()))["contributors"][0]["node"] == "second/MatMulNBits"
    assert diagnose(model, model.apply("cleanup")).entry is None


def test_an_exact_node_is_not_blamed_for_enlarging_what_a_lossy_one_lost():
    model = layers("Sin(big)", gain=300)
    found = diagnose(model, model.apply("quantize:bits=8"))
    assert found.first_divergence == found.accuracy.first_divergence
    assert found.first_divergence in ("first/MatMulNBits", "second/MatMulNBits")
    assert "at sharp, which is right on exact inputs" in found.divergence.explanation


def test_a_wrong_node_after_lossy_ones_is_still_blamed():
    assert diagnose(layers(), layers("Neg(big)").apply("quantize:bits=8")).first_divergence == "sharp"


class Rows(quantization.CalibrationDataReader):
    def __init__(self, rows):
        self.feeds = iter([{"x": rows}])

    def get_next(self):
        return next(self.feeds, None)


@pytest.mark.filterwarnings("ignore")
def test_a_qdq_model_is_compared_after_its_quantisers(tmp_path):
    """ONNX Runtime's quantiser drops each Relu, and gives its name to the tensor before it."""
    rows = RANDOM.standard_normal((200, 64), np.float32)
    onnx.save(layers().to_proto(), tmp_path / "float.onnx")
    quantization.quantize_static(
        tmp_path / "float.onnx",
        tmp_path / "qdq.onnx",
        Rows(rows),
        activation_type=quantization.QuantType.QUInt8,
    )
    qdq = wb.load(tmp_path / "qdq.onnx")
    assert "Relu" not in [node.op_type for node in qdq.ir.graph]
    found = diagnose(layers(), qdq, inputs={"x": rows}, tolerance=0.1)
    assert max(tensor.rel_l2 for tensor in found.compared) < 0.05
    assert "relu" in [tensor.before_node for tensor in found.compared if tensor.node == "first"]
    assert {"first", "second"} <= {one.node for one in found.contributors}
