"""Writing FlashDecode calls."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from workbench.graph.builder import Builder
from workbench.graph.calls import DOMAIN
from workbench.ops.flash_decode import FLASH_DECODE, UPCAST
from workbench.ops.flash_decode.body import write_body
from workbench.passes.edit import Edit


@dataclass(frozen=True)
class CallOptions:
    scale: float
    softcap: float = 0.0
    fill: float = -math.inf
    zero_masked_rows: bool = False
    upcast_scores: bool = False
    log_sum_exp: bool = False


def write_call(b: Builder, inputs: Sequence[ir.Value], settings: CallOptions) -> ir.Node:
    """A call that has no function yet, and chooses its split count at run time."""
    largest = float(np.finfo(np.float32).max)
    return b.node(
        FLASH_DECODE.name,
        *inputs,
        domain=DOMAIN,
        outputs=1 + settings.log_sum_exp,
        scale=float(np.float32(settings.scale)),
        softcap=float(np.float32(settings.softcap)),
        fill=settings.fill if math.isinf(settings.fill) else float(np.clip(settings.fill, -largest, largest)),
        zero_masked_rows=int(settings.zero_masked_rows),
        splits=0,
        **{UPCAST: 1 if settings.upcast_scores else None},
    )


def inline_call(edit: Edit, call: ir.Node) -> ir.Node:
    """Put the body in the call's place, and give the node that makes its output."""
    signature = FLASH_DECODE.signature(call, edit.facts, edit.opset)
    assert signature is not None
    b, inputs = edit.before(call), [value for value in call.inputs if value is not None]
    scale = b.constant(call.attributes.get_float("scale", 1.0), signature.product_type, "scale")
    results = write_body(b, lambda step: edit.names.fresh(f"{call.name}/{step}"), signature, inputs, scale)
    for old, new in zip(call.outputs, results, strict=True):
        edit.replace(old, new)
    last = results[0].producer()
    assert last is not None
    return last
