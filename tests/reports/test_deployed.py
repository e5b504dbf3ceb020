from dataclasses import replace

import pytest

from tests.helpers import parse
from tests.widgets.fakes import comparison
from workbench.reports.deployed import deployed


@pytest.mark.parametrize(
    ("before", "after", "said"),
    [
        (None, None, "2.00× faster"),
        (1.5, 0.5, "3.00× faster as a CUDA graph"),
        (None, 0.5, "4.00× faster as a CUDA graph"),
        (0.5, 0.5, "no measurable change as a CUDA graph"),
        (3.0, 1.5, "2.00× faster"),
        (0.5, None, "2.00× slower than a graph of the original"),
    ],
)
def test_each_model_counts_in_its_fastest_way(before, after, said):
    """In plain sessions they take 2 ms and 1 ms. The parameters are their times as CUDA graphs."""
    latency = comparison(parse("g (float[1] x) => (float[1] y) { y = Neg(x) }")).latency
    for side, ms in (("before", before), ("after", after)):
        graph = {f"{side}_graph_ms": ms, f"{side}_graph_interval": ms and (ms * 0.99, ms * 1.01)}
        latency = replace(latency, **graph)
    assert deployed(latency).change == said
