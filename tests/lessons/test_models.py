import re

from workbench.lessons import build, operators


def test_the_table_of_operators_tells_a_scalar_from_an_unknown_shape():
    model = build(
        "g (float[2,3] x, float[] u) => (float y, float[] z) { t = Neg(x)  y = ReduceSum<keepdims=0>(t)  "
        "z = Neg(u) }"
    )
    assert re.findall(r">([^<>]*)</td></tr>", operators(model).data) == ["2 × 3", "a scalar", "?"]
