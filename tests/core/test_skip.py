"""`skip` is honoured or refused, by every pass."""

import numpy as np
import pytest

import workbench as wb
from tests.core.test_driver import CHAIN, DropDoubleNeg
from tests.helpers import op_types, parse
from workbench.graph import walk
from workbench.passes import BUILT_IN


def layers(**options):
    random = np.random.default_rng(0)
    weights = {f"{name}.weight": random.standard_normal((32, 32), np.float32) for name in (*"qkv", "head")}
    body = "".join(f'["/{name}_proj/MatMul"] {name} = MatMul(x, "{name}.weight")\n' for name in "qkv")
    body += 's = Sum(q, k, v)  ["/lm_head/MatMul"] y = MatMul(s, "head.weight")'
    return parse(f"g (float[b, n, 32] x) => (float[b, n, 32] y) {{ {body} }}", **weights, **options)


def names(model):
    return {node.name for node in walk.nodes(model.ir.graph)}


@pytest.mark.parametrize("entry", ["/lm_head/MatMul", "lm_head*", "*head/M?tMul", "head.weight", "head.*"])
def test_names_patterns_and_weights(entry):
    tuned = layers().apply(wb.Quantize(skip=entry))
    assert op_types(tuned) == [*["MatMulNBits"] * 3, "Sum", "MatMul"]


@pytest.mark.parametrize("entry", ["classifier*", "[/]lm_head*", "x"])
def test_an_entry_that_stands_for_nothing_is_refused(entry):
    with pytest.raises(wb.WorkbenchError, match="in the skip list of quantize"):
        layers().apply(wb.Quantize(skip=entry))


@pytest.mark.parametrize("entry", ["/v_proj/MatMul", "k_proj*", "v.weight"])
def test_a_layer_is_still_skipped_once_stacked_and_saved(entry, tmp_path):
    stacked = wb.load(layers().apply("fuse").save(tmp_path / "stacked.onnx"))
    tuned = stacked.apply(wb.Quantize(skip=entry))
    assert op_types(tuned) == ["MatMul", "Split", "Sum", "MatMulNBits"]
    assert any("is now part of" in note for note in tuned.steps[0].notes)


def test_a_node_that_an_earlier_pass_removed_gets_a_note():
    model = parse("g (float[2] x) => (float[2] y) { [copy] a = Identity(x)  y = Relu(a) }")
    assert "earlier pass removed them: copy" in model.apply("cleanup", "fp16:skip=copy").steps[1].notes[0]


def test_a_rewrite_that_would_remove_a_skipped_node_is_declined():
    tuned = parse(CHAIN).apply(DropDoubleNeg(skip=["one"]))
    assert op_types(tuned) == ["Neg", "Neg", "Relu"]
    assert tuned.steps[0].declined[-1].reason == "Rewriting it would remove one, which is listed in skip."


def test_a_call_stands_for_its_body():
    model = parse("""
        <ir_version: 10, opset_import: ["": 18, "local": 1]>
        g (float[2] x) => (float[2] y) { [first] a = local.Twice(x)  [second] y = local.Twice(a) }
        <domain: "local", opset_import: ["": 18]> Twice (u) => (w) { v = Neg(u)  n = Neg(v)  w = Abs(n) }
    """)
    assert op_types(model.apply(DropDoubleNeg(skip="second"))) == ["Abs", "Neg", "Neg", "Abs"]


def test_each_row_of_cleanup_can_be_left_out():
    model = parse(
        """g (float[b, 6] x) => (float[b, 2, 3] y) {
            [sizes] s = Shape(x)  [at] i = Constant<value_ints = [0]>()  [batch] b = Gather(s, i)
            [target] t = Concat<axis = 0>(b, rest)  [dead] d = Neg(x)
            [scale] m = Mul(x, two)  [again] n = Mul(m, also_two)  [view] y = Reshape(n, t) }""",
        rest=[2, 3],
        two=np.float32(2),
        also_two=np.float32(2),
        spare=np.float32(3),
    )
    rows = [item.node for item in model.apply("cleanup").steps[0].rewritten]
    assert {"at", "dead", "also_two", "spare"} <= set(rows)
    for name in {*rows, *names(model)}:
        tuned = model.apply(wb.Cleanup(skip=name))
        assert name in {*names(tuned), *tuned.ir.graph.initializers}
        assert name in [item.node for item in tuned.steps[0].declined]
        assert name not in [item.node for item in tuned.steps[0].rewritten]


def test_inputs_and_outputs_can_be_left_out():
    model = parse("g (float[n] a, float[n] b) => (float[n] y, float[n] z) { y = Neg(a)  z = Neg(b) }")
    graph = model.apply("fp16:keep_io_types=false,skip=a,skip=z").ir.graph
    assert [value.dtype.bitwidth for value in (*graph.inputs, *graph.outputs)] == [32, 16, 16, 32]
    assert [str(v.shape) for v in model.apply("fix-dims:n=2,skip=b").ir.graph.inputs] == ["[2]", "[n]"]


@pytest.mark.parametrize("cls", BUILT_IN, ids=lambda cls: cls.name)
def test_no_pass_removes_a_skipped_node(cls):
    from tests.static_cache.test_static_cache import decoder

    model = decoder()
    for name in sorted(names(model) - names(model.apply(cls())))[::2]:
        try:
            tuned = model.apply(cls(skip=name))
        except wb.WorkbenchError as refusal:
            assert f"cannot leave {name} alone" in str(refusal)  # noqa: PT017
        else:
            assert name in names(tuned)
