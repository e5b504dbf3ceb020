import numpy as np
import onnx
import pytest

import workbench as wb
from tests.helpers import op_types, outline, parse, run

END = 2**63 - 1


def ints(*numbers):
    return np.array(numbers, np.int64)


def floats(*shape):
    return np.random.default_rng(len(shape)).normal(size=shape).astype(np.float32)


def cleaned(model, *feeds, **options):
    """The result, once it has passed ONNX's checker and matched the original on each feed."""
    result = model.apply(wb.Cleanup(**options))
    onnx.checker.check_model(result.to_proto())
    for feed in feeds:
        for got, want in zip(run(result, **feed), run(model, **feed), strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-6, atol=1e-6, strict=True)
    return result


def unary(body, result="[2,3]", **options):
    return parse(f"g (float[2,3] x) => (float{result} y) {{ {body} }}", **options)


X = {"x": floats(2, 3)}


@pytest.mark.parametrize(
    "body",
    [
        "t = Identity(x)",
        "t = Cast<to=1>(x)",
        "w = Cast<to=11>(x)  t = Cast<to=1>(w)",
        "t = CastLike(x, x)",
        "c = Constant<value_float=0.0>()  t = Add(c, x)",
        "c = Constant<value_floats=[1.0,1.0,1.0]>()  t = Div(x, c)",
        "s = Shape(x)  c = ConstantOfShape(s)  t = Sub(x, c)",
        "s = Shape(x)  t = Expand(x, s)",
        "p = Constant<value_ints=[0,0,0,0]>()  t = Pad(x, p)",
        "t = Dropout(x)",
        "t = Concat<axis=0>(x)",
        "u = Transpose(x)  t = Transpose<perm=[1,0]>(u)",
        "u = Neg(x)  t = Neg(u)",
        "a = Constant<value_ints=[1]>()  u = Unsqueeze(x, a)  t = Squeeze(u, a)",
        "c = Constant<value=bool{1}>()  u = Cos(x)  t = Where(c, x, u)",
        "i = Constant<value_int=-1>()  u = Cos(x)  s = SequenceConstruct(u, x)  t = SequenceAt(s, i)",
    ],
)
def test_what_changes_nothing_goes(body):
    assert outline(cleaned(unary(f"{body}  y = Tanh(t)"), X)) == ["y = Tanh(x)"]


@pytest.mark.parametrize(
    ("body", "constant", "result"),
    [
        ("y = Add(x, c)", np.float32(1e-30), "[2,3]"),
        ("y = Mul(x, c)", np.float32(1.0000001), "[2,3]"),
        ("y = Sub(c, x)", np.float32(0), "[2,3]"),
        ("y = Add(x, c)", np.zeros((1, 1, 1), np.float32), "[1,2,3]"),
        ("y = Mul(x, c)", np.ones((4, 1, 3), np.float32), "[4,2,3]"),
        ("y = Pad(x, c)", ints(0, 1, 0, -1), "[2,3]"),
    ],
)
def test_what_only_looks_idle_stays(body, constant, result):
    model = unary(body, result, c=constant)
    assert outline(cleaned(model, X)) == outline(model)


@pytest.mark.parametrize("through", [6, 9, 10])
def test_a_cast_that_rounds_stays(through):
    assert op_types(cleaned(unary(f"t = Cast<to={through}>(x)  y = Cast<to=1>(t)"), X)) == ["Cast", "Cast"]


def test_a_reversal_is_no_whole_slice():
    model = unary("y = Slice(x, a, b, axis, a)", a=ints(-1), b=ints(-END), axis=ints(1))
    assert op_types(cleaned(model, X)) == ["Slice"]


def test_transposes_compose_in_order():
    model = parse(
        """g (float[2,3,4] x) => (float[3,4,2] y) {
            t = Transpose<perm=[1,0,2]>(x)  y = Transpose<perm=[0,2,1]>(t) }"""
    )
    assert outline(cleaned(model, {"x": floats(2, 3, 4)})) == ["y = Transpose<perm=[1, 2, 0]>(x)"]


