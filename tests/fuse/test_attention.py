"""`fuse:attention=true`, and the way back."""

import numpy as np
import onnx
import pytest

import workbench as wb
from tests.flash_decoding.checks import calls
from tests.helpers import op_types, parse, run

LOWEST = np.finfo(np.float32).min
LAYER = """
    q{0}4 = Reshape({1}, q_heads)  k{0}4 = Reshape(k, kv_heads)  v{0}4 = Reshape(v, kv_heads)
    q{0}t = Transpose<perm = [0, 2, 1, 3]>(q{0}4)  k{0}t = Transpose<perm = [0, 2, 1, 3]>(k{0}4)
    v{0}t = Transpose<perm = [0, 2, 1, 3]>(v{0}4)
    q{0}r = com.microsoft.RotaryEmbedding(q{0}t, positions, cos, sin)
    k{0}r = com.microsoft.RotaryEmbedding(k{0}t, positions, cos, sin)
    present_k{0} = Concat<axis = 2>(past_k{0}, k{0}r)  present_v{0} = Concat<axis = -2>(past_v{0}, v{0}t)
    {2}
    turned{0} = Transpose<perm = [0, 1, 3, 2]>(present_k{0})  scores{0} = MatMul(q{0}r, turned{0})
    masked{0} = Add(scores{0}, bias)  weights{0} = Softmax<axis = -1>(masked{0})
    heads{0} = MatMul(weights{0}, present_v{0})
    back{0} = Transpose<perm = [0, 2, 1, 3]>(heads{0})  y{0} = Reshape(back{0}, merged)"""
MASK = """lengths = Shape(present_k0)  total = Gather(lengths, two)
    old = Shape(past_k0)  past = Gather(old, two)
    keys = Range(zero, total, one)  rows = Range(past, total, one)  column = Unsqueeze(rows, last)
    causal = LessOrEqual(keys, column)  picked = Gather<axis = 1>(mask, keys)
    real = Unsqueeze(picked, middle)  kept = And(causal, real)  bias = Where(kept, nothing, hidden)"""
NEGATIVE_SCALES = [
    (f"masked{at} = Add(scores{at}", f"less{at} = Mul(scores{at}, hidden)  masked{at} = Add(less{at}")
    for at in (0, 1)
]


def layers(*changes, hidden=LOWEST, opset=18):
    """Two attentions, each with two query heads on one KV head."""
    caches = "float[b,1,L,8] N_k0, float[b,1,L,8] N_v0, float[b,1,L,8] N_k1, float[b,1,L,8] N_v1"
    text = f"""g (float[b,s,16] q, float[b,s,8] k, float[b,s,8] v, int64[b,s] positions, bool[b,t] mask,
                  {caches.replace("N", "past").replace("L", "p")})
        => (float[b,s,16] y1, {caches.replace("N", "present").replace("L", "t")}) {{
        {LAYER.format(0, "q", MASK)} {LAYER.format(1, "y0", "")} }}"""
    for old, new in changes:
        assert old in text
        text = text.replace(old, new)
    angles = np.random.default_rng(0).uniform(0, 6, (16, 4)).astype(np.float32)
    constants = {"zero": np.int64(0), "one": np.int64(1), "two": np.int64(2), "last": [1], "middle": [1, 2]}
    constants |= {"q_heads": [0, 0, 2, 8], "kv_heads": [0, 0, 1, 8], "merged": [0, 0, 16]}
    constants |= {"cos": np.cos(angles), "sin": np.sin(angles)}
    model = parse(text, opset=opset, nothing=np.float32(0), hidden=np.float32(hidden), **constants)
    return model.apply("flash-decoding")


