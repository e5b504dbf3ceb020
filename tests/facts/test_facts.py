import numpy as np
import onnx_ir as ir
import pytest

import workbench as wb
from tests.facts.soundness import assert_sound
from tests.helpers import parse
from workbench.graph import walk
from workbench.graph.facts import Facts, Size, exact_quotient
from workbench.passes.edit import Edit

B, S, P = map(Size.named, "BSP")


def ints(*numbers):
    return np.array(numbers, np.int64)


class Asker:
    """`Facts`, asked by name."""

    def __init__(self, text, **options):
        self.model = parse(text, **options)
        self.facts = Facts(self.model.ir)
        self.values = {value.name: value for value in walk.values(self.model.ir.graph)}

    def __getattr__(self, question):
        return lambda name: getattr(self.facts, question)(self.values[name])


def test_sizes_are_polynomials():
    assert (S + P) * B - P * B == S * B
    assert S + 1 - S == 1
    assert exact_quotient((S + P) * B * 12, (P + S) * 4) == 3 * B
    assert exact_quotient(S * 3, 2) is None
    assert exact_quotient(S + 1, S) is None
    assert repr(2 * S * B - P + 1) == "2*B*S - P + 1"


def test_shape_arithmetic_is_followed_through_expands_where():
    ask = Asker(
        """g (float[B,S,12] x) => (float[] y) {
            shape = Shape(x)  lead = Slice(shape, zero, two)  target = Concat<axis=0>(lead, tail)
            heads = Reshape(x, target)  flags = Equal(target, minus)  wanted = Where(flags, one, target)
            y = Expand(heads, wanted) }""",
        zero=ints(0), two=ints(2), tail=ints(-1, 4), minus=ints(-1), one=ints(1),
    )  # fmt: skip
    assert ask.elements("wanted") == (B, S, 1, 4)
    assert ask.shape("y") == (B, S, 3, 4)
    assert ask.constant("flags").tolist() == [False, False, True, False]
    assert ask.constant("wanted") is None


@pytest.mark.parametrize("name", ['"?"', '"None"', '"past + 1"', "-1", "?"])
def test_placeholders_and_formulas_prove_no_equality(name):
    ask = Asker(f"g (float[{name}] a, float[{name}] b) => (float[] y) {{ y = Concat<axis=0>(a, b) }}")
    assert ask.shape("a") != ask.shape("b")


def test_recorded_shapes_are_not_trusted():
    ask = Asker("g (float[B] x) => (float[1] y) <float[1] t> { t = Relu(x)  y = Relu(t) }")
    assert ask.shape("t") == ask.shape("y") == (B,)


def test_broadcasting_teaches_no_equality_but_matmul_and_concat_do():
    ask = Asker(
        """g (float[A,K] a, float[B,L] b, float[M,N] c, float[C,Q] d) => (float[] y, float[] z, float[] w)
        { y = Add(a, b)  z = MatMul(a, c)  w = Concat<axis=1>(a, d) }"""
    )
    ask.facts.survey()
    assert len({ask.shape(name)[0] for name in "aby"}) == 3
    assert ask.shape("a")[1] == ask.shape("c")[0]
    assert ask.shape("a")[0] == ask.shape("d")[0]


def test_sizes_that_cannot_be_one_are_equal_where_they_meet():
    ask = Asker(
        """g (float[A,4] a, float[B,4] b) => (float[] y) { c = Reshape(a, flat)  d = Reshape(b, flat)
        y = Add(c, d) }""",
        flat=ints(-1),
    )
    ask.facts.survey()
    assert ask.shape("a") == ask.shape("b")


def test_what_a_branch_teaches_stays_in_it():
    ask = Asker(
        """g (bool c, float[B,K] x, float[4,3] w) => (float[] y) { y = If(c) <
            then_branch = t () => (float[] a) { inner = Relu(x)  a = MatMul(inner, w) },
            else_branch = e () => (float[] b) { b = Relu(x) }> }"""
    )
    ask.facts.survey()
    assert ask.shape("inner") == (B, 4)
    assert ask.shape("x") == ask.shape("b") == (B, Size.named("K"))
    assert ask.shape("y")[0] == B
    assert ask.shape("y")[1] not in (3, Size.named("K"))


