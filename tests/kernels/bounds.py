"""Every kernel on fenced buffers. A fault ends the process, so `test_bounds.py` runs this in one of its own.

    python -m tests.kernels.bounds emulator|gpu CALLS TYPE...

It ends with one call that does overrun its buffer, to show that the fences work.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx_ir as ir
import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

from tests.fuse.cached_layers import CAPACITY, ROTARIES, TABLE_ROWS, Layer, assert_close, gated, gated_feed
from tests.helpers import run
from tests.kernels.calls import (
    Backend,
    assert_matches,
    attention,
    element,
    prompt_call,
    quantized,
    quantized_attention,
    random_call,
    spread_call,
)
from tests.kernels.emulated import CARDS, Emulated
from tests.kernels.fences import Card, Heap, run_fenced
from workbench import kernels
from workbench.ops import APPEND_HEADS, SWIGLU

CLEAN = "Nothing was out of bounds."
# The emulated threads switch stacks, which the sanitizer cannot follow.
SANITIZE = ("-fsanitize=address", "--param=asan-stack=0", "-O0")


def attend(backend, memory, call, too_short=None):
    if call.attributes.get("fill") == -65504:  # float32 would round away a bias that is added to it
        call.attributes["fill"] = -30.0
    model = call.model()
    (node,) = (node for node in model.graph.node if node.op_type != "Cast")
    for names in (node.input, node.output):  # bound buffers can hold bfloat16, with no Cast between
        names[:] = [name.removesuffix("_bf16") for name in names]
    for cast in [other for other in model.graph.node if other.op_type == "Cast"]:
        model.graph.node.remove(cast)
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.elem_type = element(call.inputs.get(value.name, call.q))
    like = [np.empty(x.shape, call.q.dtype) for x in call.expected()[: 1 + call.log_sum_exp]]
    outputs = run_fenced(backend.session(model), memory, call.inputs, like, too_short)
    assert_matches([x.astype(np.float64) for x in outputs], call)


def append_and_gate(backend, memory, layer):
    given = f"int64[b, {layer.kv_heads}, s, {layer.size}] places"
    model = gated(layer, ("int64[s, 1] rows", given), ("sizes = Shape(k)  places = Expand(rows, sizes)", ""))
    fused = model.apply("fuse").to_proto()
    assert [node.domain for node in fused.graph.node] == ["workbench"] * 3
    feed, session = gated_feed(layer), backend.session(fused)
    del feed["rows"]
    feed["places"] = np.broadcast_to([[0], [-2], [CAPACITY - 1]], (2, layer.kv_heads, 3, layer.size)).copy()
    expected = run(model, **feed)
    assert_close(run_fenced(session, memory, feed, expected), expected)
    for beyond in (0, -1 - CAPACITY - TABLE_ROWS, 2**40):
        wild = {"places": CAPACITY + beyond, "positions": TABLE_ROWS + beyond}
        wild["places"] -= CAPACITY * (beyond < 0)
        changed = {name: np.full_like(feed[name], number) for name, number in wild.items() if name in feed}
        _, _, *present, _ = run_fenced(session, memory, feed | changed, expected)
        np.testing.assert_array_equal(present, [feed["past_k"], feed["past_v"]])


def refuse(backend, dtype):
    """The launcher's paths for calls that break the contract."""
    for terms in ([np.ones((1,) * 9, bool)], [np.ones((3, 10), dtype)], [np.ones(10, np.int64)]):
        try:
            backend.run(random_call(dtype, 1, 2, 1, 1, 10, 8, terms=terms))
        except InvalidArgument:
            continue
        raise AssertionError(f"{terms} was taken")


def main(where, calls, *type_names):
    dtypes = [np.dtype(name).type for name in type_names]
    small = [v for op in (APPEND_HEADS, SWIGLU) for v in op.usual_variants() if v.dtype.numpy() in dtypes]
    codes = 100 if where == "gpu" else 12  # a head size at which rows of 8 bits start anywhere in a chunk
    small.append(quantized_attention(ir.DataType.from_numpy(np.dtype(dtypes[0])), codes, codes))
    with tempfile.TemporaryDirectory() as folder:
        if where == "gpu":
            onnxruntime.preload_dlls()
            sizes, longest = [(64, 64), (128, 128), (6, 6), (12, 31), (100, 120)], 3000
            variants = [
                attention(ir.DataType.from_numpy(np.dtype(t)), n, n) for t in dtypes for n in (64, 128)
            ] + small
            backend = Backend(str(kernels.library(variants=variants)), "CUDAExecutionProvider")
            places = [(Card("start"), None), (Card("end"), None)]
        else:
            sizes, longest = [(16, 16), (6, 6), (12, 7)], 300
            variants = [attention(ir.DataType.from_numpy(np.dtype(t)), 16, 16) for t in dtypes] + small
            backend = Emulated(Path(folder), variants, SANITIZE)
            places = [(Heap(), card) for card in CARDS.values()]
        for number, (memory, card) in enumerate(places):
            if card:
                backend.set(**card)
            for seed in range(number, int(calls), len(places)):
                attend(backend, memory, quantized(spread_call(seed, dtypes[0], [(codes, codes)], longest)))
            for dtype in dtypes:
                for seed in range(number, int(calls), len(places)):
                    attend(backend, memory, spread_call(seed, dtype, sizes, longest))
                for seed in range(number, int(calls) // 4, len(places)):
                    attend(backend, memory, prompt_call(seed, dtype, sizes[:1], longest // 4))
                for splits in (0, 2, 11):  # they merge in a cluster, in the last block, or in a second kernel
                    attend(backend, memory, random_call(dtype, 1, 2, 1, 1, 1501, sizes[0][0], splits=splits))
                for rotary in (
                    list(ROTARIES)[number :: 1 + bool(card)] if np.dtype(dtype).isbuiltin == 1 else ()
                ):
                    append_and_gate(
                        backend, memory, Layer(rotary, number, dtype, heads=3, kv_heads=1, size=6)
                    )
        refuse(backend, dtypes[0])
        print(CLEAN, flush=True)
        attend(backend, memory, random_call(dtypes[0], 1, 1, 1, 1, 99, sizes[0][0]), too_short="v")


if __name__ == "__main__":
    main(*sys.argv[1:])
