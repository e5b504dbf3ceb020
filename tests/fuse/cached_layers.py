"""A decoder layer from its stacked QKV to its attention, on a static cache."""

from dataclasses import dataclass

import numpy as np

from tests.helpers import parse

CAPACITY, TABLE_ROWS = 9, 11
# The operator, its inputs after x, and their declarations.
ROTARIES = {
    "none": None,
    "positions": (
        "com.microsoft.RotaryEmbedding",
        "positions, cos, sin",
        "T[r, H] cos, T[r, H] sin, int64[b, s]",
    ),
    "offset": ("com.microsoft.RotaryEmbedding", "positions, cos, sin", "T[r, H] cos, T[r, H] sin, int64[1]"),
    "standard": ("RotaryEmbedding", "cos, sin, positions", "T[r, H] cos, T[r, H] sin, int64[b, s]"),
    "by token": ("RotaryEmbedding", "cos, sin", "T[b, s, H] cos, T[b, s, H] sin"),
}


@dataclass
class Layer:
    rotary: str = "positions"
    interleaved: int = 0
    dtype: type = np.float32
    heads: int = 4
    kv_heads: int = 2
    size: int = 8

    def model(self, *changes, **initializers):
        """`changes` are pairs of a piece of the text and what takes its place."""
        heads, kv_heads, size = self.heads, self.kv_heads, self.size
        turn, tables = "Identity({})", ""
        if ROTARIES[self.rotary]:
            operator, operands, declared = ROTARIES[self.rotary]
            turn = f"{operator}<interleaved = {self.interleaved}>({{}}, {operands})"
            tables = ", " + declared.replace("H", str(size // 2)) + " positions" * ("positions" in operands)
        cache = f"T[b, {kv_heads}, {CAPACITY}, {size}]"
        text = f"""g (T[b, s, {(heads + 2 * kv_heads) * size}] qkv, {cache} past_k, {cache} past_v,
                      int64[s, 1] rows{tables})
            => (T[b, {heads}, s, {size}] y, T[b, {heads}, s, {size}] q,
                {cache} present_k, {cache} present_v) {{
            [split] q3, k3, v3 = Split<axis = 2>(qkv, widths)
            q4 = Reshape(q3, q_heads)  k4 = Reshape(k3, kv_heads)  v4 = Reshape(v3, kv_heads)
            qt = Transpose<perm = [0, 2, 1, 3]>(q4)  kt = Transpose<perm = [0, 2, 1, 3]>(k4)
            v = Transpose<perm = [0, 2, 1, 3]>(v4)
            q = {turn.format("qt")}  k = {turn.format("kt")}
            sizes = Shape(k)  places = Expand(rows, sizes)
            [write] present_k = ScatterElements<axis = 2>(past_k, places, k)
            present_v = ScatterElements<axis = 2>(past_v, places, v)
            y = workbench.FlashDecode<scale = 0.25>(q, present_k, present_v) }}"""
        if not tables:
            text = (
                text.replace("q = Identity(qt)  k = Identity(kt)", "")
                .replace("qt =", "q =")
                .replace("kt =", "k =")
            )
        for old, new in changes:
            assert old in text
            text = text.replace(old, new)
        opset = 18 if "com.microsoft" in text or not tables else 23
        header = f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1, "workbench": 1]>'
        return parse(
            header + text.replace("T[", "float16[" if self.dtype == np.float16 else "float["),
            **{"widths": [heads * size, kv_heads * size, kv_heads * size]} | initializers,
            q_heads=[0, 0, heads, size],
            kv_heads=[0, 0, kv_heads, size],
        ).apply("flash-decoding")  # which writes the call's body

    def feed(self, rows=(3, 4, 5), batch=2):
        random, length, half = np.random.default_rng(0), len(rows), self.size // 2
        cache = (batch, self.kv_heads, CAPACITY, self.size)
        shapes = {"qkv": (batch, length, (self.heads + 2 * self.kv_heads) * self.size)}
        shapes |= {"past_k": cache, "past_v": cache}
        whole = {"rows": np.array(rows, np.int64).reshape(-1, 1)}
        if self.rotary == "by token":
            shapes |= dict.fromkeys(("cos", "sin"), (batch, length, half))
        elif self.rotary != "none":
            shapes |= dict.fromkeys(("cos", "sin"), (TABLE_ROWS, half))
            each = random.integers(TABLE_ROWS, size=(batch, length))
            whole["positions"] = np.array([2]) if self.rotary == "offset" else each
        return {name: random.uniform(-1, 1, s).astype(self.dtype) for name, s in shapes.items()} | whole


def gated(layer, *changes):
    """The layer beside a gated activation, from `stacked` to a last output."""
    gate = "gate, up = Split<axis = -1, num_outputs = 2>(stacked)  s = Sigmoid(gate)  silu = Mul(gate, s)"
    return layer.model(
        (" qkv,", " qkv, T[b, s, 1200] stacked,"),
        ("present_v) {", f"present_v, T[b, s, 600] z) {{ {gate}  z = Mul(silu, up)"),
        *changes,
    )


def gated_feed(layer):
    stacked = np.random.default_rng(1).uniform(-1, 1, (2, 3, 1200))
    stacked[0, 0, :4], stacked[0, 0, 600:604] = [-200, -20, 0, 200], 1 / 256
    return layer.feed() | {"stacked": stacked.astype(layer.dtype)}


def assert_close(got, want):
    for ours, theirs in zip(got, want, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=3e-3 if ours.dtype == np.float16 else 2e-6)
