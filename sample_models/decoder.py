"""A small Llama-like decoder with random weights, on which each of the three main passes has work to do.

It has grouped heads and a KV cache; 4-bit layers whose zero points are stored as floats; and constant
Gathers that cut up the packed projections and rotate the halves of each head.
"""

import numpy as np
import onnx

from workbench.sample_models.attention import repeat_heads, repeat_tensors
from workbench.sample_models.text import Tensors, assemble, ints

LAYERS, HEADS, KV_HEADS, HEAD_SIZE = 2, 8, 2, 64
HIDDEN, MLP, VOCABULARY, BLOCK = HEADS * HEAD_SIZE, 1024, 1024, 32


def build() -> onnx.ModelProto:
    writer = _Writer()
    body = _PROLOGUE + "".join(map(writer.layer, range(LAYERS)))
    body += writer.norm("final_norm", f"hidden{LAYERS}") + writer.linear(
        "logits", "final_norm", HIDDEN, VOCABULARY
    )

    def caches(prefix: str, length: str) -> str:
        kind = f"float[batch_size, {KV_HEADS}, {length}, {HEAD_SIZE}]"
        return ", ".join(f'{kind} "{prefix}.{i}.{part}"' for i in range(LAYERS) for part in ("key", "value"))

    text = f"""
    decoder (
        int64[batch_size, sequence_length] input_ids,
        int64[batch_size, total_sequence_length] attention_mask,
        int64[batch_size, sequence_length] position_ids,
        {caches("past_key_values", "past_sequence_length")}
    ) => (
        float[batch_size, sequence_length, {VOCABULARY}] logits,
        {caches("present", "total_sequence_length")}
    ) {{ {body} }}"""
    return assemble(text, writer.tensors)


# A key is visible where it is no padding and no later than the query.
_PROLOGUE = """
    hidden0 = Gather(embedding, input_ids)

    positions = Cast<to = 1>(position_ids)
    positions_4d = Unsqueeze(positions, axes_1_3)
    angles = Mul(positions_4d, frequencies)
    cos = Cos(angles)
    sin = Sin(angles)
    signed_sin = Mul(sin, rotation_signs)

    past_lengths = Shape<start = 2, end = 3>("past_key_values.0.key")
    total_lengths = Shape<start = 1>(attention_mask)
    past_length = Squeeze(past_lengths)
    total_length = Squeeze(total_lengths)
    key_positions = Range(first, total_length, step)
    query_positions = Range(past_length, total_length, step)
    query_rows = Unsqueeze(query_positions, axis_1)
    causal = LessOrEqual(key_positions, query_rows)
    real = Cast<to = 9>(attention_mask)
    real_4d = Unsqueeze(real, axes_1_2)
    visible = And(causal, real_4d)
    mask = Where(visible, zero, lowest)
"""


