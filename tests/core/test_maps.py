"""Models with maps, as sklearn-onnx writes them."""

import numpy as np
import pytest

import workbench as wb
from tests.helpers import op_types, parse, run

HEAD = '<ir_version: 8, opset_import: ["": 15, "ai.onnx.ml": 1]>'


def classifier(scale=1):
    return parse(
        f"""{HEAD} g (float[n, 2] x) => (seq(map(string, float)) y) {{
            a = Identity(x)  b = MatMul(a, w)  c = Softmax(b)
            y = ai.onnx.ml.ZipMap<classlabels_strings = ["no", "yes"]>(c) }}""",
        w=np.float32([[1, 2], [3, -4]]) * scale / 10,
    )


@pytest.mark.parametrize("external_data", [False, True])
def test_a_map_output_survives_a_pass_and_a_save(tmp_path, external_data):
    model, x = classifier(), np.float32([[0.1, 0.2]])
    saved = wb.load(model.apply("cleanup").save(tmp_path / "out.onnx", external_data=external_data))
    assert op_types(saved) == ["MatMul", "Softmax", "ZipMap"]
    assert saved.to_proto().graph.output[0].type.sequence_type.elem_type.HasField("map_type")
    assert run(saved, x=x) == run(model, x=x)


def test_a_map_input_survives_a_pass():
    model = parse(f"""{HEAD} g (map(string, float) x) => (float[1, 2] y) {{
        a = ai.onnx.ml.DictVectorizer<string_vocabulary = ["p", "q"]>(x)  b = Identity(a)  y = Neg(b) }}""")
    assert run(model.apply("default", "cleanup", "fuse", "fp16"), x={"q": 2.0})[0].tolist() == [[0, -2]]


def test_the_values_of_a_map_are_judged(tmp_path):
    assert wb.optimize(classifier(), tmp_path / "out.onnx", "fp16").verification.accuracy.verdict == "pass"
    assert wb.compare(classifier(), classifier(2), provider="cpu", seconds=0.01).accuracy.verdict == "fail"
