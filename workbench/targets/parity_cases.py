"""The parity suite's graphs, each with inputs and with its answer in float64 NumPy."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import onnx

from workbench.graph.arrays import Array
from workbench.model import Model, load

Arrays = dict[str, Array]

TOLERANCES = {"float32": 1e-5, "float16": 2e-3}
BATCH, HEADS, HEAD_SIZE = 3, 2, 64
WIDTH = HEADS * HEAD_SIZE
MASKED = -10_000.0  # as GPT-2 has it


@dataclass(frozen=True)
class ParityCase:
    operation: str
    form: str  # "unfused", or the operator that does it all
    dtype: str
    model: Model
    inputs: Arrays
    expected: Arrays


@dataclass(frozen=True)
class _Problem:
    name: str
    inputs: Arrays
    constants: Arrays
    expected: Arrays
    forms: dict[str, str]  # the nodes of each, in ONNX text


def cases() -> Iterator[ParityCase]:
    for dtype in TOLERANCES:
        for problem in (*_gelus(dtype), *_norms(dtype), _attention(dtype, 5, 11), _attention(dtype, 1, 300)):
            for form, nodes in problem.forms.items():
                yield ParityCase(
                    problem.name, form, dtype, _model(problem, nodes, dtype), problem.inputs, problem.expected
                )


def _model(problem: _Problem, nodes: str, dtype: str) -> Model:
    def declared(arrays: Arrays) -> str:
        own = {"float32": "float", "float16": "float16"}[dtype]
        return ", ".join(
            f"{own if array.dtype.kind == 'f' else array.dtype}{list(array.shape)} {name}"
            for name, array in arrays.items()
        )

    opsets = f'"": {20 if "= Gelu" in nodes else 17}' + ', "com.microsoft": 1' * ("com.microsoft" in nodes)
    proto = onnx.parser.parse_model(
        f"<ir_version: 9, opset_import: [{opsets}]> "
        f"parity ({declared(problem.inputs)}) => ({declared(problem.expected)}) {{ {nodes} }}"
    )
    read = {name for node in proto.graph.node for name in node.input}
    proto.graph.initializer.extend(
        onnx.numpy_helper.from_array(array, name) for name, array in problem.constants.items() if name in read
    )
    return load(proto)


def _drawing(dtype: str) -> Callable[..., Array]:
    random = np.random.default_rng(0)
    return lambda *shape, spread=1.0: (spread * random.standard_normal(shape)).astype(dtype)


def _scalars(dtype: str, **numbers: float) -> Arrays:
    return {name: np.array(number, dtype) for name, number in numbers.items()}


def _gelus(dtype: str) -> Iterator[_Problem]:
    draw = _drawing(dtype)
    given, bias = draw(BATCH, 7, WIDTH, spread=2), draw(WIDTH)
    given[0, 0, :8] = (0, 1e-4, -1e-4, 6, -6, 12, -12, 30)  # zero, and both tails
    root = math.sqrt(2 / math.pi)
    constants = {"bias": bias} | _scalars(
        dtype, half=0.5, one=1, three=3, root2=math.sqrt(2), root=root, cubic=0.044715, slope=1.702
    )
    x = given.astype(np.float64)

    def by_erf(x: Array) -> Array:
        return np.asarray(x / 2 * (1 + np.vectorize(math.erf)(x / math.sqrt(2))))

    by_tanh = x / 2 * (1 + np.tanh(root * (x + 0.044715 * x**3)))
    gated = "s = Add(g, one) h = Mul({0}, half) y = Mul(h, s)"
    erf = "d = Div({0}, root2) g = Erf(d) " + gated
    formulas = {
        "erf": (
            by_erf(x),
            {
                "unfused": erf.format("x"),
                "Gelu": "y = Gelu(x)",
                "com.microsoft.Gelu": "y = com.microsoft.Gelu(x)",
            },
        ),
        "erf with a bias": (
            by_erf(x + bias),
            {
                "unfused": "b = Add(x, bias) " + erf.format("b"),
                "com.microsoft.BiasGelu": "y = com.microsoft.BiasGelu(x, bias)",
            },
        ),
        "tanh": (
            by_tanh,
            {
                "unfused": "p = Pow(x, three) c = Mul(p, cubic) a = Add(x, c) u = Mul(a, root) g = Tanh(u) "
                + gated.format("x"),
                "Gelu": 'y = Gelu<approximate="tanh">(x)',
                "com.microsoft.FastGelu": "y = com.microsoft.FastGelu(x)",
            },
        ),
        "tanh by products": (
            by_tanh,
            {
                "unfused": "c = Mul(x, cubic) p = Mul(c, x) a = Add(p, one) r = Mul(x, root) u = Mul(r, a) "
                "g = Tanh(u) " + gated.format("x")
            },
        ),
        "sigmoid": (
            x / (1 + np.exp(-1.702 * x)),
            {
                "unfused": "u = Mul(x, slope) g = Sigmoid(u) y = Mul(x, g)",
                "com.microsoft.QuickGelu": "y = com.microsoft.QuickGelu<alpha=1.702>(x)",
            },
        ),
    }
    for name, (answer, forms) in formulas.items():
        yield _Problem(f"GELU, {name}", {"x": given}, constants, {"y": answer}, forms)


def _norms(dtype: str) -> Iterator[_Problem]:
    draw, width = _drawing(dtype), 768
    x, skip = draw(BATCH, 7, width, spread=2) + 1, draw(BATCH, 7, width)
    x[0, 0] = draw(width, spread=0.02)  # a row in which epsilon counts
    scale, shift = 1 + draw(width, spread=0.2), draw(width, spread=0.2)
    constants = {"scale": scale, "shift": shift} | _scalars(dtype, two=2, epsilon=1e-5)

    def normed(x: Array) -> Arrays:
        centred = x - x.mean(-1, keepdims=True)
        return {"y": centred / np.sqrt((centred**2).mean(-1, keepdims=True) + 1e-5) * scale + shift}

    unfused = """
        m = ReduceMean<axes=[-1]>({0}) c = Sub({0}, m) p = Pow(c, two) v = ReduceMean<axes=[-1]>(p)
        e = Add(v, epsilon) d = Sqrt(e) n = Div(c, d) s = Mul(n, scale) y = Add(s, shift)"""
    fused = "y = LayerNormalization<epsilon=1e-5>(x, scale, shift)"
    forms = {"unfused": unfused.format("x"), "LayerNormalization": fused}
    yield _Problem("LayerNorm", {"x": x}, constants, normed(x.astype(np.float64)), forms)
    operator = "com.microsoft.SkipLayerNormalization"
    forms = {
        "unfused": "a = Add(x, skip)" + unfused.format("a"),
        operator: f"y = {operator}<epsilon=1e-5>(x, skip, scale, shift)",
    }
    answer = normed(x.astype(np.float64) + skip)
    yield _Problem("LayerNorm with a skip", {"x": x, "skip": skip}, constants, answer, forms)


def _attention(dtype: str, new: int, old: int) -> _Problem:
    """GPT-2's: Q, K and V from one layer, a causal mask, and rows padded on the left by different amounts."""
    draw, total = _drawing(dtype), old + new
    x, past = draw(BATCH, new, WIDTH), draw(2, BATCH, HEADS, old, HEAD_SIZE)
    weight, bias = draw(WIDTH, 3 * WIDTH, spread=WIDTH**-0.5), draw(3 * WIDTH, spread=0.1)
    mask = (np.arange(total) >= np.array([0, 3, old - 1])[:, None]).astype(np.int32)
    causal = np.tri(new, total, old, dtype=bool)

    layer = x.astype(np.float64) @ weight + bias
    query, *fresh = layer.reshape(BATCH, new, 3, HEADS, HEAD_SIZE).transpose(2, 0, 3, 1, 4)
    key, value = present = np.concatenate([past, np.stack(fresh)], axis=3)
    scores = query @ key.swapaxes(2, 3) / math.sqrt(HEAD_SIZE)
    weights = np.exp(scores - scores.max(-1, keepdims=True)) * causal * mask[:, None, None]
    context = weights / weights.sum(-1, keepdims=True) @ value
    expected = {"y": context.transpose(0, 2, 1, 3).reshape(BATCH, new, WIDTH), "present": present}

    sizes = {
        "by_head": (BATCH, new, HEADS, HEAD_SIZE),
        "cache": (BATCH, HEADS, old, HEAD_SIZE),
        "merged": (BATCH, new, WIDTH),
        "first": (0,),
        "middle": (1, 2),
    }
    constants = {
        "weight": weight,
        "bias": bias,
        "future": np.where(causal, 0, MASKED).astype(dtype),
        **_scalars(dtype, one=1, masked=MASKED, root=math.sqrt(HEAD_SIZE)),
        **{name: np.array(shape, np.int64) for name, shape in sizes.items()},
    }
    heads = " ".join(
        f"{n}r = Reshape({n}, by_head) {n}h = Transpose<perm=[0,2,1,3]>({n}r)" for n in ("q", "k", "v")
    )
    caches = " ".join(
        f"{n}p = Reshape({n}5, cache) {n}c = Concat<axis=2>({n}p, {n}h) {n}u = Unsqueeze({n}c, first)"
        for n in ("k", "v")
    )
    unfused = f"""
        l = MatMul(x, weight) b = Add(l, bias) q, k, v = Split<axis=2>(b) {heads}
        k5, v5 = Split<axis=0>(past) {caches} present = Concat<axis=0>(ku, vu)
        kept = Cast<to={onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))}>(mask) gone = Sub(one, kept)
        low = Mul(gone, masked) padding = Unsqueeze(low, middle) hidden = Add(padding, future)
        kt = Transpose<perm=[0,1,3,2]>(kc) dots = MatMul(qh, kt) scaled = Div(dots, root)
        scores = Add(scaled, hidden) p = Softmax<axis=-1>(scores) o = MatMul(p, vc)
        ot = Transpose<perm=[0,2,1,3]>(o) y = Reshape(ot, merged)"""
    operator = "com.microsoft.Attention"
    fused = f"y, present = {operator}<num_heads={HEADS}, unidirectional=1>(x, weight, bias, mask, past)"
    inputs = {"x": x, "mask": mask, "past": past}
    name = f"attention, {new} new + {old} past"
    return _Problem(name, inputs, constants, expected, {"unfused": unfused, operator: fused})
