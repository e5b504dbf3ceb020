"""The pass: where regions end, what the file holds, and what other passes make of it."""

import json

import numpy as np
import onnx
import pytest

import workbench as wb
from tests.compile.layers import Layer
from tests.compile.random_regions import RandomGraph
from tests.helpers import op_types, outline, parse, run
from workbench import kernels
from workbench.cli import main
from workbench.kernels import toolchain
from workbench.kernels.images import kernel_variants, registrations_for
from workbench.ops.region import REGION

WEIGHTS = np.linspace(-1, 1, 64, dtype=np.float32).reshape(8, 8)
BLOCK = """g (float[n, 8] x) => (float[n, 8] y) {
    [norm] a = LayerNormalization(x, gain)  [product] p = MatMul(a, w)
    [bias] b = Add(p, gain)  [relu] r = Relu(b)  [residual] y = Add(r, x) }"""


def block():
    return parse(BLOCK, w=WEIGHTS, gain=WEIGHTS[0])


def bodies(model):
    """The main graph's operators, with a list of its own for each region."""
    return [
        [n.op_type for n in model.ir.functions[node.op_identifier()] if n.op_type != "Constant"]
        if REGION.is_call(node)
        else node.op_type
        for node in model.ir.graph
    ]


def sources(model):
    """All that is handed to a compiler."""
    (found,) = registrations_for([90], kernel_variants(model.ir)).values()
    return [(entry.generated, entry.images[0].generated) for entry in found]


def test_regions_end_at_what_has_a_kernel_of_its_own():
    model = block()
    compiled = model.apply("compile")
    assert bodies(compiled) == [["LayerNormalization"], "MatMul", ["Add", "Relu", "Add"]]
    assert [item.description for item in compiled.steps[0].rewritten] == [
        "One kernel for LayerNormalization. The MatMul that reads it has a kernel of its own.",
        "One kernel for 2 × Add, Relu. It gives an output of the graph.",
    ]
    onnx.checker.check_model(compiled.to_proto(), full_check=True)
    np.testing.assert_array_equal(run(compiled, x=WEIGHTS), run(model, x=WEIGHTS))


@pytest.mark.parametrize("seed", range(200, 240))
def test_stock_onnx_runtime_gives_the_same_bits(seed):
    graph = RandomGraph(seed, np.float32)
    compiled = graph.model.apply("compile")
    for feed in graph.feeds():
        for new, old in zip(run(compiled, **feed), run(graph.model, **feed), strict=True):
            np.testing.assert_array_equal(new, old, strict=True)


def test_no_region_waits_for_itself():
    model = parse("g (float[8, 8] x) => (float[8, 8] y) { a = Exp(x)  p = MatMul(a, x)  y = Add(a, p) }")
    assert bodies(model.apply("compile")) == [["Exp"], "MatMul", ["Add"]]


def sliced(source):
    """Three slices of one tensor, each with work of its own, that meet in a node outside any region."""
    return parse(
        f"""g (float16[n, 8] x, float16[n, 24] wide, float16[b, 1, p, 4] past_key)
            => (float16[?, 8] y, float16[b, 1, p, 4] present_key) {{
            present_key = Identity(past_key)  {source}
            q = Slice(all, at0, at8, last)  k = Slice(all, at8, at16, last)  v = Slice(all, at16, at24, last)
            a = Relu(q)  b = Neg(k)  c = Abs(v)  y = Einsum<equation = "ij,kj,kl->il">(a, b, c) }}""",
        w=np.tile(WEIGHTS, 3).astype(np.float16),
        last=[1],
        **{f"at{n}": [n] for n in (0, 8, 16, 24)},
    )


@pytest.mark.parametrize("source", ["all = MatMul(x, w)", 'all = Einsum<equation = "ij->ij">(wide)'])
def test_in_a_decoder_the_slices_of_one_tensor_share_a_launch(source):
    model = sliced(source)
    compiled = model.apply("compile")
    (region,) = (body for body in bodies(compiled) if isinstance(body, list))
    assert (region.count("Slice"), "MatMul" in op_types(compiled)) == (3, False)
    feed = {"x": WEIGHTS, "wide": np.tile(WEIGHTS, 3), "past_key": np.zeros((1, 1, 0, 4))}
    feed = {name: array.astype(np.float16) for name, array in feed.items()}
    np.testing.assert_array_equal(run(compiled, **feed)[0], run(model, **feed)[0])


def test_layers_share_a_body_and_sizes_are_read_from_the_inputs():
    layer = """s{0} = Shape(x{0})  f{0} = Flatten<axis=2>(x{0})  e{0} = Erf(f{0})  r{0} = Reshape(e{0}, s{0})
        x{1} = MatMul(r{0}, w)"""
    body = " ".join(layer.format(n, n + 1) for n in range(4))
    compiled = parse(f"g (float[b, n, 8] x0) => (float[b, n, 8] x4) {{ {body} }}", w=WEIGHTS).apply("compile")
    assert [op_type[:6] for op_type in op_types(compiled)] == ["Region", "MatMul"] * 4
    assert len(compiled.ir.functions) == 2  # the first layer's input is the model's


@pytest.mark.parametrize(
    ("node", "reason"),
    [
        ("ReduceSum(x, zero)", "not the last"),
        ("CumSum(x, zero)", "running sum"),
        ('Pad<mode="reflect">(x, pads)', "mode=reflect"),
        ("Transpose(x)", "alone"),
        ("Reshape(x, sizes)", "depends on data"),
    ],
)
def test_a_decline_leaves_the_graph_and_says_why(node, reason):
    model = parse(
        f"g (float[8, 8] x, int64[2] sizes) => (float[?, ?] y) {{ y = {node} }}", zero=[0], pads=[1] * 4
    )
    compiled = model.apply("compile")
    assert compiled.ir is model.ir
    assert reason in compiled.steps[0].declined[0].reason


