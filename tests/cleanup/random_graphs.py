"""Seeded random graphs, full of what exporters write: views, shape arithmetic, constants and branches."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import workbench as wb

END = 2**63 - 1
OPSETS = (11, 13, 15, 18, 21)


def feed(batch, length):
    random = np.random.default_rng(batch * 10 + length)
    shapes = {"x": (batch, length, 4), "y": (batch, 1, length), "z": (2, 3, 4)}
    return {name: random.uniform(-2, 2, shape).astype(np.float32) for name, shape in shapes.items()}


def takes_empty_inputs(seed):
    """In the other models, a computed size of 0 means "as the input" to a Reshape."""
    return OPSETS[seed % len(OPSETS)] in (15, 21)


def random_model(seed, steps=24):
    return Writer(seed).model(steps)


class Writer:
    """A shape is a list of sizes. A size is a number, or a name that other sizes may share."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.opset = OPSETS[seed % len(OPSETS)]
        self.literal_zeros = takes_empty_inputs(seed)
        self.nodes, self.weights, self.count = [], [], 0
        self.inputs = {"x": ["b", "n", 4], "y": ["b", 1, "n"], "z": [2, 3, 4]}
        self.shapes = dict(self.inputs)

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def name(self):
        self.count += 1
        return f"v{self.count}"

    def op(self, op_type, *inputs, **attributes):
        self.nodes.append(helper.make_node(op_type, inputs, [self.name()], **attributes))
        return self.nodes[-1].output[0]

    def constant(self, data, dtype=np.int64):
        tensor = numpy_helper.from_array(np.array(data, dtype), self.name())
        if self.pick(True, False):
            return self.op("Constant", value=tensor)
        self.weights.append(tensor)
        return tensor.name

    def with_axes(self, op_type, x, axes):
        if self.opset >= 13:
            return self.op(op_type, x, self.constant(axes))
        return self.op(op_type, x, axes=axes)

    def size(self, x, axis):
        """The size of an axis as a list of one, read from any tensor that has it."""
        wanted = self.shapes[x][axis]
        x = self.pick(*(name for name, shape in self.shapes.items() if wanted in shape))
        axis = self.shapes[x].index(wanted) - self.pick(0, len(self.shapes[x]))
        if self.pick(True, False):
            return self.op("Gather", self.op("Shape", x), self.constant([axis]))
        scalar = self.op("Gather", self.op("Shape", x), self.constant(axis))
        if self.pick(True, False):
            scalar = self.op("Sub", self.op("Add", scalar, self.constant(3)), self.constant(3))
        return self.with_axes("Unsqueeze", scalar, [0])

    def step(self):
        x = self.pick(*list(self.shapes)[-4:], self.pick(*self.shapes))
        shape = self.shapes[x]
        kinds = [self.unary, self.binary, self.with_constant, self.unsqueeze, self.branch, self.stored]
        if shape:
            kinds += [
                self.reshape,
                self.reshape,
                self.transpose,
                self.slice,
                self.concat,
                self.expand,
                self.total,
            ]
        result, shape = self.pick(*kinds)(x, shape)
        self.shapes[result] = shape

    def axis(self, shape):
        return int(self.random.integers(len(shape)))

    def unary(self, x, shape):
        if self.pick(True, False, False):
            through = self.pick(TensorProto.DOUBLE, TensorProto.FLOAT, TensorProto.INT32)
            return self.op("Cast", self.op("Cast", x, to=through), to=TensorProto.FLOAT), shape
        return self.op(self.pick("Identity", "Neg", "Relu", "Abs", "Tanh", "Dropout", "Sum"), x), shape

    def binary(self, x, shape):
        other = self.pick(*(name for name, own in self.shapes.items() if own == shape))
        return self.op(self.pick("Add", "Sub", "Mul", "Max"), x, other), shape

    def with_constant(self, x, shape):
        rank = self.pick(0, 1, len(shape) + (len(shape) < 5))
        number = self.constant(np.full([1] * rank, self.pick(0, 1, 1, 2)), np.float32)
        operands = self.pick((x, number), (number, x))
        return self.op(self.pick("Add", "Sub", "Mul"), *operands), [1] * (rank - len(shape)) + shape

    def stored(self, x, shape):
        return self.constant(self.random.normal(size=(3, 4)), np.float32), [3, 4]

    def unsqueeze(self, x, shape):
        if 1 in shape:
            axis = shape.index(1)
            return self.with_axes("Squeeze", x, [axis]), shape[:axis] + shape[axis + 1 :]
        axis = self.axis([*shape, 1])
        return self.with_axes("Unsqueeze", x, [axis]), [*shape[:axis], 1, *shape[axis:]]

    def reshape(self, x, shape):
        order = (
            list(self.random.permutation(len(shape))) if self.pick(True, False) else list(range(len(shape)))
        )
        parts = [
            self.constant([0])
            if i == a and not self.literal_zeros and self.pick(True, False)
            else self.size(x, a)
            for i, a in enumerate(order)
        ]
        result = [shape[axis] for axis in order]
        if len(shape) > 1 and self.pick(True, False):
            parts[-2:] = [self.op("Mul", self.size(x, order[-2]), self.size(x, order[-1]))]
            a, b = result[-2:]
            result[-2:] = [a * b if isinstance(a, int) and isinstance(b, int) else self.name()]
        if not self.literal_zeros and self.pick(True, False):
            parts[self.axis(parts)] = self.constant([-1])
        options = {"allowzero": 1} if self.literal_zeros else {}
        return self.op("Reshape", x, self.op("Concat", *parts, axis=0), **options), result

    def transpose(self, x, shape):
        perm = self.random.permutation(len(shape)).tolist()
        return self.op("Transpose", x, perm=perm), [shape[axis] for axis in perm]

    def slice(self, x, shape):
        axis = self.axis(shape)
        start, end, step = self.pick(
            (0, END, 1), (0, 2, 1), (0, END, 2), (-1, -END, -1), (-2, END, 1), (0, None, 1)
        )
        limit = self.size(x, axis) if end is None else self.constant([end])
        written = self.constant([axis - self.pick(0, len(shape))])
        result = self.op("Slice", x, self.constant([start]), limit, written, self.constant([step]))
        size = len(range(shape[axis])[start:end:step]) if isinstance(shape[axis], int) else self.name()
        return result, [*shape[:axis], size, *shape[axis + 1 :]]

    def concat(self, x, shape):
        axis, other = (
            self.axis(shape),
            self.pick(*(name for name, own in self.shapes.items() if own == shape)),
        )
        size = 2 * shape[axis] if isinstance(shape[axis], int) else self.name()
        return self.op("Concat", x, other, axis=axis), [*shape[:axis], size, *shape[axis + 1 :]]

    def expand(self, x, shape):
        result = [self.pick(1, 2) if size == 1 else size for size in shape]
        parts = [
            self.constant([new]) if old == 1 else self.size(x, i)
            for i, (old, new) in enumerate(zip(shape, result, strict=True))
        ]
        return self.op("Expand", x, self.op("Concat", *parts, axis=0)), result

    def total(self, x, shape):
        axis = self.axis(shape)
        return self.with_axes("ReduceSum", x, [axis]), [*shape[:axis], 1, *shape[axis + 1 :]]

    def branch(self, x, shape):
        source = self.pick("x", "z")
        condition = self.op("Greater", self.size(source, 0), self.constant([self.pick(1, 2)]))
        outer, branches = (self.nodes, self.weights, self.shapes), {}
        for side in ("then_branch", "else_branch"):
            self.nodes, self.weights, self.shapes = [], [], dict(outer[2])
            self.step()
            result, _ = self.pick(self.unary, self.binary)(x, shape)
            output = helper.make_tensor_value_info(result, TensorProto.FLOAT, None)
            branches[side] = helper.make_graph(self.nodes, side, [], [output], self.weights)
        self.nodes, self.weights, self.shapes = outer
        return self.op("If", condition, **branches), shape

    def model(self, steps):
        for _ in range(steps):
            self.step()
        opsets = [helper.make_opsetid("", self.opset)]
        model = helper.make_model(self.graph(), ir_version=10, opset_imports=opsets)
        onnx.checker.check_model(model)
        return wb.load(model)

    def graph(self):
        made = {name for node in self.nodes for name in node.output}
        results = [name for name in self.shapes if name in made]
        results = [name for name in results[:-3] if self.random.random() < 0.25] + results[-3:]
        inputs = [
            helper.make_tensor_value_info(n, TensorProto.FLOAT, shape) for n, shape in self.inputs.items()
        ]
        outputs = [
            helper.make_tensor_value_info(n, TensorProto.FLOAT, [None] * len(self.shapes[n])) for n in results
        ]
        return helper.make_graph(self.nodes, "random", inputs, outputs, self.weights)
