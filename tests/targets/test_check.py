import json
import shlex
import subprocess

import numpy as np
import pytest

import workbench as wb
from tests.helpers import parse, run
from workbench.cli import main
from workbench.jobs.check import TARGETS
from workbench.targets import registry

COMPILERS = ("tensorrt", "migraphx", "cann")


def refused(model, target, **options):
    return [(f.node, f.op_type, f.kind) for f in wb.check(model, target, mend=False, **options).unsupported]


def one(op, dtype="float", opset=18, shape="[2,2]", **initializers):
    return parse(f"g ({dtype}{shape} x) => ({dtype} [] y) {{ [n] y = {op} }}", opset=opset, **initializers)


@pytest.fixture(scope="module")
def detector():
    return wb.load("sample:detector")


@pytest.mark.parametrize("target", TARGETS)
def test_ordinary_models_raise_no_alarm(target, detector):
    layer = wb.load("sample:attention")
    inline = target in ("migraphx", "cann")  # which read no functions
    for model in (detector, layer, layer.apply(wb.FlashDecoding(splits=4, inline=inline))):
        assert refused(model, target) == []


@pytest.mark.parametrize("target", TARGETS)
def test_a_planted_operator_is_found_and_named(target, detector, tmp_path, capsys):
    proto = detector.to_proto()
    planted = next(node for node in proto.graph.node[5:] if node.op_type == "Sigmoid")
    planted.op_type, planted.domain = "Warp", "com.example"
    proto.opset_import.add(domain="com.example", version=1)
    path = wb.load(proto).save(tmp_path / "planted.onnx")
    assert main(["check", str(path), "--target", target.upper(), "--json"]) == 1
    [found] = json.loads(capsys.readouterr().out)["unsupported"]
    assert (found["node"], found["op_type"], found["mend"]) == (planted.name, "Warp", [])
    assert "com.example.Warp" in found["reason"]


def test_subgraphs_and_functions_are_looked_into_with_each_call_s_types():
    model = parse("""
        <ir_version: 10, opset_import: ["": 18, "own": 1]>
        g (bool c, float[2,2] x, int32[2,2] i) => (float y, float[2,2] f, int32[2,2] k) {
            y = If(c) <then_branch = a () => (float t) { [hidden] t = Det(x) },
                       else_branch = b () => (float e) { e = ReduceSum<keepdims=0>(x) }>
            [floats] f = own.Outer(x)
            [integers] k = own.Outer(i)
        }
        <domain: "own", opset_import: ["": 18, "own": 1]> Outer (a) => (b) { b = own.Square(a) }
        <domain: "own", opset_import: ["": 17]> Square (a) => (b) { b = MatMul(a, a) }
    """)
    assert refused(model, "tensorrt") == [("hidden", "Det", "operator"), ("integers", "MatMul", "type")]
    assert "body of Outer" in wb.check(model, "tensorrt").unsupported[1].reason
    assert refused(model, "cpu") == []
    assert [(f.node, f.kind, f.mend) for f in wb.check(model, "cann").unsupported] == [
        (name, "function", ("lower",)) for name in ("floats", "integers")
    ]


@pytest.mark.parametrize(
    ("op", "dtype", "opset", "loads"),
    [
        ("Mish(x)", "float", 18, True),  # no kernel, but a function
        ("Mish(x)", "float", 17, False),
        ("Sigmoid(x)", "float16", 18, True),  # computed in float32
        ("Sigmoid(x)", "bfloat16", 18, False),
        ("Celu(x)", "float16", 18, False),
        ("Det(x)", "int32", 18, False),
        ("Relu<slope=1>(x)", "float", 18, False),
        ("Relu(x)", "float", 99, False),
        ("Relu(x)", "int16", 14, False),
        ("Upsample(x, x)", "float", 13, False),
        ("com.microsoft.Gelu(x)", "float", 18, True),
        ("com.microsoft.Nothing(x)", "float", 18, False),
    ],
)
def test_the_cpu_s_verdict_is_what_really_loads(op, dtype, opset, loads):
    model = one(op, dtype, opset)
    assert wb.check(model, "cpu", mend=False).passed == loads
    if loads:
        wb.session(model, "cpu")
    else:
        with pytest.raises(wb.RunError):
            wb.session(model, "cpu")


