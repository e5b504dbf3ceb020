import numpy as np
import pytest

import workbench as wb
from tests.helpers import op_types, outline, parse, run
from tests.quantize.test_methods import IDS, tied
from tests.quantize.test_quantize import matmul, normal, relative_error
from tests.zero_point.layers import stored
from tests.zero_point.stock import both_runs, optimised_ops


def assert_close(model, tuned, limit=0.03, **feed):
    for outputs in both_runs(tuned, **feed):
        for got, want in zip(outputs, run(model, **feed), strict=True):
            assert got.shape == want.shape
            assert relative_error(got, want) < limit


def test_whole_graph():
    tuned = matmul(np.array([[127, -1], [-2, 0.25]], np.float32)).apply("int8")
    assert outline(tuned) == [
        "t0.0, t0.1, t0.2 = DynamicQuantizeLinear(x)",
        "t1 = MatMulInteger(t0.0, [[127, -127], [-2, 32]], t0.2)",
        "t2 = Cast<to=1>(t1)",
        f"t3 = Mul(t0.1, [1.0, {float(np.float32(1 / 127))}])",
        "y = Mul(t2, t3)",
    ]
    assert tuned.steps[0].lossy


def test_each_channel_has_its_own_scale_and_the_runtime_makes_one_kernel(tmp_path):
    model, x = matmul(normal(64, 6) * np.float32([1e-6, 1e-3, 1, 1e3, 1e6, 0]), opset=11), normal(9, 64)
    tuned, (want,) = model.apply("int8"), run(model, x=x)
    for (got,) in both_runs(tuned, x=x):
        assert (np.linalg.norm(got - want, axis=0) <= 0.03 * np.linalg.norm(want, axis=0)).all()
    assert optimised_ops(tuned, tmp_path) == ["DynamicQuantizeMatMul"]


@pytest.mark.parametrize("depth", [1, 63, 64])
def test_neighbouring_weights_cannot_saturate_a_sum_of_16_bits(depth):
    levels = stored(matmul(1 + normal(depth, 50) / 9).apply("int8"))["w/quantized"].astype(int)
    sums = np.add.reduceat(levels, range(0, depth, 2)).max(axis=0)
    assert set(sums) <= {126, 127, 128}


def test_a_reduced_range_has_seven_bits():
    assert np.abs(stored(matmul(normal(8, 4)).apply("int8:reduce_range=true"))["w/quantized"]).max() == 63


def test_gemm_and_a_shared_input_inside_a_branch():
    model = parse(
        """g (float[40,3] x, bool c) => (float[3,5] y, float[3,5] z) {
            y = Gemm<transA=1, transB=1, alpha=0.5, beta=-2.0>(x, w, b)
            z = If(c) <then_branch = t () => (float[3,5] p) { p = Gemm<transA=1, transB=1>(x, w) },
                       else_branch = e () => (float[3,5] q) { q = Neg(y) }> }""",
        w=normal(5, 40),
        b=normal(5),
    )
    tuned = model.apply("int8")
    assert len(tuned.steps[0].rewritten) == 2
    assert_close(model, tuned, x=normal(40, 3), c=np.array(True))


@pytest.mark.parametrize("head", ["t = Transpose(w)  y = MatMul(e, t)", "y = MatMul(e, other)"])
def test_embeddings_tied_or_not(head):
    model = tied(head=head, other=normal(64, 40))
    tuned = model.apply("int8")
    assert sum(array.size > 200 for array in stored(tuned).values()) == (2 if "other" in head else 1)
    assert_close(model, tuned, ids=IDS)


@pytest.mark.parametrize("attributes", ["<pads=[1,1,1,1], strides=[2,1]>", "<group=2, dilations=[1,2]>"])
def test_a_dynamic_convolution(attributes):
    model = parse(
        f"g (float[2,4,7,7] x) => (float[2,6,h,v] y) {{ y = Conv{attributes}(x, w, b) }}",
        w=normal(6, 2 if "group" in attributes else 4, 3, 3),
        b=normal(6),
    )
    tuned = model.apply("int8")
    assert "ConvInteger" in op_types(tuned)
    assert_close(model, tuned, x=normal(2, 4, 7, 7))


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (matmul(normal(4, 4, dtype=np.float16)), "before fp16"),
        (matmul(normal(4, 4), opset=10), "needs opset 11"),
        (
            parse("g (float[1,2,3] x) => (float[1,4,3] y) { y = ConvTranspose(x, w) }", w=normal(2, 4, 1)),
            "no integer form of ConvTranspose",
        ),
        (parse("g (float[1,2,3] x, float[4,2,1] w) => (float[1,4,3] y) { y = Conv(x, w) }"), "not constant"),
    ],
    ids=lambda given: given if isinstance(given, str) else "",
)
def test_declined(model, words):
    tuned = model.apply("int8")
    assert tuned.ir is model.ir
    assert words in tuned.steps[0].declined[0].reason


def test_apply_alone_says_how_to_calibrate():
    with pytest.raises(wb.WorkbenchError, match="Use optimize or calibrate"):
        matmul(normal(4, 4)).apply("int8:mode=static")
