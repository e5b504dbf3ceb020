import numpy as np
import onnx
import pytest

import workbench as wb
from workbench.runtime import replay

JOINED = "t = Tanh(x) s = Slice(t, zero, one, one) y = Concat<axis=1>(s, x) z = Neg(x)"


def parse(body, inputs="float[n, m] x", outputs="float[?, ?] y, float[?, ?] z"):
    return onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 18]> g ({inputs}) => ({outputs}) '
        f"<int64[1] zero = {{0}}, int64[1] one = {{1}}> {{ {body} }}"
    )


def check_shapes_in_turn(session):
    random, results = np.random.default_rng(0), []
    for shape in [(2, 3), (5, 4), (2, 3), (1, 7), (5, 4), (2, 3), (0, 3)]:
        x = random.standard_normal(shape[::-1], np.float32).T  # not contiguous
        results.append((x, *session.run(None, {"x": x}), *session.run(["z"], {"x": x})))
    for x, y, z, z_alone in results:  # so later runs must not have overwritten earlier results
        np.testing.assert_allclose(y, np.hstack([np.tanh(x[:, :1]), x]), rtol=1e-5)
        np.testing.assert_array_equal([z, z_alone], [-x, -x])


def test_without_cuda_it_runs_and_says_why_it_has_no_graph():
    session = wb.GraphSession(parse(JOINED), "cpu")
    check_shapes_in_turn(session)
    assert (session.refusal, session.graphs) == ("it runs on the CPU provider", 0)
    assert [value.name for value in session.get_inputs()] == ["x"]


@pytest.mark.parametrize(("limit", "graphs"), [(64, 3), (2, 2)])
def test_each_shape_has_buffers_of_its_own_up_to_a_limit(limit, graphs, monkeypatch):
    monkeypatch.setattr(replay, "MOST_GRAPHS", limit)
    session = wb.GraphSession(parse(JOINED), "cpu")
    session.refusal = None  # the CPU provider ignores the graph's number, and runs on the bound buffers
    check_shapes_in_turn(session)
    assert session.graphs == graphs
    with pytest.raises(Exception, match="Invalid output name"):
        session.run(["missing"], {"x": np.ones((2, 3), np.float32)})


@pytest.mark.parametrize(
    ("body", "reason"),
    [("y = RandomNormalLike(x)", "random numbers"), ("i = NonZero(x) y = Cast<to=1>(i)", "size")],
)
def test_what_a_replay_would_get_wrong_is_known(body, reason):
    assert reason in replay.hazard(wb.load(parse(body, outputs="float[?, ?] y")).ir)
    assert replay.hazard(wb.load(parse(JOINED)).ir) is None


@pytest.mark.gpu
def test_graphs_of_several_shapes_take_turns():
    session = wb.GraphSession(parse(JOINED), "cuda")
    check_shapes_in_turn(session)
    assert (session.refusal, session.graphs) == (None, 3)


@pytest.mark.gpu
def test_an_input_that_the_host_reads_is_not_frozen():
    model = parse("t = Neg(x) y = Reshape(t, shape)", "float[6] x, int64[2] shape", "float[?, ?] y")
    session = wb.GraphSession(model, "cuda")
    for shape in [(2, 3), (3, 2), (1, 6)]:
        assert session.run(None, {"x": np.ones(6, np.float32), "shape": np.array(shape)})[0].shape == shape
    assert "shape" in session.refusal
