"""The portable body, its names, retuning and inlining."""

import numpy as np
import onnx
import onnx.reference
import onnxruntime as ort
import pytest

import workbench as wb
from tests.flash_decoding.checks import LOWEST, assert_same, attributes, calls, ints, randoms, rewritten
from tests.helpers import op_types, parse, run


def layer(element="float", opset=18, guard=False, size=8, kv_heads=1, biases=1, ir_version=10, lse=False):
    adds = " ".join(f"x{i + 1} = Add(x{i}, mask)" for i in range(biases))
    zero = "z = Sub(scale, scale)  nan = IsNaN(p)  w = Where(nan, z, p)" if guard else "w = Identity(p)"
    total = f"lse = ReduceLogSumExp<axes=[3]>(x{biases})" if lse else ""
    dtype = onnx.helper.tensor_dtype_to_np_dtype(getattr(onnx.TensorProto, element.upper()))
    return parse(
        f"""g ({element}[B,4,M,{size}] q, {element}[B,{kv_heads},N,{size}] k, {element}[B,{kv_heads},N,6] v,
            {element}[B,1,M,N] mask) => ({element}[] y {f", {element}[] lse" if lse else ""}) {{
            kt = Transpose<perm=[0,1,3,2]>(k)  s = MatMul(q, kt)  x0 = Mul(s, scale)  {adds}  {total}
            p = Softmax<axis=3>(x{biases})  {zero}  y = MatMul(w, v) }}""",
        opset=opset, ir_version=ir_version, scale=np.array(0.3, dtype),
    )  # fmt: skip


def feed(length=11, dtype=np.float32, batch=2, rows=6, size=8, kv_heads=1):
    keys = (batch, kv_heads, length)
    return randoms(
        0, dtype, q=(batch, 4, rows, size), k=(*keys, size), v=(*keys, 6), mask=(batch, 1, rows, length)
    )