def test_cuda_names_fallbacks_but_not_arithmetic_on_sizes():
    model = parse("""
        g (float[n,2,2] x) => (float[n] d, int64[k] bits, int64[m] many) {
            [det] d = Det(x)
            s = Shape(x)
            [small] bits = Unique(s)
            ones = ConstantOfShape<value=int64[1] {1}>(s)
            [large] many = Unique(ones)
        }""")
    found = wb.check(model, "cuda", mend=False).unsupported
    assert [f.node for f in found] == ["det", "large"]
    assert found[0].reason == "CUDA has no kernel for Det, so it falls back to the CPU."


@pytest.mark.parametrize(("release", "vendor"), [("1.30", "CUDA"), ("1.32", "OpenVINO")])
def test_a_vendor_s_build_is_judged_by_its_release_s_stored_registry(release, vendor, monkeypatch):
    monkeypatch.setattr(registry.ort, "__version__", f"{release}.4")
    listed = [f"{vendor}ExecutionProvider", "CPUExecutionProvider"]
    monkeypatch.setattr(registry.ort, "get_available_providers", lambda: listed)
    monkeypatch.setattr(registry, "ask_runtime", None)  # which would end such a process
    assert registry.registry.__wrapped__("cpu").version == f"{release}.0"


@pytest.mark.parametrize(
    ("target", "model", "kind"),
    [
        ("tensorrt", lambda: one("Add(x, x)", "uint16"), "type"),
        ("tensorrt", lambda: one("Add(x, x)", "uint8"), "type"),
        ("tensorrt", lambda: one('Resize<antialias=1>(x, "", s)', s=np.ones(2, "f")), "attribute"),
        ("tensorrt", lambda: one("EyeLike(x)", shape="[n,2]"), "shape"),
        ("tensorrt", lambda: one("ReduceSum(x, x)", "int64", shape="[1]"), "shape"),
        ("migraphx", lambda: one("Tile(x, x)", "int64", shape="[1]"), "shape"),
        ("migraphx", lambda: one('Pad<mode="wrap">(x, p)', opset=19, p=np.ones(4, "i8")), "attribute"),
        ("migraphx", lambda: one("Attention(x, x, x)", opset=23), "operator"),
        ("migraphx", lambda: one("Identity(x)", "string"), "type"),
        ("cann", lambda: one("ReduceL2(x)"), "opset"),
        ("cann", lambda: one("com.microsoft.Gelu(x)"), "operator"),
        ("cuda", lambda: one("ArgMax<select_last_index=1>(x)"), "attribute"),
    ],
)
def test_types_attributes_and_shapes(target, model, kind):
    assert [(node, found) for node, _, found in refused(model(), target)] == [("n", kind)]


def test_an_opset_out_of_range_is_said_once():
    model = parse("g (float[2] x) => (float[2] y) { t = Relu(x) y = Neg(t) }", opset=21)
    assert refused(model, "cann") == [(None, None, "opset")]
    assert refused(model, "tensorrt") == refused(model, "migraphx") == []
    assert "opset 21" in wb.check(model, "migraphx").warnings[0].reason


def test_a_pass_is_named_only_for_the_nodes_that_it_mends():
    model = parse(
        """g (float[n,2,2] x) => (float[n] y, int64[3] bits) {
            [stored] a = Det(w)
            [computed] b = Det(x)
            y = Add(a, b)
            s = Shape(x)
            [sized] bits = BitwiseNot(s)
        }""",
        w=np.eye(2, dtype="f"),
    )
    found = wb.check(model, "tensorrt", dims={"n": 5})
    mends = {finding.node: finding.mend for finding in (*found.unsupported, *found.warnings)}
    assert mends == {
        "stored": ("cleanup",),
        "computed": (),
        "sized": ("fix-dims:n=5", "cleanup"),
        None: ("fix-dims:n=5",),
    }
    mended, x = model.apply(*mends["sized"]), np.ones((5, 2, 2), "f")
    assert refused(mended, "tensorrt") == [("computed", "Det", "operator")]
    assert np.array_equal(run(mended, x=x)[1], run(model, x=x)[1])


