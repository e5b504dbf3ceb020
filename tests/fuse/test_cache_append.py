import numpy as np
import onnx
import onnx_ir as ir
import pytest

import workbench as wb
from tests.fuse.cached_layers import ROTARIES, Layer, assert_close, gated, gated_feed
from tests.helpers import op_types, run
from workbench.graph.facts import Facts
from workbench.kernels.images import kernel_variants


def assert_same(before, after, feed):
    onnx.checker.check_model(after.to_proto(), full_check=True)
    assert_close(run(after, **feed), run(before, **feed))


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("rotary", ROTARIES)
def test_the_layer_becomes_one_call(rotary, interleaved):
    layer = Layer(rotary, interleaved)
    fused = (model := layer.model()).apply("fuse")
    assert op_types(fused) == ["Shape", "Concat", "Gather", "Expand", "AppendHeads", "FlashDecode"]
    assert [(item.node, item.replacement) for item in fused.steps[-1].rewritten] == [
        ("split", "split/AppendHeads")
    ]
    assert_same(model, fused, layer.feed())


def test_a_rotation_before_the_transpose():
    turn = "com.microsoft.RotaryEmbedding<interleaved = 0>({}, positions, cos, sin)"
    changes = [(f"{x} = {turn.format(x + 't')}", "") for x in "qk"] + [("qt =", "q ="), ("kt =", "k =")]
    for x, heads in (("q", 4), ("k", 2)):
        early = turn.format(x + "3").replace("interleaved = 0", f"num_heads = {heads}")
        changes.append((f"{x}4 = Reshape({x}3", f"{x}r = {early}  {x}4 = Reshape({x}r"))
    fused = (model := Layer().model(*changes)).apply("fuse")
    assert "AppendHeads" in op_types(fused)
    assert_same(model, fused, Layer().feed())


@pytest.mark.parametrize(
    "changes",
    [
        [("q3, k3, v3 =", "q3, v3, k3 =")],
        [("<interleaved = 0>(kt", "<interleaved = 1>(kt")],
        [("(kt, positions, cos, sin)", "(kt, positions, sin, cos)")],
        [("<interleaved = 0>", "<rotary_embedding_dim = 4, num_heads = 2>"), ("[r, 4]", "[r, 2]")],
        [("<axis = 2>(past_v", '<axis = 2, reduction = "add">(past_v')],
        [("present_v) {", "present_v, T[b, s, 16] v3) {")],
        [("present_v) {", "present_v, T[b, 2, s, 8] z) {"), ("sizes =", "z = Neg(k)  sizes =")],
        [("Shape(k)", "Shape(k)  top = ArgMax<axis = 3>(q)  least = ReduceMin(top)  at = Add(rows, least)"),
         ("Expand(rows", "Expand(at")],
    ],
    ids=["order", "kinds", "tables", "partial", "reduction", "output", "reader", "cycle"],
)  # fmt: skip
def test_anything_else_is_left(changes):
    assert "AppendHeads" not in op_types(Layer().model(*changes).apply("fuse"))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ([("q3, k3, v3 =", "q3, v3, k3 =")], "in that order"),
        ([("<interleaved = 0>", "<rotary_embedding_dim = 4, num_heads = 2>"), ("[r, 4]", "[r, 2]")],
         "whole heads"),
        ([("k4 = Reshape(k3", "kn = Softsign(k3)  k4 = Reshape(kn")], "the Softsign"),
    ],
)  # fmt: skip
def test_the_step_says_what_stood_in_the_way(changes, cause):
    (declined,) = Layer().model(*changes).apply("fuse").steps[-1].declined
    assert cause in declined.reason


@pytest.mark.parametrize(
    "change",
    [("gate, up =", "up, gate ="), ("600] z)", "600] z, T[b, s, 600] up)"), ("q3, k3, v3 =", "q3, v3, k3 =")],
    ids=["order", "output", "no AppendHeads"],
)
def test_a_gate_that_is_left(change):
    assert "SwiGLU" not in op_types(gated(Layer(), change).apply("fuse"))


@pytest.mark.parametrize("fuse", [wb.Fuse(target="onnx"), wb.Fuse(skip=["write"])])
def test_it_can_be_turned_off(fuse):
    assert "AppendHeads" not in op_types(Layer().model().apply(fuse))


@pytest.mark.parametrize("later", ["cleanup", "fuse", "flash-decoding:splits=3", "fix-dims:b=2,s=3"])
def test_later_passes_keep_the_call(later):
    after = (model := gated(Layer())).apply("fuse", later)
    assert {"AppendHeads", "SwiGLU"} <= set(op_types(after))
    assert_same(model, after, gated_feed(Layer()))


def test_fp16_retypes_the_call():
    half = gated(Layer()).apply("fuse", "fp16:keep_io_types=false")
    assert "Cast" not in op_types(half)
    assert {(v.op, v.dtype) for v in kernel_variants(half.ir)} == {
        (op, ir.DataType.FLOAT16) for op in ("FlashDecode", "AppendHeads", "SwiGLU")
    }
    assert_same(gated(Layer(dtype=np.float16)), half, gated_feed(Layer(dtype=np.float16)))


@pytest.mark.parametrize("order", [1, -1])
def test_inlining_leaves_no_function(order):
    plain = (model := gated(Layer())).apply(*["fuse", "flash-decoding:inline=true"][::order])
    assert not plain.ir.functions
    assert "workbench" not in plain.ir.opset_imports
    assert_same(model, plain, gated_feed(Layer()))


def test_facts_see_through_the_call():
    model = Layer().model().apply("fuse").ir
    call = next(node for node in model.graph if node.op_type == "AppendHeads")
    for value in call.outputs:
        value.shape = value.type = None
    facts = Facts(model)
    batch, length, _ = facts.shape(call.inputs[0])
    assert [facts.shape(value) for value in call.outputs] == [(batch, 4, length, 8), *[(batch, 2, 9, 8)] * 2]


def test_a_library_is_built_for_the_call_alone():
    fused = Layer(size=260).model().apply("fuse")
    assert op_types(fused)[-2:] == ["AppendHeads", "FlashDecodePortable"]
    assert {variant.dtype for variant in kernel_variants(fused.ir)} == {ir.DataType.FLOAT}
