"""FlashDecode calls as small models, and what they should give, in float64."""

from dataclasses import dataclass, field, replace

import ml_dtypes
import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
from onnx import TensorProto, helper

from workbench.graph.calls import DOMAIN
from workbench.ops.flash_decode.quantized import dequantize, quantize
from workbench.ops.spec import Variant

BFLOAT16 = ml_dtypes.bfloat16
OPSETS = [helper.make_opsetid("", 18), helper.make_opsetid(DOMAIN, 1)]
DEFAULTS = {"scale": 1.0, "softcap": 0.0, "fill": -np.inf, "zero_masked_rows": 0, "splits": 0}

# Relative L2 error against float64. The weights and the output are each rounded once to the type.
TOLERANCES = {"float16": 6e-4, "bfloat16": 5e-3, "float32": 3e-6}
TF32_TOLERANCE = 1.5e-3
QUANTIZED_TOLERANCE = 9e-4  # from 8 bits, the values and their scales are rounded to float16 too


@dataclass
class Call:
    q: np.ndarray
    k: np.ndarray
    v: np.ndarray
    terms: list = field(default_factory=list)
    attributes: dict = field(default_factory=dict)
    log_sum_exp: bool = False
    name: str = "FlashDecode"

    def __repr__(self):
        tensors = ", ".join(f"{array.dtype}{list(array.shape)}" for array in self.inputs.values())
        return f"{self.name}({tensors}) {self.attributes}"

    @property
    def inputs(self):
        return dict(
            zip(("q", "k", "v", "t0", "t1", "t2"), (self.q, self.k, self.v, *self.terms), strict=False)
        )

    @property
    def feeds(self):
        """ONNX Runtime's Python interface has no bfloat16, so the model casts it from float32."""
        return {
            name: np.asarray(x, np.float32 if x.dtype == BFLOAT16 else None)
            for name, x in self.inputs.items()
        }

    def model(self):
        outputs = ["o", "lse"][: 1 + self.log_sum_exp]
        like = self.inputs | dict.fromkeys(outputs, self.q)
        cast = {name: f"{name}_bf16" for name, x in like.items() if x.dtype == BFLOAT16}
        typed = [[cast.get(name, name) for name in names] for names in (self.inputs, outputs)]
        nodes = [
            *(
                helper.make_node("Cast", [x], [cast[x]], to=TensorProto.BFLOAT16)
                for x in self.inputs
                if x in cast
            ),
            helper.make_node(self.name, *typed, domain=DOMAIN, **DEFAULTS | self.attributes),
            *(helper.make_node("Cast", [cast[x]], [x], to=TensorProto.FLOAT) for x in outputs if x in cast),
        ]
        graph = helper.make_graph(
            nodes,
            "call",
            [
                helper.make_tensor_value_info(name, element(x), [None] * x.ndim)
                for name, x in self.feeds.items()
            ],
            [helper.make_tensor_value_info(name, element(self.feeds["q"]), None) for name in outputs],
        )
        functions = [wrong_body(self.name, list(self.inputs), outputs)]
        return helper.make_model(graph, opset_imports=OPSETS, ir_version=10, functions=functions)

    def expected(self):
        """The output and the log-sum-exp."""
        options = DEFAULTS | self.attributes
        q, k, v = (
            (dequantize(x) if x.dtype == np.int8 else x).astype(np.float64) for x in (self.q, self.k, self.v)
        )
        k, v = (np.repeat(x, q.shape[1] // x.shape[1], axis=1) for x in (k, v))
        scores = options["scale"] * q @ k.swapaxes(2, 3)
        scores = np.broadcast_to(scores, np.broadcast_shapes(scores.shape, (len(v), 1, 1, 1)))
        if options["softcap"]:
            scores = options["softcap"] * np.tanh(scores / options["softcap"])
        with np.errstate(all="ignore"):
            terms = list(self.terms)
            if index := options.get("span"):
                span, keys = terms.pop(index - 3), np.arange(k.shape[2])
                keep = terms[index - 4] & (span[..., :1] <= keys) & (keys < span[..., 1:])
                terms[index - 4] = np.where(keep, 0, options["fill"]) if options.get("span_adds") else keep
            for term in terms:
                if term.dtype == bool:
                    scores = np.where(term, scores, np.float32(options["fill"]))
                elif term.dtype == np.int32:
                    scores = np.where(np.arange(k.shape[2]) < term, scores, -np.inf)
                else:
                    scores = scores + term.astype(np.float64)
                    scores[scores < -3.41e38] = -np.inf  # two of the lowest float32 overflow
            top = scores.max(-1, keepdims=True, initial=-np.inf)
            weights = np.exp(scores - np.where(top == -np.inf, 0, top))
            total = weights.sum(-1, keepdims=True)
            weights = np.where((total == 0) & bool(options["zero_masked_rows"]), 0, weights / total)
            return weights @ v, top + np.log(total)


def attention(dtype, key_size, value_size):
    return Variant("FlashDecode", dtype, (key_size, value_size))


def quantized_attention(dtype, key_size, value_size):
    return Variant("FlashDecode", dtype, (key_size, value_size, ir.DataType.INT8))


def quantized(call):
    """The call with K and V in 8 bits. Each row gets a scale and a zero point of its own."""
    rng = np.random.default_rng(0)
    k, v = (
        quantize((x + rng.uniform(-1, 1, (*x.shape[:3], 1))) * rng.uniform(0.2, 1.2, (*x.shape[:3], 1)))
        for x in (call.k.astype(np.float32), call.v.astype(np.float32))
    )
    return replace(call, k=k, v=v)


def element(array):
    return helper.np_dtype_to_tensor_dtype(array.dtype)


def wrong_body(name, inputs, outputs):
    """A function that returns Q, so that a test fails wherever the kernel does not take its place."""
    nodes = [helper.make_node("Identity", inputs[:1], [output]) for output in outputs]
    return helper.make_function(
        DOMAIN, name, inputs, outputs, nodes, OPSETS[:1], [*DEFAULTS, "span", "span_adds"]
    )


def random_call(
    dtype, batch, heads, kv_heads, queries, keys, size, value_size=None, *, seed=0, terms=(), **attributes
):
    rng = np.random.default_rng(seed)
    shapes = [(heads, queries, size), (kv_heads, keys, size), (kv_heads, keys, value_size or size)]
    q, k, v = (rng.standard_normal((batch, *shape), np.float32).astype(dtype) for shape in shapes)
    return Call(q, k, v, list(terms), {"scale": size**-0.5, **attributes})


def spread_call(seed, dtype, sizes, longest):
    """One of a spread over everything that the contract allows."""
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    batch, kv_heads, group = pick(1, 1, 2), pick(1, 2), pick(1, 1, 2, 3, 8)
    queries = pick(1, 1, 1, 2, 5, 17, 70 // group)
    keys = pick(rng.integers(1, 40), rng.integers(1, longest), rng.integers(longest // 2, longest), 128)
    call = random_call(dtype, batch, kv_heads * group, kv_heads, queries, keys, *pick(*sizes), seed=seed)
    call.log_sum_exp = pick(False, True)
    call.attributes |= {
        "splits": pick(0, 0, 1, 2, 3, 4, 8, 5000),
        "softcap": pick(0.0, 0.0, 2.0),
        "fill": pick(-np.inf, -np.inf, -30.0, -65504.0),
        "zero_masked_rows": pick(0, 1),
    }
    if name := pick(None, None, "q", "k", "v"):
        setattr(call, name, getattr(call, name)[:1])
    for _ in range(pick(0, 1, 1, 2, 3)):
        shape = [pick(1, size) for size in (batch, kv_heads * group, queries)] + [pick(1, keys, keys, keys)]
        shape = shape[pick(0, 0, 1, 2, 3, 4) :]
        ends = np.sort(rng.integers(-2, keys + 3, (2, *shape[:-1], 1)), axis=0)
        columns = np.arange(shape[-1] if shape else 1)
        window = ((ends[0] // 2 <= columns) & (columns < ends[1])).reshape(shape)
        keep = pick(window, rng.random(shape) < 0.9) if shape[-1:] == [keys] else rng.random(shape) < 0.9
        kind = pick(dtype, np.float32)
        lowest = -np.inf if kind == np.float16 else pick(-np.inf, float(ml_dtypes.finfo(kind).min))
        terms = (
            np.asarray(keep),
            ends[1].astype(np.int32),
            np.where(keep, rng.standard_normal(shape), lowest).astype(kind),
        )
        call.terms.append(pick(*terms, terms[2]))
    return call


def prompt_call(seed, dtype, sizes, longest):
    """One of a spread over what the prompt kernel takes: padding on either side, with a span or a limit."""
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    batch, kv_heads, group = pick(1, 2), pick(1, 2), pick(1, 1, 3)
    queries = pick(32, 128, rng.integers(32, longest), rng.integers(32, longest))
    keys = pick(queries, queries, queries + rng.integers(longest), rng.integers(1, longest))
    call = random_call(dtype, batch, kv_heads * group, kv_heads, queries, keys, *pick(*sizes), seed=seed)
    call.log_sum_exp = pick(False, True)
    # Under an added -65504, float32 itself rounds the scores of a wholly masked row.
    fill, adds = pick((-np.inf, 0), (-65504.0, 0), (-(2.0**127), 0), (-(2.0**127), 1))
    call.attributes |= {"fill": fill, "zero_masked_rows": pick(0, 1), "splits": 1}
    if name := pick(None, None, None, "q", "k", "v"):
        setattr(call, name, getattr(call, name)[:1])

    columns, cut = np.arange(keys), rng.integers(0, keys + 1, (batch, 1, 1, 1))
    keep = pick(columns >= cut, columns < cut, rng.random(keys) < 0.9, columns >= 0)
    kind = pick(dtype, np.float32)
    lowest = -np.inf if kind is np.float16 else -(2.0**127)
    bias = np.where(keep, pick(0, rng.standard_normal(keep.shape)), lowest).astype(kind)
    ends = (np.arange(queries, dtype=np.int32) + np.int32(1 + pick(0, keys - queries)))[:, None]
    span = np.concatenate([ends - pick(10**6, 10**6, 40, 200), ends], axis=1)
    used = rng.integers(keys // 2, keys + 1, 1, np.int32)
    call.terms = pick([], [keep], [bias], [ends], [bias, ends], *[[keep, span], [keep, span, used]] * 2)
    if any(term is span for term in call.terms):
        call.attributes |= {"span": 4, "span_adds": adds}
    return call


@dataclass
class Backend:
    """Where calls run: a library, and the provider that it is registered for."""

    library: str
    provider: str

    def session(self, model, **provider_options):
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.intra_op_num_threads = 1
        options.enable_cpu_mem_arena = False  # so that a sanitizer sees where each buffer ends
        options.register_custom_ops_library(self.library)
        if self.provider == "CUDAExecutionProvider":
            provider_options.setdefault("use_tf32", 0)
        proto = onnx.parser.parse_model(model) if isinstance(model, str) else model
        session = onnxruntime.InferenceSession(
            proto.SerializeToString(), options, [(self.provider, provider_options)], enable_fallback=0
        )
        assert session.get_providers()[0] == self.provider
        return session

    def run(self, call, **provider_options):
        return self.session(call.model(), **provider_options).run(None, call.feeds)

    def check(self, call, **provider_options):
        rounded = provider_options.get("use_tf32") and call.q.dtype == np.float32
        assert_matches(self.run(call, **provider_options), call, TF32_TOLERANCE if rounded else None)


def assert_matches(outputs, call, tolerance=None):
    tolerance = tolerance or TOLERANCES[call.q.dtype.name]
    if call.k.dtype == np.int8:
        tolerance = max(tolerance, QUANTIZED_TOLERANCE)
    output, log_sum_exp = call.expected()
    assert outputs[0].shape == output.shape, call
    assert np.array_equal(np.isnan(outputs[0]), np.isnan(output)), call
    error = np.linalg.norm(np.nan_to_num(outputs[0] - output))
    assert error <= tolerance * np.linalg.norm(np.nan_to_num(output)), call
    if call.log_sum_exp:
        with np.errstate(over="ignore"):
            rounded = log_sum_exp.astype(call.q.dtype).astype(np.float64)
        np.testing.assert_allclose(
            outputs[1], rounded, rtol=2 * tolerance, atol=2 * tolerance, err_msg=repr(call)
        )
