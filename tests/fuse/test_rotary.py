import pytest

from tests.fuse.layers import feed_for, fused, ints, normal, rotary, spelled
from tests.helpers import op_types


@pytest.mark.parametrize("opset", [13, 23])
@pytest.mark.parametrize(
    ("angles", "x"),
    [
        ("[b,1,n,4]", "[b,3,n,8]"),
        ("[1,1,n,4]", "[b,3,n,8]"),
        ("[n,4]", "[b,3,n,8]"),
        ("[b,1,n,4]", "[2,3,n,8]"),
        ("[b,n,1,4]", "[b,n,3,8]"),
        ("[n,1,4]", "[b,n,3,8]"),
    ],
)
def test_layouts(angles, x, opset):
    model = rotary(angles, x, opset=opset)
    result = fused(model, feed_for(model), feed_for(model, b=1, n=1), feed_for(model, b=1, n=3))
    assert op_types(result).count("RotaryEmbedding") == 1
    assert "Neg" not in op_types(result)
    assert ("com.microsoft" in result.ir.opset_imports) == (opset < 23)


@pytest.mark.parametrize(
    "model",
    [rotary("[b,1,n,8]", doubled="Identity(f)"), rotary("[b,3,n,4]"), rotary("[b,1,1,4]")],
    ids=["free angles", "angles by head", "one row for all positions"],
)
def test_tables_that_the_operator_cannot_take(model):
    (step,) = fused(model).steps
    assert not step.rewritten
    assert "cos and sin" in step.declined[0].reason


@pytest.mark.parametrize(("spread", "count"), [("repeat", 1), ("tile", 0)])
def test_interleaved_pairs_with_stored_tables(spread, count):
    body = """even = Slice(x, zero, end, last, two)  odd = Slice(x, one, end, last, two)  minus = Neg(odd)
        a = Unsqueeze(minus, last)  c = Unsqueeze(even, last)  pairs = Concat<axis=-1>(a, c)
        turned = Reshape(pairs, flat)  p = Mul(x, cos)  q = Mul(turned, sin)  y = Add(q, p)"""
    halves = normal(2, 5, 4)
    cos, sin = halves.repeat(2, -1) if spread == "repeat" else halves[..., [0, 1, 2, 3] * 2]
    bounds = {"zero": ints(0), "one": ints(1), "two": ints(2), "end": ints(8), "last": ints(-1)}
    model = spelled(
        "(T[b,3,5,8] x) => (T[b,3,5,8] y)", body, cos=cos, sin=sin, flat=ints(0, 0, 0, 8), **bounds
    )
    assert op_types(fused(model)).count("RotaryEmbedding") == count
