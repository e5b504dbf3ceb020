"""Small decoder layers, in which a product has work before it and after it."""

from dataclasses import dataclass

import numpy as np

from tests.helpers import parse
from workbench.graph import nbits

HEAD, CAPACITY = 16, 80


@dataclass(frozen=True)
class Layer:
    """A residual sum and a norm, then a product, and then a gate, a bias, or heads that go into a cache."""

    ending: str
    depth: int
    columns: int
    bits: int = 16
    block_size: int = 32
    zero_points: str | None = None

    def model(self, *, exact=False):
        """With `exact`, the same numbers in float32, and a plain MatMul for a quantised layer."""
        random, (text, dtype) = (
            np.random.default_rng(0),
            ("float", np.float32) if exact else ("float16", np.float16),
        )
        product, stored = self._product(random, exact)
        stored |= {"gain": 1 + random.random(self.depth), "bias": random.standard_normal(self.columns)}
        stored |= {
            name: turn(random.random((CAPACITY, HEAD // 2)) * 6)
            for name, turn in (("cos", np.cos), ("sin", np.sin))
        }
        stored = {
            k: x.astype(np.float16).astype(dtype) if x.dtype == np.float64 else x for k, x in stored.items()
        }
        heads, cache = self.columns // HEAD, f"{text}[b, {max(self.columns // HEAD, 1)}, {CAPACITY}, {HEAD}]"
        endings = {
            "gate": "g, u = Split<axis=2, num_outputs=2>(p)  s = Sigmoid(g)  y = Mul(s, u)",
            "bias": "y = Add(p, bias)",
            "none": "y = Identity(p)",
            "cache": f"""shape = Constant<value_ints=[0, 0, {heads}, {HEAD}]>()  split = Reshape(p, shape)
                h = Transpose<perm=[0, 2, 1, 3]>(split)  k = com.microsoft.RotaryEmbedding(h, at, cos, sin)
                sizes = Shape(h)  places = Expand(rows, sizes)
                y = ScatterElements<axis=2>(cache, places, k)""",
        }
        rows, result = f"{text}[b, n, {self.depth}]", f"{text}[?, ?, ?{', ?' * (self.ending == 'cache')}]"
        return parse(
            f"""g ({rows} x, {rows} skip, int64[b, n] at, int64[n, 1] rows, {cache} cache, {cache} past_key)
                => ({rows} sum, {result} y, {cache} present_key) {{
                a, "", "", sum = com.microsoft.SkipSimplifiedLayerNormalization(x, skip, gain)
                p = {product}  {endings[self.ending]}  present_key = Identity(past_key) }}""",
            **stored,
        )

    def _product(self, random, exact):
        size = self.depth**-0.5
        if self.bits == 16:
            return "MatMul(a, w)", {"w": random.standard_normal((self.depth, self.columns)) * size}
        blocks, levels = self.depth // self.block_size, 2**self.bits
        weights = nbits.pack(random.integers(0, levels, (self.columns, blocks, self.block_size)), self.bits)
        scales = ((1 + random.random(self.columns * blocks)) * size / levels).astype(np.float16)
        points = random.integers(0, levels, (self.columns, blocks))
        if self.zero_points == "uint8":
            points = nbits.pack(points, self.bits).ravel()
        else:
            points = self.zero_points and (points + 0.25 * self.zero_points.startswith("float")).astype(
                self.zero_points
            )
        sizes = {"k": self.depth, "n": self.columns, "bits": self.bits, "block_size": self.block_size}
        if exact:
            return "MatMul(a, w)", {"w": nbits.dequantize(weights, scales, points, None, **sizes).T.copy()}
        stored = {"w": weights, "scales": scales} | ({"points": points} if self.zero_points else {})
        attributes = f"K={self.depth}, N={self.columns}, bits={self.bits}, block_size={self.block_size}"
        return f"com.microsoft.MatMulNBits<{attributes}>(a, {', '.join(stored)})", stored

    def feed(self, batch, length):
        random = np.random.default_rng(1)
        cache = (batch, max(self.columns // HEAD, 1), CAPACITY, HEAD)
        shapes = {
            "x": (batch, length, self.depth),
            "skip": (batch, length, self.depth),
            "cache": cache,
            "past_key": cache,
        }
        feed = {name: random.standard_normal(shape).astype(np.float16) for name, shape in shapes.items()}
        rows = random.permutation(CAPACITY)[:length, None]
        return feed | {"at": random.integers(0, CAPACITY, (batch, length)), "rows": rows}


LAYERS = [
    Layer("gate", 200, 48),
    Layer("cache", 72, 32),
    Layer("bias", 6216, 21),  # the ring is filled more than once, and a block takes 8 rows
    Layer("gate", 256, 32, bits=4, zero_points="uint8"),
    Layer("none", 160, 19, bits=4, block_size=16, zero_points="float32"),
    Layer("none", 96, 16, bits=4, zero_points="uint8"),
    Layer("bias", 192, 17, bits=8, block_size=64, zero_points="uint8"),
    Layer("none", 1312, 22, bits=4, block_size=16, zero_points="float16"),  # many rows split the terms
    Layer("bias", 576, 18, bits=8, zero_points="uint8"),
    Layer("none", 32, 3210, bits=4),  # a warp takes two tiles, or has one to itself
]
MORE_LAYERS = [
    Layer("none", 64, 16 * 900 + 3),
    Layer("gate", 2048, 16384),
    Layer("cache", 256, 3072, bits=4),
    Layer("gate", 2048, 16384, bits=4, zero_points="uint8"),
    Layer("bias", 8192, 2048, bits=4, block_size=128, zero_points="float16"),
    Layer("none", 96, 40, bits=4, zero_points="int8"),
    Layer("none", 96, 40, bits=4, zero_points="int32"),
    Layer("gate", 96, 48, bits=8, block_size=16),
    Layer("gate", 576, 3072, bits=8, zero_points="uint8"),
    Layer("cache", 2048, 3072, bits=4, zero_points="uint8"),
    Layer("bias", 2336, 7210, bits=4, block_size=16, zero_points="uint8"),
    Layer("none", 4128, 7210, bits=8, zero_points="float32"),
]
ROWS = [
    (1, 1),
    (3, 1),
    (2, 3),
    (16, 1),
    (3, 7),
    (5, 8),
    (1, 70),
]  # batch and length, for each way that the launcher has
# On an H100 these have room for two tiles of rows, which must then have each of the heights that there are.
TALL_TILE_LAYERS = [
    Layer("gate", 1056, 16384, bits=4, zero_points="uint8"),
    Layer("bias", 800, 16130, bits=8, block_size=16, zero_points="float16"),
]
TALL_TILE_ROWS = [(2, 61), (3, 63), (5, 51), (4, 80), (5, 75), (11, 69)]