def test_what_a_loop_carries_has_no_fixed_size():
    ask = Asker(
        """g (int64 n, bool go, float[1] x) => (float[] y) { y = Loop(n, go, x) <
            body = b (int64 i, bool c, float[1] v) => (bool d, float[] w)
            { d = Identity(c)  w = Concat<axis=0>(v, x) }> }"""
    )
    assert isinstance(ask.shape("v")[0], Size)
    assert ask.shape("y") is None
    assert ask.dtype("w") == ir.DataType.FLOAT


def test_calls_of_local_functions_are_followed():
    ask = Asker(
        """<ir_version: 10, opset_import: ["": 18, "local": 1]>
        g (float[B,S,6] x) => (float[] y, float[] z) { y = local.Cat<along=1>(x)  z = local.Cat<along=2>(x) }
        <domain: "local", opset_import: ["": 18]> Cat <along> (a) => (b)
        { b = Concat<axis: int = @along>(a, a) }"""
    )
    assert (ask.shape("y"), ask.shape("z")) == ((B, 2 * S, 6), (B, S, 12))


def test_constants_are_computed_only_from_what_never_changes():
    ask = Asker(
        """g (float[B,6] x, int64[1] given) => (float[] y) {
            shape = Shape(x)  width = Gather(shape, one)  big = Mul(width, million)
            range = Range(zero, big, one)  doubled = Add(range, range)  overridden = Neg(given)
            noise = RandomUniform<shape=[2]>()  y = Relu(noise)  broken = Div(one, zero) }""",
        zero=np.int64(0), one=np.int64(1), million=np.int64(10**6), given=ints(3),
    )  # fmt: skip
    assert ask.shape("doubled") == (6_000_000,)
    assert ask.constant("doubled")[-1] == 11_999_998
    assert [ask.constant(name) for name in ("shape", "overridden", "y", "broken")] == [None] * 4


def test_constants_keep_the_meaning_of_their_opset():
    ask = Asker("g () => (float[] y) { y = Softmax(w) }", opset=11, w=np.zeros((1, 2, 2), np.float32))
    np.testing.assert_array_equal(ask.constant("y"), np.full((1, 2, 2), 0.25, np.float32))


def test_long_chains_and_later_values():
    chain = " ".join(f"t{i + 1} = Relu(t{i})" for i in range(5000))
    edit = Edit(parse(f"g (float[B,2] t0) => (float[] y) {{ {chain} y = Relu(t5000) }}").ir)
    last = edit.model.graph[-1]
    assert edit.facts.shape(last.outputs[0]) == (B, 2)
    assert edit.facts.shape(edit.before(last).transpose(last.inputs[0], [1, 0])) == (2, B)


def test_a_malformed_node_is_unknown():
    ask = Asker("g (float[2,3] x) => (float[] y) { t = Transpose<perm=[0,7]>(x)  y = Gather<axis=9>(t, x) }")
    assert ask.shape("y") is None


