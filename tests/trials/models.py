"""A model that takes no time, with a weight large enough to be kept apart from its graph."""

import numpy as np

from tests.helpers import parse

QUICK = {"provider": "cpu", "seconds": 0.001}
WEIGHT = np.random.default_rng(0).standard_normal((64, 64), np.float32) / 8


def layer(weight=WEIGHT, op="Relu"):
    return parse(
        f"g (float[rows, 64] x) => (float[rows, 64] y) {{ h = MatMul(x, w)  [act] y = {op}(h) }}", w=weight
    )