class _Writer:
    """Writes the text of each part, and collects the tensors that it names."""

    def __init__(self) -> None:
        self.random = np.random.default_rng(0)
        half = HEAD_SIZE // 2
        self.tensors: Tensors = {
            "embedding": self.random.standard_normal((VOCABULARY, HIDDEN), np.float32),
            "frequencies": np.tile(500_000.0 ** -(np.arange(half) / half), 2).astype(np.float32),
            "rotation_signs": np.repeat(np.array([-1, 1], np.float32), half),
            "swapped_halves": np.roll(np.arange(HEAD_SIZE, dtype=np.int64), half),
            "query_heads": np.arange(HEADS, dtype=np.int64),
            "key_heads": np.arange(KV_HEADS, dtype=np.int64) + HEADS,
            "value_heads": np.arange(KV_HEADS, dtype=np.int64) + HEADS + KV_HEADS,
            "even_columns": np.arange(0, 2 * MLP, 2, dtype=np.int64),
            "odd_columns": np.arange(1, 2 * MLP, 2, dtype=np.int64),
            "packed_shape": ints(0, 0, HEADS + 2 * KV_HEADS, HEAD_SIZE),
            "hidden_shape": ints(0, 0, HIDDEN),
            "first": np.array(0, np.int64),
            "step": np.array(1, np.int64),
            "axis_1": ints(1),
            "axes_1_2": ints(1, 2),
            "axes_1_3": ints(1, 3),
            "zero": np.array(0, np.float32),
            "lowest": np.array(np.finfo(np.float32).min),
            "epsilon": np.array(1e-6, np.float32),
            "scale": np.array(HEAD_SIZE**-0.5, np.float32),
            **repeat_tensors(HEADS, KV_HEADS, HEAD_SIZE),
        }

    def layer(self, index: int) -> str:
        p = f"layer{index}"
        return f"""
            {self.norm(f"{p}_attention_norm", f"hidden{index}")}
            {self.linear(f"{p}_qkv", f"{p}_attention_norm", HIDDEN, (HEADS + 2 * KV_HEADS) * HEAD_SIZE)}
            {p}_qkv_by_head = Reshape({p}_qkv, packed_shape)
            {p}_heads = Transpose<perm = [0, 2, 1, 3]>({p}_qkv_by_head)
            {p}_query = Gather<axis = 1>({p}_heads, query_heads)
            {p}_key = Gather<axis = 1>({p}_heads, key_heads)
            {p}_value = Gather<axis = 1>({p}_heads, value_heads)
            {_rotary(f"{p}_query")}
            {_rotary(f"{p}_key")}
            "present.{index}.key" = Concat<axis = 2>("past_key_values.{index}.key", {p}_key_rotated)
            "present.{index}.value" = Concat<axis = 2>("past_key_values.{index}.value", {p}_value)
            {repeat_heads(f"{p}_key", f'"present.{index}.key"')}
            {repeat_heads(f"{p}_value", f'"present.{index}.value"')}
            {p}_key_transposed = Transpose<perm = [0, 1, 3, 2]>({p}_key_repeated)
            {p}_scores = MatMul({p}_query_rotated, {p}_key_transposed)
            {p}_scaled = Mul({p}_scores, scale)
            {p}_masked = Add({p}_scaled, mask)
            {p}_softmax = Softmax<axis = -1>({p}_masked)
            {p}_context = MatMul({p}_softmax, {p}_value_repeated)
            {p}_context_by_token = Transpose<perm = [0, 2, 1, 3]>({p}_context)
            {p}_context_joined = Reshape({p}_context_by_token, hidden_shape)
            {self.linear(f"{p}_out", f"{p}_context_joined", HIDDEN, HIDDEN)}
            {p}_residual = Add(hidden{index}, {p}_out)

            {self.norm(f"{p}_mlp_norm", f"{p}_residual")}
            {self.linear(f"{p}_gate_up", f"{p}_mlp_norm", HIDDEN, 2 * MLP)}
            {p}_gate = Gather<axis = -1>({p}_gate_up, even_columns)
            {p}_up = Gather<axis = -1>({p}_gate_up, odd_columns)
            {p}_sigmoid = Sigmoid({p}_gate)
            {p}_silu = Mul({p}_gate, {p}_sigmoid)
            {p}_gated = Mul({p}_silu, {p}_up)
            {self.linear(f"{p}_down", f"{p}_gated", MLP, HIDDEN)}
            hidden{index + 1} = Add({p}_residual, {p}_down)
        """

    def norm(self, name: str, x: str) -> str:
        self.tensors[f"{name}_gain"] = self.random.uniform(0.8, 1.2, HIDDEN).astype(np.float32)
        return f"""
            {name}_squares = Mul({x}, {x})
            {name}_mean = ReduceMean<axes = [-1]>({name}_squares)
            {name}_guarded = Add({name}_mean, epsilon)
            {name}_root = Sqrt({name}_guarded)
            {name}_unit = Div({x}, {name}_root)
            {name} = Mul({name}_unit, {name}_gain)
        """

    def linear(self, name: str, x: str, k: int, n: int) -> str:
        blocks = k // BLOCK
        self.tensors |= {
            f"{name}_weights": self.random.integers(0, 256, (n, blocks, BLOCK // 2), np.uint8),
            f"{name}_scales": (self.random.uniform(0.15, 0.3, (n, blocks)) / np.sqrt(k)).astype(np.float32),
            f"{name}_zero_points": self.random.integers(6, 10, (n, blocks)).astype(np.float32),
        }
        return f"""
            {name} = com.microsoft.MatMulNBits<K = {k}, N = {n}, bits = 4, block_size = {BLOCK}>(
                {x}, {name}_weights, {name}_scales, {name}_zero_points)
        """


def _rotary(x: str) -> str:
    return f"""
        {x}_swapped = Gather<axis = -1>({x}, swapped_halves)
        {x}_cos = Mul({x}, cos)
        {x}_sin = Mul({x}_swapped, signed_sin)
        {x}_rotated = Add({x}_cos, {x}_sin)
    """
