"""Random MatMulNBits layers in every stored form, and their results worked out without the package."""

from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper

import workbench as wb

DTYPES = ["uint8", "int8", "int32", "float16", "float32"]
FORMS = ["absent", "packed", *DTYPES]  # here "uint8" is one byte a block


def packed(numbers, bits):
    planes = np.unpackbits(numbers.astype(np.uint8)[..., None], axis=-1, count=bits, bitorder="little")
    return np.packbits(planes.reshape(*numbers.shape[:-1], -1), axis=-1, bitorder="little")


@dataclass
class NBitsLayer:
    tensors: dict
    attributes: dict
    x: np.ndarray
    want: np.ndarray

    def node(self, x="x", y="y"):
        inputs = [name if name in self.tensors else "" for name in ("w", "scales", "zeros", "g_idx", "bias")]
        while not inputs[-1]:
            inputs.pop()
        return helper.make_node(
            "MatMulNBits", [x, *inputs], [y], f"layer_{y}", domain="com.microsoft", **self.attributes
        )

    def declared(self, name, width):
        return helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(self.x.dtype), ["batch", "length", self.attributes[width]]
        )

    def proto(self, opset=21, nodes=None):
        stored = [numpy_helper.from_array(array, name) for name, array in self.tensors.items()]
        graph = helper.make_graph(
            nodes or [self.node()], "g", [self.declared("x", "K")], [self.declared("y", "N")], stored
        )
        opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, ir_version=10, opset_imports=opsets)

    def model(self, opset=21) -> wb.Model:
        return wb.load(self.proto(opset))

    def assert_result(self, outputs):
        tolerance = 3e-3 if self.x.dtype == np.float16 else 1e-5
        for got, *_ in outputs:
            assert got.dtype == self.x.dtype
            np.testing.assert_allclose(got, self.want, rtol=0, atol=tolerance * np.abs(self.want).max())


def layer(
    form="packed",
    bits=4,
    *,
    k=80,
    n=6,
    block_size=32,
    dtype=np.float32,
    g_idx=None,
    bias=False,
    flat=False,
    points=None,
    seed=0,
):
    """`g_idx` is "sorted", "shuffled" (groups of a block's size) or "uneven"."""
    rng = np.random.default_rng(seed)
    blocks = -(-k // block_size)
    levels = rng.integers(0, 2**bits, (n, blocks, block_size))
    scales = rng.uniform(0.01, 0.02, (n, blocks)).astype(dtype)
    if form == "absent":
        points = 2 ** (bits - 1)
    elif points is None:
        points = rng.integers(0, min(2**bits, 128 if form == "int8" else 256), (n, blocks))
    points = np.broadcast_to(points, (n, blocks))
    tensors = {"w": packed(levels, bits), "scales": scales.ravel() if flat else scales}
    if form != "absent":
        zeros = packed(points, bits) if form == "packed" else points.astype(form)
        tensors["zeros"] = zeros.ravel() if flat else zeros
    groups = np.arange(k) // block_size
    if g_idx:
        groups = {
            "sorted": groups,
            "shuffled": rng.permutation(groups),
            "uneven": rng.integers(blocks, size=k),
        }[g_idx]
        tensors["g_idx"] = groups.astype(np.int32)
    x = rng.normal(size=(2, 3, k)).astype(dtype)
    want = x @ ((levels.reshape(n, -1)[:, :k] - points[:, groups]) * scales[:, groups].astype(float)).T
    if bias:
        tensors["bias"] = rng.normal(size=n).astype(dtype)
        want += tensors["bias"]
    return NBitsLayer(tensors, {"K": k, "N": n, "bits": bits, "block_size": block_size}, x, want)


def stored(model):
    """The main graph's initializers, as arrays."""
    return {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.to_proto().graph.initializer}
