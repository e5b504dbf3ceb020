"""Seeded random networks: all that the passes look for, among the views and sizes that exporters write."""

import math

import numpy as np
from onnx import TensorProto, helper

from tests.cleanup.random_graphs import END, Writer
from tests.gather_rewrite.test_gather_properties import any_lattice, roll, strided_view
from tests.soundness.near_misses import graphs_of
from tests.zero_point.layers import layer

CONTRIB = "com.microsoft"


class LayerWriter(Writer):
    """Each kind of layer takes a tensor and its shape, and gives the same, or None if it does not suit."""

    def __init__(self, seed):
        super().__init__(seed)
        self.opset = self.pick(11, 12, 13, 14, 17, 18, 20, 21, 23, 24)
        self.literal_zeros = self.opset >= 14 and self.pick(True, False)
        self.inputs |= {"h": ["b", 4, "n", 4], "past": ["b", 2, "p", 4], "hidden": ["b", "n", 16]}
        self.shapes, self.depth, self.has_masks = dict(self.inputs), 0, False

    def model(self, steps):
        for _ in range(steps):
            self.step()
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid(CONTRIB, 1)]
        return helper.make_model(self.graph(), ir_version=10, opset_imports=opsets)

    def step(self):
        if self.random.random() < 0.3:
            return super().step()
        kinds = [self.attention] * 3 + [self.fused_attention, self.gather, self.gather, self.norm, self.norm]
        kinds += [self.activation, self.rotary, self.convolution, self.dense, self.low_bits, self.quantised]
        kinds += [self.resized, self.counted]
        while True:
            x = self.pick(*list(self.shapes)[-2:], self.pick(*self.shapes))
            kind = self.pick(*kinds, *[self.subgraph] * 2 * (self.depth < 2))
            if self.shapes[x] and (found := kind(x, self.shapes[x])):
                self.shapes[found[0]] = found[1]
                return None

    def number(self, number):
        return self.constant(np.full(self.pick((), (), (1,)), number), np.float32)

    def weight(self, *shape):
        return self.constant(self.random.uniform(0.5, 1.5, shape) * self.pick(1, -1), np.float32)

    def normal(self, *shape):
        return self.constant(self.random.normal(size=shape) / math.sqrt(shape[0]), np.float32)

    def either_way(self, op_type, a, b):
        return self.op(op_type, *self.pick((a, b), (b, a)))

    def alike(self, shape):
        return self.pick(*(name for name, own in self.shapes.items() if own == shape))

    def reduce(self, op_type, x, axes):
        if self.opset >= (13 if op_type == "ReduceSum" else 18):
            return self.op(op_type, x, self.constant(axes))
        return self.op(op_type, x, axes=axes)

    def cut(self, x, start, end, axis, step=1):
        return self.op("Slice", x, *(self.constant([number]) for number in (start, end, axis, step)))

    def swap(self, x, rank, a, b):
        perm = list(range(rank))
        perm[a], perm[b] = perm[b], perm[a]
        return self.op("Transpose", x, perm=perm)

    def subgraph(self, x, shape):
        """An If or a Loop round some layers. Its result reads theirs, and has the shape of x."""
        outer, bodies, is_loop = (self.nodes, self.weights, self.shapes), [], self.pick(True, False)
        turn, going, carried = self.name(), self.name(), self.name() if is_loop else x
        self.depth += 1
        for _ in range(2 - is_loop):
            self.nodes, self.weights, self.shapes = [], [], {**outer[2], carried: shape}
            for _ in range(self.pick(1, 2)):
                self.step()
            last = list(self.shapes)[-1]
            if self.shapes[last] != shape:
                last = self.op("ReduceSum", self.op("Sin", last), keepdims=0)
            flags = [(turn, TensorProto.INT64, []), (going, TensorProto.BOOL, [])]
            inputs = [*flags, (carried, TensorProto.FLOAT, [None] * len(shape))] * is_loop
            outputs = [(self.op("Identity", going), TensorProto.BOOL, [])] if is_loop else []
            outputs.append((self.op("Add", carried, last), TensorProto.FLOAT, None))
            sides = [[helper.make_tensor_value_info(*value) for value in side] for side in (inputs, outputs)]
            bodies.append(helper.make_graph(self.nodes, "body", *sides, self.weights))
        if is_loop:
            self.hide_outer_name(bodies[0], carried, outer[2])
        self.nodes, self.weights, self.shapes = outer
        self.depth -= 1
        if is_loop:
            return self.op("Loop", self.constant(2), self.constant(True, bool), x, body=bodies[0]), shape
        condition = self.op("Greater", self.size("x", self.pick(0, 1, 2)), self.constant([self.pick(1, 3)]))
        return self.op("If", condition, then_branch=bodies[0], else_branch=bodies[1]), shape

    def hide_outer_name(self, body, carried, names):
        """Name the body's input like an outer tensor which it does not read."""
        graphs = list(graphs_of(body))
        nodes = [node for graph in graphs for node in graph.node]
        taken = {name for node in nodes for name in node.input} | {v.name for g in graphs for v in g.input}
        body.input[2].name = self.pick(*[name for name in names if name not in taken] or [carried])
        for node in nodes:
            node.input[:] = [body.input[2].name if name == carried else name for name in node.input]

    def attention(self, q, shape):
        if len(shape) < 2:
            return None
        rank, (k, v) = len(shape), (self.alike(shape), self.alike(shape))
        keys = shape[-2]
        if shape == self.inputs["h"] and self.pick(True, False):
            k, v, keys = self.repeated("past"), self.repeated(self.op("Cos", "past")), "p"
        scores = self.op("MatMul", self.op("Tanh", q), self.swap(self.op("Sin", k), rank, -1, -2))
        guarded = self.pick(True, False, False, False)
        for left in reversed(range(self.pick(0, 1, 2, 3))):  # a later step might turn -inf into +inf
            scores = self.on_scores(scores, [*shape[:-1], keys], -np.inf if guarded and not left else -50)
        if self.pick(True, True, False):
            weights = self.op("Softmax", scores, axis=self.pick(-1, rank - 1))
        else:
            powers = self.op("Exp", self.op("Sub", scores, self.reduce("ReduceMax", scores, [-1])))
            weights = self.op("Div", powers, self.reduce("ReduceSum", powers, [-1]))
        if guarded:
            weights = self.op("Where", self.op("IsNaN", weights), self.number(0), weights)
        if self.pick(True, False, False, False):
            total = self.reduce("ReduceLogSumExp", scores, [-1])
            self.shapes[total] = [*shape[:-1], 1]
        return self.op("MatMul", weights, v), shape

    def repeated(self, x):
        """Two heads as four."""
        kind = self.pick("Expand", "Tile", "Concat", "Gather")
        if kind == "Expand":
            grouped = self.op("Expand", self.with_axes("Unsqueeze", x, [2]), self.constant([2, 1, 1]))
            return self.op("Reshape", grouped, self.constant([0, 4, -1, 4]))
        if kind == "Concat":
            return self.op("Concat", x, x, axis=1)
        if kind == "Tile":
            return self.op("Tile", x, self.constant([1, 2, 1, 1]))
        return self.op(
            "Gather", x, self.constant(self.pick([0, 0, 1, 1], [0, 1, 0, 1], [1, 1, 0, 0])), axis=1
        )

    def on_scores(self, scores, shape, lowest):
        kind = self.pick("scale", "cap", "bias", "mask", "keep", "rows")
        if kind == "scale":
            return self.op(self.pick("Mul", "Div"), scores, self.number(self.pick(0.5, 2, -1.5)))
        if kind == "cap":
            return self.either_way("Mul", self.op("Tanh", scores), self.number(self.pick(3, -2)))
        term, self.has_masks = self.number(1), True
        for axis, size in enumerate(shape):  # a sum of ramps, each along one axis of the scores
            if self.pick(True, False) and (kind != "rows" or axis < len(shape) - 1):
                ramp = self.ramp(size, self.pick(1, 2))
                after = list(range(1, len(shape) - axis))
                term = self.op("Add", term, self.with_axes("Unsqueeze", ramp, after) if after else ramp)
        term = self.op("Sin", term)
        if kind in ("bias", "rows"):
            return self.either_way(self.pick("Add", "Sub") if kind == "bias" else "Mul", scores, term)
        keep, hidden = self.op("Greater", term, self.number(-0.5)), self.number(self.pick(lowest, -30))
        if kind == "mask":
            return self.either_way("Add", scores, self.op("Where", keep, self.number(0), hidden))
        return self.op("Where", keep, *self.pick((scores, hidden), (hidden, scores)))

    def ramp(self, size, step):
        source = self.pick(*(name for name, shape in self.shapes.items() if size in shape))
        count = self.with_axes("Squeeze", self.size(source, self.shapes[source].index(size)), [0])
        whole = self.op("Range", self.constant(0), count, self.constant(1))
        return self.op("Mul", self.op("Cast", whole, to=TensorProto.FLOAT), self.constant(step, np.float32))

    def fused_attention(self, x, shape):
        if shape != self.inputs["hidden"]:
            return None
        q, k, v = self.op("Tanh", x), self.op("Sin", self.alike(shape)), self.alike(shape)
        causal, scale = self.pick(0, 1), self.pick({}, {"scale": 0.3})
        if self.opset < 23 or self.pick(True, False):
            options = {"num_heads": self.pick(1, 4), "unidirectional": causal, "domain": CONTRIB, **scale}
            return self.op("MultiHeadAttention", q, k, v, *self.pick([], [self.normal(48)]), **options), shape
        options = {"q_num_heads": 4, "kv_num_heads": 2, "is_causal": causal, "softcap": self.pick(0.0, 2.0)}
        return self.op("Attention", q, self.cut(k, 0, 8, 2), self.cut(v, 8, 16, 2), **options, **scale), shape

    def gather(self, x, shape):
        axis = self.axis(shape)
        size, rest = shape[axis], (shape[:axis], shape[axis + 1 :])
        if size == 0:
            return None
        if not isinstance(size, int):
            indices = np.array(self.pick(0, -1, [0], [-1, 0], [0, 0], [[-1], [-1]]))
        elif size > 1 and self.pick(True, False, False):  # siblings that fill the axis
            point = int(self.random.integers(1, size))
            first = self.op("Gather", x, self.constant(np.arange(point)), axis=axis)
            self.shapes[first], indices = [*rest[0], point, *rest[1]], np.arange(point, size)
        else:
            indices = np.asarray(self.pick(strided_view, any_lattice, roll)(self.random)[0]) % size
            indices = (indices if indices.ndim < 3 else indices.ravel())[(slice(8),) * min(indices.ndim, 1)]
            indices = indices - self.pick(0, size)
        if len(shape) + indices.ndim > 6:
            return None
        stored = self.constant(indices, self.pick(np.int32, np.int64))
        result = self.op("Gather", x, stored, axis=axis - self.pick(0, len(shape)))
        return result, [*rest[0], *indices.shape, *rest[1]]

    def norm(self, x, shape):
        first = self.pick(len(shape) - 1, len(shape) - 1, self.axis(shape))
        axes = [axis - len(shape) for axis in range(first, len(shape))]
        sizes = [size if isinstance(size, int) else 1 for size in shape[first:]]
        if self.pick(True, False):
            biased = self.either_way("Add", x, self.weight(sizes[-1])) if self.pick(True, False) else x
            x = self.either_way("Add", biased, self.alike(shape))
            self.shapes[x] = shape
        if self.opset >= 17 and sizes == shape[first:] and self.pick(True, False, False):
            weights = [self.weight(*sizes) for _ in range(self.pick(1, 2))]
            return self.op("LayerNormalization", x, *weights, axis=first, epsilon=0.1), shape
        y = self.op("Sub", x, self.reduce("ReduceMean", x, axes)) if self.pick(True, False) else x
        squares = self.op("Mul", y, y) if self.pick(True, False) else self.op("Pow", y, self.number(2))
        spread = self.either_way("Add", self.reduce("ReduceMean", squares, axes), self.number(0.1))
        if self.pick(True, False):
            y = self.op("Div", y, self.op("Sqrt", spread))
        else:
            y = self.either_way("Mul", y, self.op("Pow", spread, self.number(-0.5)))
        for op_type in self.pick([], ["Mul"], ["Add"], ["Mul", "Add"]):
            weight = self.pick(self.weight(*sizes), self.weight(sizes[-1]), self.number(2), self.alike(shape))
            y = self.either_way(op_type, y, weight)
        return y, shape

    def activation(self, x, shape):
        if isinstance(shape[-1], int) and self.pick(True, False):
            x = self.either_way("Add", x, self.weight(shape[-1]))
        kind = self.pick("Erf", "Tanh", "Sigmoid", "HardSigmoid")
        if kind == "HardSigmoid":
            return self.either_way("Mul", x, self.op(kind, x, alpha=self.pick(1 / 6, 0.2))), shape
        if kind == "Sigmoid":
            steep = self.pick(x, self.either_way("Mul", x, self.number(1.702)))
            return self.either_way("Mul", x, self.op(kind, steep)), shape
        inner = self.op("Div", x, self.number(2**0.5))
        if kind == "Tanh":
            cube = self.either_way("Mul", self.op("Pow", x, self.number(3)), self.number(0.044715))
            inner = self.either_way("Mul", self.either_way("Add", x, cube), self.number((2 / math.pi) ** 0.5))
        factors = [x, self.number(0.5), self.either_way("Add", self.op(kind, inner), self.number(1))]
        a, b, c = self.random.permutation(factors).tolist()
        return self.either_way("Mul", self.op("Mul", a, b), c), shape

    def rotary(self, x, shape):
        if len(shape) != 4 or shape[3] != 4:
            return None
        axis = self.pick(1, 2, 2)
        position = self.with_axes("Unsqueeze", self.ramp(shape[axis], 1), list(range(1, 4 - axis)))
        angles = self.op("Mul", position, self.weight(2))
        angles = self.op("Concat", angles, angles, axis=-1)
        halves = self.op("Neg", self.cut(x, 2, END, -1)), self.cut(x, 0, 2, 3)
        turned = self.either_way("Mul", self.op("Concat", *halves, axis=-1), self.op("Sin", angles))
        return self.either_way("Add", self.either_way("Mul", x, self.op("Cos", angles)), turned), shape

    def convolution(self, x, shape):
        if len(shape) not in (3, 4) or shape[1] not in (2, 4):
            return None
        kind, channels, group, rank = (
            self.pick("Conv", "ConvTranspose"),
            shape[1],
            self.pick(1, 2),
            len(shape),
        )
        pads = [1] * 2 * (rank - 2)
        if kind == "Conv" and self.pick(True, False):
            x, pads = self.op("Pad", x, self.constant([0, 0, *[1] * (rank - 2)] * 2)), [0] * len(pads)
        weights = [self.normal(channels, channels // group, *[3] * (rank - 2)), self.normal(channels)]
        y = self.op(kind, x, *weights[: self.pick(1, 2)], group=group, pads=pads)
        return self.by_channel(y, channels, rank), shape

    def resized(self, x, shape):
        """A length that follows from a window, and is then read back."""
        if len(shape) != 3:
            return None
        kind, kernel = self.pick("MaxPool", "AveragePool", "Conv", "ConvTranspose"), self.pick(1, 2, 3)
        padding = self.pick(
            {"pads": [kernel // 2, kernel - 1]}, {"auto_pad": "SAME_UPPER"}, {"auto_pad": "VALID"}
        )
        window = {"kernel_shape": [kernel], "strides": [self.pick(1, 2, 3)], **padding}
        if "Pool" in kind:
            y = self.op(kind, x, ceil_mode=self.pick(0, 1), **window)
        elif isinstance(shape[1], int) and shape[1]:
            extra = {"output_padding": [window["strides"][0] - 1]} if kind == "ConvTranspose" else {}
            y = self.op(kind, x, self.normal(shape[1], shape[1], kernel), **window, **self.pick({}, extra))
        else:
            return None
        self.shapes[y] = [*shape[:2], self.name()]
        return self.op("Add", y, self.op("Cast", self.size(y, 2), to=TensorProto.FLOAT)), self.shapes[y]

    def counted(self, x, shape):
        return self.op("Add", x, self.op("Cast", self.arithmetic(3), to=TensorProto.FLOAT)), shape

    def arithmetic(self, depth):
        if not depth or self.pick(True, False, False, False):
            source = self.pick(*(name for name, shape in self.shapes.items() if shape))
            size = self.size(source, self.axis(self.shapes[source]))
            return self.pick(size, size, self.constant([self.pick(-2, 0, 1, 3)]))
        kind = self.pick(
            "Add", "Sub", "Mul", "Div", "Mod", "Neg", "Abs", "Where", *["Max", "Min"] * (self.opset > 11)
        )
        a, b = self.arithmetic(depth - 1), self.arithmetic(depth - 1)
        if kind == "Where":
            return self.op(kind, self.op(self.pick("Less", "Greater", "Equal"), a, b), a, self.arithmetic(0))
        if kind in ("Div", "Mod"):
            b = self.constant([self.pick(2, 3, -2)])
        return self.op(kind, a) if kind in ("Neg", "Abs") else self.op(kind, a, b)

    def by_channel(self, y, channels, rank):
        for op_type in self.random.choice(["BatchNormalization", "Add", "Sub", "Mul", "Div"], 2).tolist():
            if op_type == "BatchNormalization":
                variance = self.op("Abs", self.weight(channels))
                y = self.op(op_type, y, *(self.weight(channels) for _ in range(3)), variance)
            else:
                y = self.op(op_type, y, self.pick(self.weight(channels, *[1] * (rank - 2)), self.number(2)))
        return y

    def dense(self, x, shape):
        if not isinstance(shape[-1], int) or not shape[-1]:
            return None
        weights, bias = self.normal(shape[-1], 4), self.normal(*self.pick([4], [1, 4], [1]))
        if len(shape) != 2:
            return self.either_way("Add", self.op("MatMul", x, weights), self.normal(4)), [*shape[:-1], 4]
        if self.pick(True, False):
            y = self.op("Gemm", x, self.swap(weights, 2, 0, 1), bias, transB=1, alpha=0.5, beta=2.0)
        else:
            y = self.either_way("Add", self.op("MatMul", x, weights), bias)
        return self.by_channel(y, 4, 2), [shape[0], 4]

    def low_bits(self, x, shape):
        """Only the forms that ONNX Runtime reads rightly, since it gives the answer."""
        if not isinstance(shape[-1], int) or not shape[-1]:
            return None
        bits, copies = self.pick(2, 4, 4, 8), self.pick(1, 3)
        form = self.pick("absent", "packed", *["float32"] * (bits < 8))
        g_idx = self.pick(None, "shuffled", "uneven") if (form, bits) == ("float32", 4) else None
        sizes = {"k": shape[-1] * copies, "n": self.pick(4, 16), "block_size": 16}
        made = layer(form, bits, g_idx=g_idx, bias=self.pick(True, False), seed=self.count, **sizes)
        stored = {name: self.constant(array, array.dtype) for name, array in made.tensors.items()}
        operands = [stored.get(name, "") for name in made.node().input[1:]]
        x = self.op("Concat", *[x] * copies, axis=-1)
        return self.op("MatMulNBits", x, *operands, domain=CONTRIB, **made.attributes), [
            *shape[:-1],
            sizes["n"],
        ]

    def quantised(self, x, shape):
        dtype, axis = self.pick(np.uint8, np.int8), self.axis(shape)
        by_axis = self.opset >= 13 and isinstance(shape[axis], int) and self.pick(True, False)
        sizes, options = ([shape[axis]], {"axis": axis}) if by_axis else ([], {})
        scale = self.constant(self.random.uniform(0.01, 0.03, sizes), np.float32)
        points = self.constant(self.random.integers(0, 256, sizes).astype(dtype), dtype)
        operands = [scale, points][: self.pick(1, 2, 2)]
        if all(isinstance(size, int) for size in shape) and self.pick(True, False):
            levels = self.constant(self.random.integers(0, 256, shape).astype(dtype), dtype)
        else:
            levels = self.op("QuantizeLinear", x, *operands, **options)
        if not by_axis:
            levels, shape = self.pick(self.transpose, self.unsqueeze, lambda *same: same)(levels, shape)
        return self.op("DequantizeLinear", levels, *operands, **options), shape
