"""How far one model's next-token probabilities are from another's."""

import numpy as np

from workbench.graph.arrays import Array

_RULED_OUT = -1e4  # as good as -inf, and two of them have a difference


def log_probabilities(logits: Array) -> Array:
    """Over the last axis, in float32."""
    shifted: Array = np.subtract(logits, logits.max(axis=-1, keepdims=True), dtype=np.float32)
    np.maximum(shifted, _RULED_OUT, out=shifted)
    shifted -= np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
    return shifted


def divergences(expected: Array, found: Array) -> Array:
    """The KL divergence at each position, in nats, between two sets of log-probabilities."""
    terms = expected - found
    terms *= np.exp(expected)
    return np.asarray(terms.sum(axis=-1).clip(0), np.float64)


def sampled(logits: Array, random: np.random.Generator) -> Array:
    """A token for each row, drawn with the model's own probabilities."""
    sums = np.exp(logits - logits.max(axis=-1, keepdims=True)).cumsum(axis=-1, dtype=np.float64)
    return np.asarray((sums < random.random((len(sums), 1)) * sums[:, -1:]).sum(axis=-1))
