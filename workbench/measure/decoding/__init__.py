"""Driving a decoder, to generate or to score. It runs in the worker, with the cache on the device."""

from workbench.measure.decoding.buffers import is_appended_in_place, takes_buffers, with_buffers
from workbench.measure.decoding.loop import decode
from workbench.measure.decoding.planning import Ids, Plan, plan, with_padding
from workbench.measure.decoding.scoring import logits_of, require_causal, score

__all__ = [
    "Ids",
    "Plan",
    "decode",
    "is_appended_in_place",
    "logits_of",
    "plan",
    "require_causal",
    "score",
    "takes_buffers",
    "with_buffers",
    "with_padding",
]
