"""Spelled-out layers, and the check that every fusion test makes."""

import re

import numpy as np
import onnx

import workbench as wb
from tests.helpers import parse, run


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(sum(shape)).normal(size=shape).astype(dtype)


def ints(*numbers):
    return np.array(numbers, np.int64)


def spelled(signature, body, dtype=np.float32, **options):
    """A model in which `#0.5` is a scalar of that type."""
    numbers = {}

    def constant(found):
        numbers[name := f"number{len(numbers)}"] = dtype(found[1])
        return name

    body = re.sub(r"#(-?[\d.e-]+)", constant, body)
    signature = signature.replace(
        "T[", f"{'float' if dtype is np.float32 else np.dtype(dtype).name.replace('float64', 'double')}["
    )
    return parse(f"g {signature} {{ {body} }}", **numbers, **options)


def feed_for(model, **sizes):
    sizes = {"b": 2, "n": 5, **sizes}
    return {
        value.name: (1 + index / 2)
        * normal(*(sizes.get(str(dim), dim) for dim in value.shape), dtype=value.dtype.numpy())
        for index, value in enumerate(model.ir.graph.inputs)
    }


def fused(model, *feeds, tolerance=2e-5, **options):
    """The result, once it has passed ONNX's checker and matched the original."""
    result = model.apply(wb.Fuse(**options))
    onnx.checker.check_model(result.to_proto(), full_check=True)
    for feed in feeds or [feed_for(model)]:
        for got, want in zip(run(result, **feed), run(model, **feed), strict=True):
            np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance, strict=True)
    return result


def layer_norm(x="x", y="y", weights="w = Mul(q, gamma)  {y} = Add(beta, w)"):
    return f"""m = ReduceMean<axes=[-1]>({x})  d = Sub({x}, m)  p = Pow(d, #2)  v = ReduceMean<axes=[-1]>(p)
        e = Add(v, #0.01)  r = Sqrt(e)  q = Div(d, r)  {weights.format(y=y)}"""


def rms_norm(x="x", y="y"):
    return f"""p = Mul({x}, {x})  v = ReduceMean(p, last)  e = Add(#0.01, v)  r = Sqrt(e)  i = Reciprocal(r)
        q = Mul({x}, i)  {y} = Mul(gamma, q)"""


def rotary(angles="[b,1,n,4]", x="[b,3,n,8]", dtype=np.float32, doubled="Concat<axis=-1>(f, f)", **options):
    body = f"""a = {doubled}  cos = Cos(a)  sin = Sin(a)
        low = Slice(x, zero, four, last)  high = Slice(x, four, end, last)  minus = Neg(high)
        turned = Concat<axis=-1>(minus, low)  p = Mul(x, cos)  q = Mul(sin, turned)  y = Add(p, q)"""
    bounds = {"zero": ints(0), "four": ints(4), "end": ints(2**63 - 1), "last": ints(-1)}
    return spelled(f"(T{x} x, T{angles} f) => (T{x} y)", body, dtype, **bounds, **options)
