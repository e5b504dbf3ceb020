"""Passes are linear. Calls are counted, which a busy machine does not change; benchmarks/scaling.py times."""

import cProfile
import pstats

import numpy as np
import pytest

import workbench as wb
from benchmarks.scaling_graphs import BLOCKS, build
from tests.helpers import run

QUICK = [
    ("decoder", "static-cache", False),
    ("views", "cleanup", True),
    ("open sizes", "cleanup", False),
    ("functions", "gather-rewrite", True),
]
EVERY = [
    (name, text, wide) for name, block in BLOCKS.items() for text in block.passes for wide in (False, True)
]


def calls(block, text, nodes, wide):
    model, profile = wb.load(build(BLOCKS[block], nodes, wide)), cProfile.Profile()
    assert profile.runcall(model.apply, text).steps[0].rewritten
    return {function: row[1] for function, row in pstats.Stats(profile).stats.items()}


@pytest.mark.parametrize(
    ("block", "text", "wide"),
    [case if case in QUICK else pytest.param(*case, marks=pytest.mark.slow) for case in EVERY],
)
def test_four_times_the_nodes_take_no_function_eight_times_the_calls(block, text, wide):
    small, large = (calls(block, text, nodes, wide) for nodes in (200, 800))
    assert {where: count for where, count in large.items() if count > 8 * small.get(where, 0) + 1000} == {}


def test_a_node_with_many_inputs_and_a_graph_with_many_outputs_are_rewired_right():
    model = wb.load(build(BLOCKS["views"], 400, wide=True))
    tuned, x = model.apply("cleanup"), np.arange(64, dtype=np.float32).reshape(1, 2, 32)
    assert {node.op_type for node in tuned.ir.graph} == {"Identity", "Sum"}
    assert [value.name for value in tuned.ir.graph.outputs] == [
        value.name for value in model.ir.graph.outputs
    ]
    np.testing.assert_array_equal(run(tuned, inputs_embeds=x), [50 * x, *[x] * 50])
