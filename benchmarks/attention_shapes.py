"""The eight decode shapes that the attention benchmarks share."""

from typing import NamedTuple

import onnx

from workbench.sample_models import attention


class Shape(NamedTuple):
    batch: int
    heads: int
    kv_heads: int
    length: int
    head_size: int

    def __str__(self) -> str:
        return ", ".join(map(str, self))

    def dims(self, queries: int = 1) -> dict[str, int]:
        return {"batch_size": self.batch, "sequence_length": queries, "total_sequence_length": self.length}


SHAPES = (
    Shape(1, 12, 12, 1024, 64),
    Shape(1, 9, 3, 8192, 64),
    Shape(1, 32, 32, 4096, 128),
    Shape(1, 32, 8, 32768, 128),
    Shape(1, 16, 2, 65536, 128),
    Shape(16, 16, 2, 4096, 128),
    Shape(1, 8, 8, 131072, 128),
    Shape(1, 32, 8, 30001, 128),
)


def exported_layer(shape: Shape, dtype: str = "float16") -> onnx.ModelProto:
    """(query, key, value, mask [batch, 1, queries, length], added) -> output, as PyTorch exports it."""
    return attention.build(shape.heads, shape.kv_heads, shape.head_size, dtype)
