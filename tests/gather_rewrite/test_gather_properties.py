"""Random patterns, on random tensors, against NumPy."""

import numpy as np
import onnx
import pytest
from onnx import helper

import workbench as wb
from tests.zero_point.stock import both_runs
from workbench.passes.gather_rewrite.lattice import IndexLoop, Lattice


def strided_view(rng):
    """What slicing, transposing and broadcasting do to an array, with some slack around it."""
    shape = rng.integers(1, 6, rng.integers(1, 4))
    ahead, behind = rng.integers(0, 4, 2) * rng.integers(2)
    view = ahead + np.arange(shape.prod()).reshape(shape)
    cuts = [slice(rng.integers(size) * rng.integers(2), None, rng.choice([1, 1, 2, 3])) for size in shape]
    view = np.flip(view[tuple(cuts)], np.flatnonzero(rng.random(len(shape)) < 0.2))
    view = view.transpose(rng.permutation(view.ndim))
    if rng.random() < 0.4:
        axis = rng.integers(view.ndim + 1)
        view = np.expand_dims(view, axis).repeat(rng.integers(2, 4), axis)
    return view, ahead + shape.prod() + behind


def any_lattice(rng):
    loops = tuple(IndexLoop(rng.integers(1, 5), rng.integers(-7, 8)) for _ in range(rng.integers(4)))
    indices = Lattice(0, loops).indices()
    indices = indices - indices.min() + rng.integers(3)
    return indices, indices.max() + rng.integers(1, 4)


def roll(rng):
    shape = rng.integers(4, 8, rng.integers(1, 3))
    grid = np.arange(shape.prod()).reshape(shape)
    return np.roll(grid, rng.integers(0, 4, len(shape)), range(len(shape))), grid.size


def check(rng, make, opset):
    """Whether the Gather was rewritten. If it was, the result is NumPy's."""
    indices, length = make(rng)
    indices = np.asarray(indices).reshape(-1) if rng.random() < 0.5 else np.asarray(indices)
    indices = indices - length * [0, 0, 1, rng.integers(2, size=indices.shape)][rng.integers(4)]
    rank = rng.integers(1, 4)
    axis = int(rng.integers(-rank, rank))
    shape = rng.choice([0, 1, 2, 3], rank, p=[0.1, 0.2, 0.35, 0.35])
    shape[axis] = length
    declared = [f"d{a}" if rng.random() < 0.35 else int(size) for a, size in enumerate(shape)]
    if isinstance(declared[axis], str):
        shape[axis] += rng.integers(3)
    x = rng.normal(size=shape).astype(np.float32)
    want = np.take(x, indices, axis)
    graph = helper.make_graph(
        [helper.make_node("Gather", ["x", "i"], ["y"], axis=axis)],
        "g",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, declared)],
        [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [None] * want.ndim)],
        [onnx.numpy_helper.from_array(np.asarray(indices, rng.choice([np.int32, np.int64])), "i")],
    )
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", opset)])
    tuned = wb.load(model).apply("gather-rewrite")
    if tuned.steps[0].rewritten:
        assert tuned.ir.opset_imports == {"": opset}
        assert "Gather" not in [node.op_type for node in tuned.ir.graph]
        for (got,) in both_runs(tuned, x=x):
            np.testing.assert_array_equal(got, want, f"{declared} {axis} {indices.tolist()}", strict=True)
    else:
        signs = np.unique(indices < 0).size
        must = make is not any_lattice and opset > 9 and (signs == 1 or isinstance(declared[axis], int))
        assert not must, (declared, axis, indices.tolist(), tuned.steps[0].declined)
    return bool(tuned.steps[0].rewritten)


@pytest.mark.parametrize("opset", [9, 10, 11, 13, 18, 23])
@pytest.mark.parametrize("make", [strided_view, any_lattice, roll])
def test_random_patterns(make, opset):
    rng = np.random.default_rng(opset)
    assert sum(check(rng, make, opset) for _ in range(50)) >= 35
