import numpy as np
import onnx
import pytest

from tests.cleanup.random_graphs import feed, random_model, takes_empty_inputs
from tests.helpers import run


def assert_same(model, result, sizes, tolerance):
    onnx.checker.check_model(result.to_proto())
    for size in sizes:
        for got, want in zip(run(result, **feed(*size)), run(model, **feed(*size)), strict=True):
            np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance, strict=True)


@pytest.mark.parametrize("seed", range(40))
def test_cleanup_keeps_results_and_leaves_nothing_for_a_second_run(seed):
    model = random_model(seed)
    source = model.to_proto()
    result = model.apply("cleanup")
    assert_same(model, result, [(1, 3), (3, 2), *[(0, 2)] * takes_empty_inputs(seed)], 1e-5)
    assert result.steps[0].nodes_after < result.steps[0].nodes_before
    assert not result.apply("cleanup").steps[-1].rewritten
    assert result.to_proto() == model.apply("cleanup").to_proto()
    assert model.to_proto() == source


@pytest.mark.parametrize("seed", range(40, 60))
def test_exact_passes_keep_results_in_any_order(seed):
    model = random_model(seed)
    order = np.random.default_rng(seed).permutation(["cleanup", "fix-dims:b=3", "fuse", "gather-rewrite"])
    assert_same(model, model.apply(*order.tolist()), [(3, 1), (3, 4)], 1e-5)


@pytest.mark.parametrize("seed", range(60, 75))
def test_fp16_stays_close_and_leaves_its_source_alone(seed):
    model = random_model(seed)
    source = model.to_proto()
    assert_same(model, model.apply("fp16", "fp16"), [(1, 3), (3, 2)], 3e-2)
    assert model.to_proto() == source