def test_slices_compose():
    model = parse(
        "g (float[n] x) => (float[m] y) { t = Slice(x, one, nine, zero, two)  y = Slice(t, one, nine) }",
        zero=ints(0),
        one=ints(1),
        two=ints(2),
        nine=ints(9),
    )
    result = cleaned(model, *({"x": floats(n)} for n in (0, 2, 6, 30)))
    assert outline(result) == ["y = Slice(x, [3], [9], [0], [2])"]


def test_a_zero_in_a_reshape_refers_to_the_nearest_input():
    model = parse(
        "g (float[2,3,4] x) => (float[6,2,2] y) { t = Reshape(x, a)  y = Reshape(t, b) }",
        a=ints(6, 4),
        b=ints(0, 2, -1),
    )
    assert outline(cleaned(model, {"x": floats(2, 3, 4)})) == ["y = Reshape(x, [6, 2, 2])"]


def layer(number, source, target):
    return f"""
        s{number} = Shape({source})
        b{number} = Gather(s{number}, zero)  n{number} = Gather(s{number}, one)
        ub{number} = Unsqueeze(b{number}, first)  un{number} = Unsqueeze(n{number}, first)
        t{number} = Concat<axis=0>({target.format(b=f"ub{number}", n=f"un{number}")})
        r{number} = Reshape({source}, t{number})
    """


SIZES = {"zero": np.int64(0), "one": np.int64(1), "first": ints(0), "rest": ints(2, 4)}


def test_a_target_that_repeats_its_input_becomes_constant():
    model = parse(
        f"g (float[b,n,8] x) => (float[b,n,2,4] r0) {{ {layer(0, 'x', '{b}, {n}, rest')} }}", **SIZES
    )
    result = cleaned(model, {"x": floats(1, 3, 8)}, {"x": floats(0, 3, 8)})
    assert outline(result) == ["r0 = Reshape(x, [0, 0, 2, 4])"]


def test_layers_share_a_target_that_must_be_computed():
    body = "a = Tanh(x)  c = Tanh(a)" + layer(0, "a", "{n}, {b}, rest") + layer(1, "c", "{n}, {b}, rest")
    model = parse(f"g (float[b,n,8] x) => (float[n,b,2,4] r0, float[n,b,2,4] r1) {{ {body} }}", **SIZES)
    result = cleaned(model, {"x": floats(2, 3, 8)})
    assert sorted(op_types(result)) == ["Concat", "Reshape", "Reshape", "Shape", "Shape", "Tanh", "Tanh"]


def test_an_empty_batch_still_runs():
    model = parse(
        """g (float[b,n,8] x) => (float[b,m] y) {
            b = Shape<end=1>(x)  n = Shape<start=1, end=2>(x)  m = Mul(n, eight)
            t = Concat<axis=0>(b, m)  y = Reshape(x, t) }""",
        eight=ints(8),
    )
    assert run(cleaned(model, {"x": floats(0, 3, 8)}), x=floats(0, 3, 8))[0].shape == (0, 24)


def test_outputs_keep_their_names():
    model = parse(
        """g (float[2,3] x, float[1] unused) => (float[2,3] a, float[2,3] b, float[2,3] echo, float c) {
            t = Relu(x)  a = Identity(t)  b = Relu(x)  echo = Identity(x)  c = Sqrt(four) }""",
        four=np.float32(4),
    )
    result = cleaned(model, {**X, "unused": floats(1)})
    assert outline(result)[:3] == ["a = Relu(x)", "b = Identity(a)", "echo = Identity(x)"]
    assert op_types(result)[3:] == ["Constant"]


@pytest.mark.parametrize(
    "draw", ["RandomNormal<shape=[2,3]>()", "RandomUniformLike(c)", "Dropout(c, half, yes)"]
)
def test_random_operators_neither_fold_nor_merge(draw):
    model = unary(
        f"a = {draw}  b = {draw}  y = Sub(a, b)", c=floats(2, 3), half=np.float32(0.5), yes=np.True_
    )
    assert op_types(cleaned(model)) == op_types(model)