OPERATORS = [
    "y = Conv<strides=[2,1], pads=[1,0,1,0], dilations=[1,2]>(x, w)",
    'y = Conv<strides=[2,3], auto_pad="SAME_UPPER">(x, w)',
    "y = ConvTranspose<strides=[2,2]>(x, w)",
    "y = MaxPool<kernel_shape=[2,3], strides=[2,2], ceil_mode=1, pads=[1,1,1,1]>(x)",
    "y = AveragePool<kernel_shape=[3,2], strides=[3,1]>(x)",
    "y = GlobalAveragePool(x)",
    "s = Constant<value_floats=[1.0,1.0,2.0,0.7]>()  y = Resize(x, , s)",
    "p = Constant<value_ints=[0,0,1,-1,0,0,2,3]>()  y = Pad(x, p)",
    "a, y = Split<axis=3, num_outputs=2>(x)",
    "k = Constant<value_ints=[2]>()  y, i = TopK(x, k)",
    "y = Flatten<axis=-1>(x)",
    "s = Shape(x)  a, b = Split<num_outputs=2>(s)  c = Concat<axis=0>(b, a)  y = Reshape(x, c)",
    "n = NonZero(x)  t = Transpose(n)  y = GatherND(x, t)",
    "a = ArgMax<axis=2>(x)  y = GatherElements<axis=2>(x, a)",
    "s = Shape(x)  y = Tile(x, s)",
    'y = Einsum<equation="bchw,bchv->bcwv">(x, x)',
    "y = com.microsoft.FusedMatMul<transB=1>(x, x)",
    "q, s, z = DynamicQuantizeLinear(x)  y = DequantizeLinear(q, s, z)",
    "s = Shape(x)  f = Cast<to=1>(s)  r = Sqrt(f)  c = Cast<to=7>(r)  y = ConstantOfShape(c)",
]


@pytest.mark.parametrize("body", OPERATORS)
@pytest.mark.parametrize("declared", ["B,3,H,W", "2,3,7,9"])
def test_operators_against_real_runs(body, declared):
    model = parse(f"g (float[{declared}] x) => (float[] y) {{ {body} }}", w=np.ones((3, 3, 3, 2), np.float32))
    assert assert_sound(model, {"x": np.ones((2, 3, 7, 9), np.float32)}) == 1


def random_graph(rng):
    """Slices, ranges and broadcasts whose bounds are random arithmetic on sizes."""
    lines = ["s = Shape(x)", "n0 = Slice(s, c0, c1)", "n1 = Slice(s, c1, c2)"]
    constants = {f"c{n}".replace("-", "m"): ints(n) for n in (0, 1, 2, 3, 5, -1, -2, -7, 2**62, -(2**62))}
    numbers, tensors = ["n0", "n1", "n0", "n1", *list(constants)[:8]], ["x"]
    for i in range(12):
        a, b = rng.choice(numbers, 2)
        op = rng.choice(["Add", "Sub", "Mul", "Min", "Max", "Div", "Mod", "Less", "Equal", "Slice", "Range"])
        if op == "Slice":
            end, step = rng.choice([b, b, *list(constants)[8:]]), rng.choice(["c1", "c1", "c2", "cm1", "cm2"])
            lines.append(f"t{i} = Slice({rng.choice(tensors)}, {a}, {end}, c1, {step})")
            lines.append(f"v{i} = Shape<start=1>(t{i})")
            tensors.append(f"t{i}")
        elif op == "Range":
            lines += [
                f"{n}{i} = Squeeze({v})"
                for n, v in zip("pqr", (a, b, rng.choice(["c1", "c3", "cm2"])), strict=True)
            ]
            lines.append(f"t{i} = Range(p{i}, q{i}, r{i})  v{i} = Shape(t{i})")
        elif op in ("Less", "Equal"):
            lines.append(f"t{i} = {op}({a}, {b})  v{i} = Where(t{i}, {a}, c3)")
        else:
            lines.append(
                f"v{i} = {op}({a}, {rng.choice(['c2', 'c3', 'cm2']) if op in ('Div', 'Mod') else b})"
            )
        numbers += [f"v{i}"] * 2
    return parse(f"g (float[A,B] x) => (float[] y) {{ {' '.join(lines)} y = Relu(x) }}", **constants)


@pytest.mark.parametrize("seed", range(60))
def test_random_shape_arithmetic_is_sound(seed):
    rng = np.random.default_rng(seed)
    model = random_graph(rng)
    for shape in ((1, 1), (2, 0), (3, 8)):
        assert assert_sound(model, {"x": np.ones(shape, np.float32)}) == 1


@pytest.mark.hub
def test_every_shape_of_a_real_encoder_is_known():
    model = wb.load("hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx")
    assert (
        assert_sound(model, {value.name: np.ones((2, 5), np.int64) for value in model.ir.graph.inputs}) == 1
    )
