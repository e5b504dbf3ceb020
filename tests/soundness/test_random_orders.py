"""A few random networks. `python -m benchmarks.soundness random` runs as many as you like."""

from collections import Counter

import numpy as np

from tests.helpers import parse
from tests.soundness.random_orders import check_model, check_seed
from workbench.passes.cleanup import no_ops

# The networks are written to hold patterns for these. Any other lossless pass is tried on them too.
AIMED_AT = ("cleanup", "compile", "fix-dims", "flash-decoding", "fuse", "gather-rewrite", "zero-point")


def test_any_order_of_lossless_passes_keeps_results():
    counts = Counter()
    assert [fault for seed in range(20) for fault in check_seed(seed, counts)] == []
    assert min(counts[name] for name in AIMED_AT) >= 8


def test_a_wrong_rule_is_caught(monkeypatch):
    monkeypatch.setitem(no_ops._NEUTRAL, "Sub", (0, (0, 1)))
    model = parse("g (float[4] x) => (float[4] y) { y = Sub(zero, x) }", zero=np.float32(0))
    fault = check_model(
        model.to_proto(), [{"x": np.ones(4, np.float32)}], np.random.default_rng(0), Counter()
    )
    assert "cleanup: y: 4 of 4 differ" in fault