def test_unknown_operators_do_not_merge():
    header = '<ir_version: 10, opset_import: ["": 18, "mine": 1]>'
    model = parse(
        header + "g (float[2] x) => (float[2] y) { a = mine.Draw(x)  b = mine.Draw(x)  y = Sub(a, b) }"
    )
    assert op_types(cleaned(model)) == ["Draw", "Draw", "Sub"]


def test_an_overridable_initializer_is_no_constant():
    model = parse("g (float[3] x, float[3] w) => (float[3] y) { y = Mul(x, w) }", w=np.ones(3, np.float32))
    assert op_types(cleaned(model, {"x": floats(3), "w": floats(3)})) == ["Mul"]


def test_in_ir_version_3_initializers_fold_and_no_input_is_added():
    text = "g (float[3] x, float[3] w) => (float[3] y) { r = Neg(w)  y = Mul(x, r) }"
    result = cleaned(parse(text, opset=8, ir_version=3, w=floats(3)), {"x": floats(3)})
    assert op_types(result) == ["Constant", "Mul"]
    assert [value.name for value in result.to_proto().graph.input] == ["x"]


@pytest.mark.parametrize(
    "unpack",
    ["f = DequantizeLinear(q, scale)", "c = Cast<to=1>(q)  f = Mul(c, scale)"],
    ids=["operator", "spelled"],
)
def test_quantised_weights_stay_quantised(unpack):
    weights = {"q": np.arange(15, dtype=np.int8).reshape(5, 3), "scale": np.float32(0.5)}
    model = unary(f"{unpack}  t = Transpose(f)  y = MatMul(x, t)", "[2,5]", **weights)
    result = cleaned(model, X)
    assert op_types(result) == op_types(model)
    assert "quantised" in result.steps[0].declined[0].reason


def test_a_large_fill_stays_lazy_but_its_sum_folds():
    model = parse(
        """g (float x) => (float[512,512] y, float z) {
            c = ConstantOfShape<value=float[1]{2}>(size)  y = Mul(c, x)
            total = ReduceSum<keepdims=0>(c)  z = Mul(total, x) }""",
        size=ints(512, 512),
    )
    assert op_types(cleaned(model, {"x": floats()})) == ["ConstantOfShape", "Mul", "Mul"]


def test_many_small_folds_do_not_add_up_to_a_large_file():
    fills = "".join(f"c{i} = ConstantOfShape<value=float[1]{{{i + 2}}}>(size) " for i in range(50))
    body = f"{fills} y = Sum(x, {', '.join(f'c{i}' for i in range(50))})"
    model = parse(f"g (float[512] x) => (float[512] y) {{ {body} }}", size=ints(512))
    assert cleaned(model).to_proto().ByteSize() < model.to_proto().ByteSize() + 6000


@pytest.mark.parametrize(("second", "left"), [("Neg(x)", []), ("MatMul(x, w)", ["Transpose"])])
def test_a_weight_is_transposed_only_if_no_copy_stays(second, left):
    text = f"""g (float[2,64] x) => (float[2,64] y, float[2,64] z) {{
        t = Transpose(w)  y = MatMul(x, t)  z = {second} }}"""
    assert op_types(cleaned(parse(text, w=floats(64, 64))))[:-2] == left


def test_a_weight_that_is_cut_up_folds():
    model = parse(
        """g (float[2,64] x) => (float[2,64] y) {
            a = Slice(w, zero, half)  b = Slice(w, half, all)  t = MatMul(x, a)  y = MatMul(t, b) }""",
        w=floats(128, 64),
        zero=ints(0),
        half=ints(64),
        all=ints(128),
    )
    assert op_types(cleaned(model, {"x": floats(2, 64)})) == ["MatMul", "MatMul"]