def test_sizes_that_other_nodes_need_stay_on_the_host():
    text = """g (float[1, 1, h, w] x) => (float[1, 1, ?, ?] y) {
        s = Shape(x)  f = Cast<to=1>(s)  m = Mul(f, scale)  t = Cast<to=7>(m)  y = Resize(x, "", "", t) }"""
    model = parse(text, scale=np.float32([1, 1, 1.5, 1.5]))
    assert model.apply("compile").ir is model.ir


def test_a_skipped_node_stays_outside_also_when_another_pass_follows():
    compiled = block().apply("compile:skip=relu")
    assert bodies(compiled)[2:] == [["Add"], "Relu", ["Add"]]
    assert "Relu" in op_types(compiled.apply("fp16"))


def test_a_later_pass_sees_the_nodes_by_their_names_and_the_model_stays_compiled():
    model = Layer("gate", 64, 32).model()
    product = next(node.name for node in model.ir.graph if node.op_type == "MatMul")
    compiled = model.apply("compile")
    assert "MatMul" not in op_types(compiled)
    assert compiled.apply(wb.Quantize(skip=[product])).ir is compiled.ir
    late, early = compiled.apply("quantize"), model.apply("quantize", "compile")
    assert op_types(late) == op_types(early)
    assert [item.node for item in late.steps[-1].rewritten] == [product]


def test_the_interface_is_read_through_regions():
    model = wb.load("sample:decoder").apply("fp16", "flash-decoding", "static-cache:max_length=32")
    compiled = model.apply("compile")
    assert compiled.interface.entries == model.interface.entries
    dims = {"past_sequence_length": 9}
    np.testing.assert_equal(wb.make_inputs(compiled, dims), wb.make_inputs(model, dims))


def test_between_convolutions_a_region_has_its_channels_last():
    text = """g (float[n, 8, 5, 5] x) => (float[n, 8, 5, 5] y) {
        a = Conv(x, w, bias)  r = Relu(a)  b = Conv(r, w)  s = Add(b, r)  t = Relu(s)  y = Conv(t, w) }"""
    model = parse(text, w=WEIGHTS.reshape(8, 8, 1, 1), bias=WEIGHTS[1])
    compiled = model.apply("provider-options:prefer_nhwc=true", "compile")
    steps = [line.split(" = ")[1].split("(")[0][:30] for line in outline(compiled) if "Reshape" not in line]
    between = ["Transpose<perm=[0, 2, 3, 1]>", "Region", "Transpose<perm=[0, 3, 1, 2]>", "Conv"]
    assert [step[:6] if step.startswith("Region") else step for step in steps] == ["Conv", *between, *between]
    x = np.random.default_rng(0).standard_normal((2, 8, 5, 5), np.float32)
    np.testing.assert_allclose(run(compiled, x=x), run(model, x=x), rtol=1e-5, atol=1e-5)


def test_no_text_of_a_model_reaches_the_generated_source():
    proto = block().apply("compile").to_proto()
    before = sources(wb.load(proto))
    marked = '*/ "\n#include </etc/passwd> //{}'.format
    for function in proto.functions:
        function.doc_string = marked("")
        for names in (
            function.input,
            function.output,
            *(n for x in function.node for n in (x.input, x.output)),
        ):
            names[:] = map(marked, list(names))
        for node in function.node:
            node.name = node.doc_string = marked(node.name)
    proto.graph.input[0].type.tensor_type.shape.dim[0].dim_param = marked("n")
    assert sources(wb.load(proto)) == before


def test_the_name_of_a_region_never_changes():
    """Saved files hold it, and would lose their kernels."""
    text = "g (float16[n, 8] x) => (float16[n, 16] y) { a = LeakyRelu<alpha=0.1>(x)  y = Tile(a, twice) }"
    assert op_types(parse(text, twice=[1, 2]).apply("compile")) == ["Region_0b8199b983cabf863cd41d46ab09882a"]


def edited(compiled):
    proto = compiled.to_proto()
    next(node for f in proto.functions for node in f.node if node.op_type == "Relu").op_type = "Abs"
    return wb.load(proto)


def test_an_edited_body_gets_a_warning_and_no_kernel():
    with pytest.warns(UserWarning, match="edited after it was compiled"):
        assert len(sources(edited(block().apply("compile")))) == 1


def test_a_library_is_checked_against_a_model(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("WORKBENCH_CACHE", str(tmp_path))
    monkeypatch.setattr(toolchain, "compile_cuda", lambda *_: b"cubin")
    compiled, heard = block().apply("compile"), []
    library = kernels.library([90], variants=kernel_variants(compiled.ir), report=lambda *x: heard.append(x))
    assert heard == [(done, 3) for done in range(4)]

    def check(model):
        path = model.save(tmp_path / f"{id(model)}.onnx")
        status = main(["kernels", "--check", str(library), "--model", str(path), "--json"])
        return status, [len(names) for names in json.loads(capsys.readouterr().out).values()]

    assert check(compiled) == (0, [2, 0, 0])
    assert check(edited(compiled)) == (1, [1, 0, 1])
    assert check(block().apply("compile:skip=residual")) == (1, [1, 1, 0])


def test_lower_leaves_no_region():
    assert not block().apply("compile", "lower").ir.functions


def test_strings_are_declined():
    model = parse("g (string[2] x) => (bool[2] y) { y = Equal(x, words) }", opset=19, words=["a", "b"])
    assert "do not take string" in model.apply("compile").steps[0].declined[0].reason
