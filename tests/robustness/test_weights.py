"""Weights are mapped and not copied, hold no descriptors, and are written once for a measurement."""

import gc
import tracemalloc

import numpy as np
import onnx
import psutil

import workbench as wb
from tests.helpers import op_types, parse, run
from workbench.graph.editing import clone
from workbench.graph.scratch import ScratchModels

X = np.ones((1, 1024), np.float32)
WEIGHT = np.tri(1024, dtype=np.float32)
Y = X @ WEIGHT.T


def layer():
    text = "g (float[1,1024] x) => (float[1,1024] y) { t = Transpose(w)  y = MatMul(x, t) }"
    return parse(text, w=WEIGHT)


def test_loading_rewriting_and_saving_allocate_no_copy(tmp_path):
    source = layer().save(tmp_path / "source.onnx", external_data=True)
    tracemalloc.start()
    try:
        tuned = wb.load(source).apply("flash-decoding", "gather-rewrite", "cleanup")
        for apart in (False, True, True):
            tuned.save(tmp_path / "tuned.onnx", external_data=apart)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert op_types(tuned) == ["MatMul"]
    assert np.array_equal(run(wb.load(tmp_path / "tuned.onnx"), x=X)[0], Y)
    assert peak < 2e6  # the weight is 4 MB


def test_a_file_for_each_tensor_takes_no_descriptors_and_is_unmapped_at_the_end(tmp_path):
    weights = {f"w{number}": np.full(4, number, np.float32) for number in range(300)} | {"empty": np.zeros(0)}
    proto = parse(
        f"g () => (float[4] y) {{ y = Sum({', '.join(list(weights)[:-1])}) }}", **weights
    ).to_proto()
    options = {"save_as_external_data": True, "all_tensors_to_one_file": False, "size_threshold": 0}
    onnx.save(proto, tmp_path / "model.onnx", **options)

    def mapped():
        return [region for region in psutil.Process().memory_maps() if region.path.startswith(str(tmp_path))]

    descriptors = psutil.Process().num_fds()
    model = wb.load(tmp_path / "model.onnx")
    assert psutil.Process().num_fds() < descriptors + 50
    assert (len(mapped()), run(model)[0][0]) == (300, sum(range(300)))
    del model
    gc.collect()
    assert not mapped()


def test_a_result_too_large_for_one_file_goes_apart_by_itself(tmp_path, monkeypatch):
    monkeypatch.setattr("workbench.graph.writing.SINGLE_FILE_LIMIT", 2**20)
    path = layer().save(tmp_path / "model.onnx", external_data=False)
    assert path.stat().st_size < 1000
    assert np.array_equal(wb.session(path, "cpu").run(None, {"x": X})[0], Y)


def test_tensors_in_attributes_subgraphs_and_functions_go_apart_and_run(tmp_path):
    constant = f"Constant<value = float[1024] {{{', '.join(['2'] * 1024)}}}>()"
    model = parse(f"""<ir_version: 10, opset_import: ["": 18, "local": 1]>
        g (float[1,1024] x, bool c) => (float[1,1024] y) {{
            y = If(c) <then_branch = t () => (float[1,1024] a) {{ k = {constant}  a = Mul(x, k) }},
                       else_branch = e () => (float[1,1024] b) {{ b = local.F(x) }}> }}
        <domain: "local", opset_import: ["": 18]> F (u) => (v) {{ k = {constant}  v = Add(u, k) }}""")
    for _ in range(2):
        path = model.save(tmp_path / "model.onnx", external_data=True)
    assert path.stat().st_size < 1000
    onnx.checker.check_model(path)
    session = wb.session(path, "cpu")
    assert [session.run(None, {"x": X, "c": np.array(c)})[0][0, 0] for c in (True, False)] == [2, 3]


def test_models_that_are_measured_together_share_one_file_of_weights(tmp_path):
    model, scratch = layer(), ScratchModels()
    first = scratch.write(model.ir, tmp_path / "0.onnx")
    second = scratch.write(clone(model.ir), tmp_path / "1.onnx")
    assert [file.name for file in tmp_path.glob("*.data")] == ["0.onnx.data"]
    scratch.remove(first)
    assert np.array_equal(wb.session(second, "cpu").run(None, {"x": X})[0], Y)
    scratch.remove(second)
    assert not list(tmp_path.iterdir())