def test_equal_weights_are_stored_once():
    weight = floats(64, 64)
    nearly = weight.copy()
    nearly[-1, -1] += 1
    text = "g (float[2,64] x) => (float[2,64] y) { s = MatMul(x, a)  t = MatMul(s, b)  y = MatMul(t, c) }"
    result = cleaned(parse(text, a=weight, b=weight, c=nearly), {"x": floats(2, 64)})
    assert list(result.ir.graph.initializers) == ["a", "c"]


def test_a_decided_branch_moves_out_with_its_weights_and_without_a_name_clash():
    model = parse(
        """g (float[2,3] x, bool flag) => (float[2,3] y) {
            u = If(yes) <then_branch = a () => (float[2,3] r) <float[3] w = {1,2,3}> {
                             t = Mul(x, w)  r = Cos(t) },
                         else_branch = b () => (float[2,3] r) { r = Sin(x) }>
            y = If(flag) <then_branch = c () => (float[2,3] r) { t = Tanh(u)  r = Identity(t) },
                          else_branch = d () => (float[2,3] r) { r = Identity(u) }> }""",
        yes=np.True_,
    )
    result = cleaned(model, {**X, "flag": np.array(True)}, {**X, "flag": np.array(False)})
    assert op_types(result) == ["Mul", "Cos", "If"]


def test_what_a_loop_carries_may_change_its_shape():
    model = parse(
        """g (float[1] x) => (float[n] y) {
            y = Loop(three, yes, x) <body = b (int64 i, bool go, float[1] old) => (bool on, float[m] new) {
                on = Identity(go)  size = Shape(old)  f = Cast<to=1>(size)
                new = Concat<axis=0>(old, f) }> }""",
        three=np.int64(3),
        yes=np.True_,
    )
    assert run(cleaned(model), x=np.zeros(1, np.float32))[0].tolist() == [0, 1, 2, 3]


def test_skip_keeps_a_node_even_if_what_follows_is_constant():
    model = unary("[keep] r = Abs(c)  n = Neg(r)  [copy] i = Identity(x)  y = Add(i, n)", c=floats(3))
    result = cleaned(model, X, skip=["keep", "copy"])
    assert op_types(result) == op_types(model)
    assert {item.node for item in result.steps[0].declined} == {"keep", "copy"}


def test_flash_calls_stay_calls():
    result = wb.load("sample:attention").apply("flash-decoding:splits=2", "cleanup")
    assert "FlashDecode" in op_types(result)


def test_a_long_chain_meets_no_recursion_limit():
    body = "".join(f"t{i + 1} = {'Neg' if i % 3 else 'Identity'}(t{i}) " for i in range(3000))
    model = parse(f"g (float[2] t0) => (float[2] y) {{ {body} y = Tanh(t3000) }}")
    assert outline(cleaned(model)) == ["y = Tanh(t0)"]


@pytest.mark.parametrize(
    ("inputs", "second", "shapes"),
    [
        ("float[n, n] a", "a", {"a": (3, 5)}),
        ("float[b, n] a, float[b, n] c", "c", {"a": (2, 3), "c": (2, 5)}),
    ],
    ids=["in one input", "across inputs"],
)
def test_axes_that_share_a_name_may_differ(inputs, second, shapes):
    axis = len(shapes) - 1
    model = parse(f"""g ({inputs}) => (float[?, ?] y) {{
        rows = Shape<start = {axis}, end = {axis + 1}>(a)  columns = Shape<start = 1>({second})
        both = Concat<axis = 0>(rows, columns)  same = Identity(both)  y = ConstantOfShape(same) }}""")
    tuned = model.apply("cleanup")
    assert run(tuned, **{name: np.zeros(shape, np.float32) for name, shape in shapes.items()})[0].shape == (
        3,
        5,
    )
    assert tuned.steps[0].notes == ()


def test_it_says_where_it_relies_on_a_shared_name():
    model = parse("""g (float[n] a, float[n] b) => (float[n] y) {
        s = Add(a, b)  size = Shape(b)  y = Expand(s, size) }""")
    tuned = model.apply("cleanup")
    assert op_types(tuned) == ["Add"]
    assert tuned.steps[0].notes[0].endswith("are taken to be equal: n.")
