import json
from dataclasses import replace

import numpy as np
import onnx
import pytest

import workbench as wb
from tests.diagnose.planting import body, weights
from tests.helpers import parse
from workbench.cli import main
from workbench.measure.profiles import Kernel

pytestmark = pytest.mark.usefixtures("in_process")


def profile(*models, **settings):
    return wb.profile(*models, provider="cpu", seconds=0.1, **settings)


def widening(width):
    """Only one product's weight differs in size."""
    return parse(
        """g (float[256, 64] x) => (float[256, 1] y) {
            [first] a = MatMul(x, w)  [wide] b = MatMul(a, v)
            [part] c = Slice(b, zero, one, one)  y = Tanh(c) }""",
        w=np.ones((64, 256), "f"),
        v=np.ones((256, width), "f"),
        zero=[0],
        one=[1],
    )


def test_a_planted_slowdown_is_named():
    found = profile(widening(16), widening(2048))
    assert found.slowdowns[0].node == "wide"
    assert found.slowdowns[0].after_ms > 5 * found.slowdowns[0].before_ms
    assert "Slower: wide" in repr(found)
    assert "wide" not in [
        one.node for one in replace(found, before=found.after, after=found.before).slowdowns
    ]
    assert wb.Profile.from_dict(json.loads(json.dumps(found.to_dict(), allow_nan=False))) == found
    for best_ms, is_told in ((0.04, True), (7.0, False)):
        kernel = replace(found.before.kernels[0], node="norm", ms=7.5, best_ms=best_ms)
        alone = replace(found, before=replace(found.before, kernels=(kernel,)), after=None)
        assert ("Unsteady: norm has a median" in repr(alone)) == is_told


def test_a_body_without_names_counts_for_its_call():
    model = onnx.parser.parse_model(
        """<ir_version: 9, opset_import: ["": 17, "my": 1]>
        g (float[8] x) => (float[8] z) { [one] y = my.F(x)  [two] z = my.F(y) }
        <domain: "my", opset_import: ["": 17]> F (a) => (b) { t = Sin(a)  b = Neg(t) }"""
    )
    assert [kernel.node for kernel in profile(model).before.kernels] == ["one", "one", "two", "two"]


def test_fused_and_inlined_nodes_are_mapped_back():
    decoder = wb.load("sample:decoder").apply("flash-decoding:splits=2", "zero-point")
    side = profile(decoder, dims={"past_sequence_length": 30}).before
    names = {node.name for node in decoder.ir.graph}
    assert set(side.by_node) <= names
    assert {kernel.node for kernel in side.kernels if kernel.name.startswith("_inlfunc")} == {
        "layer0_softmax/FlashDecode",
        "layer1_softmax/FlashDecode",
    }
    scaled = parse(
        "g (float[8, 8] x) => (float[8, 8] y) { [product] p = MatMul(x, x)  y = Div(p, two) }",
        two=np.float32(2),
    )
    assert [(k.op_type, k.node) for k in profile(scaled).before.kernels] == [("FusedMatMul", "product")]


def test_an_if_is_not_charged_for_its_branch_and_the_trace_nests_them(tmp_path):
    branches = (
        f"then_branch = one () => (float[4000, 16] h5) {{ {body(6)} }},"
        "else_branch = two () => (float[4000, 16] z) { z = Neg(x) }"
    )
    head = "g (float[4000, 16] x, bool[1] flag) => (float[4000, 16] y)"
    found = profile(parse(f"{head} {{ [choice] y = If<{branches}>(flag) }}", **weights(6)))
    best = found.before.sums("node", "best_ms")
    assert best.pop("choice") < sum(best.values())
    assert len(best) == 12
    events = json.loads(found.save_trace(tmp_path / "trace.json").read_text())["traceEvents"]
    outer, *inner = (event for event in events if event["ph"] == "X")
    assert (outer["name"], len(inner)) == ("If", 12)
    assert all(outer["ts"] <= event["ts"] <= outer["ts"] + outer["dur"] for event in inner)


def test_a_forgotten_name_for_the_trace_does_not_cost_a_model(tmp_path, capsys):
    before, after = (widening(16).save(tmp_path / name) for name in ("before.onnx", "after.onnx"))
    assert main(["profile", "--trace", str(before), str(after)]) == 2
    assert "A trace is a .json file" in capsys.readouterr().err
    assert before.read_bytes() == after.read_bytes()


def test_fallbacks_and_copies_are_called_out():
    found = profile(widening(16))
    assert (found.before.fallbacks, found.before.copies) == ([], [])
    kernels = (
        Kernel("Memcpy", "MemcpyToHost", "odd", False, 1, 0.01, 0.01, 0.05, 4000),
        Kernel("odd", "Hardmax", "odd", True, 1, 2.0, 2.0, 2.0, 4000),
    )
    said = repr(replace(found, before=replace(found.before, kernels=kernels, on_gpu=True)))
    assert "On the CPU: 1 node (1 Hardmax), 2.00 ms in all. The longest is odd" in said
    assert "Copies: 1 to the host, 4.0 kB in all" in said


def test_a_model_that_does_not_run_is_an_error_that_says_which():
    with pytest.raises(wb.RunError, match=r"second model cannot be profiled.*Frobnicate"):
        profile(*(parse(f"g (float[4] x) => (float[4] y) {{ y = {op}(x) }}") for op in ("Neg", "Frobnicate")))