def test_zero_point_mends_what_migraphx_refuses_but_not_what_tensorrt_does():
    assert {f.mend for f in wb.check("sample:decoder", "migraphx").unsupported} == {
        ("zero-point:dtype=uint8",)
    }
    assert {f.mend for f in wb.check("sample:decoder", "tensorrt").unsupported} == {()}


@pytest.mark.parametrize(("bits", "dtype"), [(4, "u1"), (4, "i4"), (8, "f")])
def test_zero_points_that_the_runtime_refuses_are_found_and_mended(bits, dtype):
    model = one(
        f"com.microsoft.MatMulNBits<K=32, N=2, bits={bits}, block_size=16>(x, w, s, z)",
        shape="[1,32]",
        w=np.ones((2, 2, 2 * bits), "u1"),
        s=np.ones(4, "f"),
        z=np.full(4, 3, dtype),
    )
    [found], x = wb.check(model, "cpu").unsupported, np.ones((1, 32), "f")
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        run(model, x=x)
    assert run(model.apply(*found.mend), x=x)[0].shape == (1, 2)


def test_the_atc_command_has_the_inputs_and_their_shapes(tmp_path, capsys):
    model = parse("g (float[batch,3,8,8] images, float k) => (float[batch,3,8,8] y) { y = Mul(images, k) }")
    path = model.save(tmp_path / "my net.onnx")
    assert main(["check", str(path), "--target=cann", "--dim=batch=4", "--soc-version=Ascend310P3"]) == 0
    [command] = [line for line in capsys.readouterr().out.splitlines() if line.startswith("atc ")]
    assert shlex.split(command)[1:] == [
        f"--model={path}",
        "--framework=5",
        "--output=my_net",
        "--soc_version=Ascend310P3",
        "--input_format=ND",
        "--input_shape=images:4,3,8,8;k:",
    ]


def test_odd_input_names_stay_text_in_the_command(tmp_path):
    quotable, unnameable = ["$(echo a)`echo b`", 'it\'s "x" *', "<b>输入:0"], ["a;b", "two\nlines", "\x1b[2J"]
    proto = one("Relu(x)").to_proto()
    for name in (*quotable, *unnameable):
        proto.graph.input.add(name=name, type=proto.graph.input[0].type)
    found = wb.check(proto, "cann")
    echoed = subprocess.check_output(["sh", "-c", f"printf '%s\\n' {found.command}"], cwd=tmp_path, text=True)
    assert echoed.splitlines()[-1] == "--input_shape=" + ";".join(f"{name}:2,2" for name in ["x", *quotable])
    assert sum("cannot name" in note for note in found.notes) == 3
    assert "<b>输入" not in found._repr_html_()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--target", "tensort"], "Did you mean 'tensorrt'?"),
        (["--target", "cuda", "--dim", "bach=1"], "Unknown dimension"),
        (["--target", "cann", "--soc-version", "a b"], "A chip is named like"),
    ],
)
def test_bad_input(arguments, words, capsys):
    assert main(["check", "sample:attention", *arguments]) == 2
    assert words in capsys.readouterr().err


@pytest.mark.gpu
def test_cuda_s_verdicts_match_where_nodes_really_go():
    from benchmarks import target_check
    from workbench.jobs.runner import Runner

    models = [one("Det(x)"), one("Mish(x)"), one("Relu(x)", "uint8"), one("Sign(x)", "float16")]
    models.append(wb.load("sample:decoder").apply("flash-decoding"))
    with Runner("cuda", None, wb.Progress()) as runner:
        real = [target_check.really(model, runner)[0] for model in models]
    assert real == [target_check.predicted(model, "cuda")[0] for model in models]
    assert set(real) == {"runs", "falls back", "does not load"}