def assert_same(before, after):
    """The last row of the batch is padded on the left, so a first prompt has a query that sees no key."""
    onnx.checker.check_model(after.to_proto(), full_check=True)
    random = np.random.default_rng(0)
    for batch, new, past in ((2, 3, 0), (2, 3, 5), (1, 1, 7)):
        shapes = {"q": (batch, new, 16), "k": (batch, new, 8), "v": (batch, new, 8)}
        shapes |= {f"past_{kind}{layer}": (batch, 1, past, 8) for kind in "kv" for layer in (0, 1)}
        feed = {name: random.uniform(-1, 1, shape).astype(np.float32) for name, shape in shapes.items()}
        feed |= {
            "positions": random.integers(16, size=(batch, new)),
            "mask": np.ones((batch, past + new), bool),
        }
        feed["mask"][-1, 0] = False
        for got, want in zip(run(after, **feed), run(before, **feed), strict=True):
            np.testing.assert_allclose(got, want, rtol=0, atol=2e-6)


def test_heads_and_cache_go_into_the_operator():
    fused = (model := layers()).apply("fuse:attention=true")
    assert not fused.steps[-1].declined
    assert (op_types(fused).count("Attention"), calls(fused), fused.ir.opset_imports[""]) == (2, [], 23)
    assert not {"Transpose", "Reshape", "Concat"} & set(op_types(fused)[op_types(fused).index("Attention") :])
    assert_same(model, fused)
    assert "Attention" not in op_types(model.apply("fuse"))


@pytest.mark.parametrize(
    "changes",
    [
        [("RotaryEmbedding(q1t, positions, cos, sin)", "QuickGelu(q1t)")],
        [
            (
                "q1t = Transpose<perm = [0, 2, 1, 3]>(q14)",
                "n = Tanh(q14)  q1t = Transpose<perm = [0, 2, 1, 3]>(n)",
            )
        ],
        [("y1 = Reshape(back1", "n = Tanh(back1)  y1 = Reshape(n")],
        [("bias = Where(kept, nothing, hidden)", "w = Where(kept, nothing, hidden)  bias = Min(w, nothing)")],
    ],
    ids=["other rotation", "norm of heads", "gate", "any bias"],
)
def test_other_steps_stay_around_it(changes):
    fused = (model := layers(*changes)).apply("fuse:attention=true")
    assert op_types(fused).count("Attention") == 2
    assert_same(model, fused)


def test_an_older_model_is_respelt_for_the_new_opset():
    tail = "a, c = Split<axis = 3>(back1)  m = ReduceMean<axes = [3]>(a)  n = Add(back1, m)  y1 = Reshape(n"
    fused = (model := layers(("y1 = Reshape(back1", tail), opset=14)).apply("fuse:attention=true")
    assert op_types(fused).count("Attention") == 2
    assert_same(model, fused)


def test_a_mask_that_hides_only_a_little_keeps_its_number():
    fused = (model := layers(hidden=-3)).apply("fuse:attention=true")
    assert op_types(fused).count("Attention") == 2
    assert_same(model, fused)


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (lambda: layers(opset=13), "opset 23"),
        (lambda: layers(("And(causal, real)", "Identity(real)")), "one mask"),
        (lambda: layers(*NEGATIVE_SCALES, hidden=-3), "scale"),
        (lambda: layers().apply("fp16:keep_io_types=false"), "float32"),
    ],
)
def test_what_is_left_has_a_reason(model, words):
    fused = (model := model()).apply("fuse:attention=true")
    assert (len(calls(fused)), fused.ir.opset_imports[""]) == (2, model.ir.opset_imports[""])
    assert words in fused.steps[-1].declined[-1].reason


def test_flash_decoding_gives_back_the_calls_with_their_spans_and_the_opset(tmp_path):
    saved = (model := layers()).apply("fuse:attention=true").save(tmp_path / "fused.onnx")
    back = wb.load(saved).apply("flash-decoding:keep_in_place=true")
    assert [call.attributes.get_int("span") for call in calls(back)] == [4, 4]
    assert (len(back.steps[-1].rewritten), back.ir.opset_imports[""]) == (2, 18)
    assert_same(model, back)
