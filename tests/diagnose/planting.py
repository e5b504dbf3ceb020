"""Small models with a fault in a known place."""

import numpy as np

import workbench as wb
from tests.helpers import parse

WEIGHTS = np.random.default_rng(0).standard_normal((12, 16, 16), np.float32) / 4


def body(count, stem="h", source="x"):
    names = [source, *(f"{stem}{i}" for i in range(count))]
    return "".join(
        f"[{stem}_product{i}] {stem}p{i} = MatMul({names[i]}, w{i})\n"
        f"[{stem}_tanh{i}] {names[i + 1]} = Tanh({stem}p{i})\n"
        for i in range(count)
    )


def weights(count, wrong_at=None):
    found = {f"w{i}": WEIGHTS[i].copy() for i in range(count)}
    if wrong_at is not None:
        found[f"w{wrong_at}"][3, 5] += 1
    return found


def stack(count=8, wrong_at=None, stem="h"):
    graph = (
        f"g (float[rows, 16] x) => (float[rows, 16] y) {{ {body(count, stem)} y = Neg({stem}{count - 1}) }}"
    )
    return parse(graph, **weights(count, wrong_at))


def diagnose(*models, **settings):
    return wb.diagnose(*models, provider="cpu", **settings)