def hidden(length):
    """Rows that are masked in part and in whole, by -inf, by the lowest number, and by both."""
    given = feed(length)
    mask = given["mask"]
    mask[..., 0, : length - 1] = -np.inf
    mask[..., 1, 1:] = LOWEST
    mask[..., 2, :] = -np.inf
    mask[..., 3:5, :] = LOWEST
    mask[..., 4, length // 2 + 1 :] = -np.inf
    return given


@pytest.mark.parametrize("opset", [9, 10, 11, 13, 18, 24])
@pytest.mark.parametrize("splits", ["auto", 2, 5, 10**12])
@pytest.mark.parametrize("guard", [False, True])
def test_any_count_with_any_length_and_mask(opset, splits, guard):
    model = layer(opset=opset, guard=guard)
    tuned = rewritten(model, options=f"splits={splits}")
    for length in (1, 3, 10, 37):
        assert_same(model, tuned, hidden(length))


@pytest.mark.parametrize("splits", ["auto", 4])
@pytest.mark.parametrize("kv_heads", [1, 4])
@pytest.mark.parametrize("sizes", [{"batch": 0}, {"rows": 0}, {"length": 0}])
def test_empty_tensors(splits, kv_heads, sizes):
    model = layer(kv_heads=kv_heads)
    assert_same(model, rewritten(model, options=f"splits={splits}"), feed(kv_heads=kv_heads, **sizes))


@pytest.mark.parametrize("opset", [9, 17])
@pytest.mark.parametrize("splits", ["auto", 4])
def test_the_log_sum_exp_of_masked_rows(opset, splits):
    given = hidden(11)
    _, got = run(rewritten(layer(opset=opset, lse=True), options=f"splits={splits}"), **given)
    scores = 0.3 * given["q"].astype(float) @ given["k"].swapaxes(2, 3) + given["mask"]
    np.testing.assert_allclose(got, np.logaddexp.reduce(scores, -1, keepdims=True), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    ("element", "opset", "limit"), [("float16", 18, 2e-3), ("bfloat16", 13, 2e-2), ("bfloat16", 18, 2e-2)]
)
def test_sixteen_bit_parts_are_merged_in_float32(element, opset, limit):
    """ONNX's reference evaluator really rounds to 16 bits, which the CPU provider does not."""
    tuned = rewritten(layer(element, opset), options="splits=8")
    dtype = tuned.ir.graph.inputs[0].dtype.numpy()
    given = feed(100, dtype)
    given["mask"] += dtype.type(1000)  # where a 16-bit log-sum-exp has steps of 0.5 or more
    onnx.shape_inference.infer_shapes(tuned.to_proto(), check_type=True, strict_mode=True)
    (got,) = onnx.reference.ReferenceEvaluator(tuned.to_proto()).run(None, given)
    (want,) = run(layer("double"), **{name: x.astype(np.float64) for name, x in given.items()})
    assert got.dtype == dtype
    assert np.linalg.norm(got.astype(float) - want) / np.linalg.norm(want) < limit


def test_the_body_repeats_no_head_and_copies_no_key():
    (function,) = rewritten(layer()).ir.functions.values()
    assert not {"Expand", "Tile", "ReduceMax"} & {node.op_type for node in function}
    assert {node.op_type for node in function.inputs[1].consumers()} == {"Shape", "Transpose"}
    assert {"softmax_within_part", "log_sum_exp_of_part", "merge_parts"} <= {node.name for node in function}


def test_auto_leaves_the_runtime_the_same_work_as_the_export(tmp_path):
    def optimised(model):
        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
        ort.InferenceSession(model.to_proto().SerializeToString(), options, ["CPUExecutionProvider"])
        return op_types(wb.load(options.optimized_model_filepath))

    model = layer(kv_heads=4)
    assert optimised(rewritten(model, options="splits=auto")) == optimised(model)


def test_a_fixed_length_that_divides_is_not_padded():
    model = layer().apply("fix-dims:N=12")
    tuned = rewritten(model)
    assert "Pad" not in [node.op_type for function in tuned.ir.functions.values() for node in function]
    assert_same(model, tuned, hidden(12))


@pytest.mark.parametrize(
    ("options", "sizes", "words"),
    [
        ({"element": "double"}, {"dtype": np.float64}, "does not take double"),
        ({"size": 264}, {"size": 264}, "head sizes up to 256"),
        ({"size": "D"}, {}, "head size is not fixed"),
        ({"biases": 4}, {}, "at most 3 masks"),
    ],
)
def test_what_the_kernel_cannot_run_takes_the_portable_name(options, sizes, words):
    model = layer(**options)
    tuned = rewritten(model)
    assert calls(tuned)[0].op_type == "FlashDecodePortable"
    assert words in tuned.steps[0].notes[0]
    assert_same(model, tuned, feed(**sizes), 1e-12 if "element" in options else 2e-5)


@pytest.mark.parametrize(("opset", "functions"), [(11, 34), (12, 1)])
def test_many_scales_share_a_body_or_run_out_of_names(opset, functions):
    layers = [
        f"s{i} = MatMul(h{i}, k)  x{i} = Mul(s{i}, c{i})  p{i} = Softmax(x{i})  h{i + 1} = MatMul(p{i}, k)"
        for i in range(34)
    ]
    scales = {f"c{i}": np.float32(1 + i / 50) for i in range(34)}
    model = parse(
        f"g (float[2,4] h0, float[4,4] k) => (float[] h34) {{ {' '.join(layers)} }}", opset=opset, **scales
    )
    tuned = rewritten(model, 34, "splits=2")
    assert len(tuned.ir.functions) == functions
    assert sum("Portable" in call.op_type for call in calls(tuned)) == max(0, functions - 32)
    assert_same(model, tuned, randoms(h0=(2, 4), k=(4, 4)))


def test_applying_again_retunes_also_after_saving(tmp_path):
    model = layer(guard=True)
    saved = wb.load(rewritten(model).save(tmp_path / "tuned.onnx"))
    again, direct = rewritten(saved, options="splits=7"), rewritten(model, options="splits=7")
    assert attributes(calls(again)[0]) == attributes(calls(direct)[0])
    assert again.to_proto().functions == direct.to_proto().functions != saved.to_proto().functions
    assert_same(model, again, hidden(10))


def test_a_skipped_call_keeps_its_count_and_its_body():
    one = "s{0} = MatMul(q, k)  p{0} = Softmax(s{0})  y{0} = MatMul(p{0}, k)"
    model = parse(
        f"g (float[3,8] q, float[8,8] k) => (float[] y1, float[] y2) {{ {one.format(1)} {one.format(2)} }}"
    )
    tuned = rewritten(model, 2)
    mixed = tuned.apply(wb.FlashDecoding(splits=1, skip=[calls(tuned)[0].name]))
    assert [(c.op_type, attributes(c)["splits"]) for c in calls(mixed)] == [
        ("FlashDecode", 3),
        ("FlashDecode_2", 1),
    ]
    assert mixed.to_proto().functions[0] == tuned.to_proto().functions[0]
    assert_same(model, mixed, randoms(q=(3, 8), k=(8, 8)))


@pytest.mark.parametrize("ir_version", [3, 7])
@pytest.mark.parametrize("first", [(), ("flash-decoding",)])
def test_inline_leaves_no_trace_of_the_domain(first, ir_version):
    model = layer(opset=9, ir_version=ir_version)
    tuned = rewritten(model.apply(*first), options="splits=3,inline=true")
    assert (list(tuned.ir.opset_imports), len(tuned.ir.functions)) == ([""], 0)
    assert tuned.ir.ir_version == (8 if first else ir_version)
    assert op_types(tuned).count("Softmax") == 2
    assert_same(model, tuned, hidden(10))


def test_the_cache_survives_and_may_be_empty():
    model = parse(
        """g (float[B,2,1,8] q, float[B,2,P,8] past, float[B,2,1,8] new) => (float[] y, float[] present) {
            present = Concat<axis=2>(past, new)  kt = Transpose<perm=[0,1,3,2]>(present)  s = MatMul(q, kt)
            p = Softmax(s)  o = MatMul(p, present)  y = Reshape(o, flat) }""",
        flat=ints(0, 16),
    )
    tuned = rewritten(model)
    assert op_types(tuned) == ["Concat", "FlashDecode", "Reshape"]
    assert_same(model, tuned, randoms(q=(2, 2, 1, 8), past=(2, 2, 0, 8), new=(2, 2, 1, 8)))
