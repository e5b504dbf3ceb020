"""A mixture of experts in a form that can be traced: every expert runs, and the unchosen ones count for 0."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch


@contextlib.contextmanager
def without_routing(model: Any) -> Iterator[None]:
    """Only for tracing, so that the check still runs transformers' own code."""
    modules = [
        module
        for module in model.modules()
        if all(hasattr(module, name) for name in ("down_proj", "has_gate", "has_bias", "is_transposed"))
        and not getattr(module, "has_post_expert_norm", False)
    ]
    for module in modules:
        module.forward = functools.partial(_all_experts, module)
    try:
        yield
    finally:
        for module in modules:
            del module.forward


def _all_experts(experts: Any, hidden: Any, chosen: Any, weights: Any) -> Any:
    """Two plain matrix products over all the experts' weights, which the passes treat like any others."""
    first = "gate_up_proj" if experts.has_gate else "up_proj"
    up, down = getattr(experts, first), experts.down_proj
    if not experts.is_transposed:
        up, down = up.transpose(1, 2), down.transpose(1, 2)
    count, width, inner = up.shape
    is_chosen = chosen.unsqueeze(-1) == torch.arange(count)
    shares = (is_chosen.to(hidden.dtype) * weights.unsqueeze(-1)).sum(1)  # [tokens, experts]
    each = (hidden @ up.transpose(0, 1).reshape(width, count * inner)).unflatten(-1, (count, inner))
    if experts.has_bias:
        each = each + getattr(experts, f"{first}_bias")
    each = experts._apply_gate(each) if experts.has_gate else experts.act_fn(each)
    result = (each * shares.unsqueeze(-1)).flatten(1) @ down.flatten(0, 1)
    return result + shares @ experts.down_proj_bias if experts.has_bias else result
