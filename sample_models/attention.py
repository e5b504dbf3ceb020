"""One attention layer with grouped heads, spelled as PyTorch exports it."""

import numpy as np
import onnx

from workbench.sample_models.text import Tensors, assemble, ints


def build(heads: int = 16, kv_heads: int = 2, head_size: int = 64, dtype: str = "float16") -> onnx.ModelProto:
    """`dtype` is "float16" or "float32"."""
    element = {"float16": "float16", "float32": "float"}[dtype]
    queries = f"{element}[batch_size, {heads}, sequence_length, {head_size}]"
    cache = f"{element}[batch_size, {kv_heads}, total_sequence_length, {head_size}]"
    mask = f"{element}[batch_size, 1, sequence_length, total_sequence_length]"
    tensors = {"scale": np.array(head_size**-0.5, dtype)}
    keys, values, repeats = "key", "value", ""
    if heads != kv_heads:
        keys, values, repeats = "key_repeated", "value_repeated", repeat_heads("key") + repeat_heads("value")
        tensors |= repeat_tensors(heads, kv_heads, head_size)
    text = f"""
    attention ({queries} query, {cache} key, {cache} value, {mask} mask) => ({queries} output) {{
        {repeats}
        key_transposed = Transpose<perm = [0, 1, 3, 2]>({keys})
        scores = MatMul(query, key_transposed)
        scaled = Mul(scores, scale)
        masked = Add(scaled, mask)
        softmax = Softmax<axis = -1>(masked)
        output = MatMul(softmax, {values})
    }}"""
    return assemble(text, tensors)


def repeat_heads(name: str, source: str = "") -> str:
    """Copy each KV head once for every query head that reads it."""
    return f"""
        {name}_grouped = Unsqueeze({source or name}, group_axis)
        {name}_copied = Expand({name}_grouped, group_shape)
        {name}_repeated = Reshape({name}_copied, heads_shape)
    """


def repeat_tensors(heads: int, kv_heads: int, head_size: int) -> Tensors:
    return {
        "group_axis": ints(2),
        "group_shape": ints(1, 1, heads // kv_heads, 1, 1),
        "heads_shape": ints(0, heads, -1, head_size),
    }
