"""Seeded random graphs of the operators that regions hold, at awkward sizes, some of them open."""

import random
from dataclasses import dataclass

import numpy as np

from tests.helpers import parse

SIZES = [{"b": 3, "n": 5}, {"b": 1, "n": 1}, {"b": 2, "n": 37}]
WIDTHS = [1, 2, 3, 7, 8, 12, 16, 24, 40, 96, 130, 1032]
END = 2**63 - 1


@dataclass
class Value:
    name: str
    shape: list  # a size is a number, the name of an open one, or None where it is some mixture

    def fixed(self, least=1):
        return [axis for axis, size in enumerate(self.shape) if isinstance(size, int) and size >= least]


class RandomGraph:
    def __init__(self, seed, dtype):
        self.random, self.dtype, self.seed = random.Random(seed), dtype, seed
        self.type = "float16" if dtype == np.float16 else "float"
        self.lines, self.inputs, self.constants = [], {}, {}
        pick = self.random.choice
        leading = pick([["b"], ["b", "n"], ["b", 6], [4, "n"], ["b", 4, 6], ["b", 2, "n"], []])
        values = [self.input([*leading, pick([*WIDTHS, "n"] if "n" not in leading else WIDTHS)])]
        steps = [getattr(self, name) for name in dir(self) if name.startswith("step_")]
        while len(values) < 3 + seed % 9:
            if made := pick(steps)(pick(values[-2:])):
                values.append(made)
        outputs = {value.name: value for value in (values[-1], pick(values[1:]), pick(values[1:]))}
        given = [
            f"{kind}[{','.join(map(str, shape))}] {name}" for name, (kind, shape, _) in self.inputs.items()
        ]
        wanted = [f"{self.type}[{','.join('?' * len(x.shape))}] {name}" for name, x in outputs.items()]
        self.text = f"g ({', '.join(given)}) => ({', '.join(wanted)}) {{\n" + "\n".join(self.lines) + "\n}"
        self.model = parse(self.text, **self.constants)

    def feeds(self):
        random = np.random.default_rng(self.seed)
        for sizes in SIZES:
            yield {
                name: draw(random, [sizes.get(size, size) for size in shape])
                for name, (_, shape, draw) in self.inputs.items()
            }

    def input(self, shape, kind=None, draw=None):
        name = f"x{len(self.inputs)}"
        self.inputs[name] = (
            kind or self.type,
            shape,
            draw or (lambda r, s: r.standard_normal(s).astype(self.dtype)),
        )
        return Value(name, shape)

    def indices(self, shape, size):
        return self.input(shape, "int64", lambda r, s: r.integers(-size, size, s))

    def broadcasting(self, x):
        """A shape that broadcasts to that of x."""
        shape = [size if size and self.random.random() < 0.7 else 1 for size in x.shape]
        return shape[self.random.randrange(len(shape)) :]

    def constant(self, array, dtype=np.int64):
        self.constants[name := f"c{len(self.constants)}"] = np.array(array, dtype)
        return Value(name, list(np.shape(array)))

    def op(self, text, shape, *operands):
        names = [x.name if isinstance(x, Value) else self.constant(x).name for x in operands]
        self.lines.append(f"{(name := f't{len(self.lines)}')} = {text}({', '.join(names)})")
        return Value(name, list(shape))

    def cut(self, x, axis, start, end, step=1):
        size = len(range(x.shape[axis])[start:end:step]) if axis in x.fixed() else None
        return self.op("Slice", replaced(x.shape, axis, size), x, [start], [end], [axis], [step])

    def step_function(self, x):
        names = (
            "Abs Neg Relu Sigmoid Tanh Erf Sin Cos Softplus Softsign Elu LeakyRelu HardSwish HardSigmoid Selu"
        )
        contrib = ["com.microsoft.Gelu", "com.microsoft.FastGelu", "com.microsoft.QuickGelu"]
        return self.op(self.random.choice([*names.split(), *contrib]), x.shape, x)

    def step_arithmetic(self, x):
        operands = [x, self.input(self.broadcasting(x))]
        self.random.shuffle(operands)
        return self.op(self.random.choice(["Add", "Sub", "Mul", "Max", "Min"]), x.shape, *operands)

    def step_where(self, x):
        condition = self.input(self.broadcasting(x), "bool", lambda r, s: r.random(s) < 0.6)
        return self.op("Where", x.shape, condition, x, self.constant(-0.5, self.dtype))

    def step_transpose(self, x):
        order = self.random.sample(range(len(x.shape)), len(x.shape))
        if self.random.random() < 0.7:
            order = [axis for axis in order if axis != len(order) - 1] + [len(order) - 1]
        return self.op(f"Transpose<perm={order}>", [x.shape[axis] for axis in order], x)

    def step_divide_an_axis(self, x):
        if (axes := x.fixed(4)) and len(x.shape) < 6:
            axis = self.random.choice(axes)
            part = self.random.choice([n for n in range(1, x.shape[axis]) if x.shape[axis] % n == 0])
            sizes = [x.shape[axis] // part, part]
            own = self.op("Shape", [], x)
            before, after = (self.op("Slice", [], own, [a], [b]) for a, b in ((0, axis), (axis + 1, END)))
            shape = self.op("Concat<axis=0>", [], before, sizes, after)
            return self.op("Reshape", replaced(x.shape, axis, *sizes), x, shape)
        return None

    def step_join_axes(self, x):
        axis = self.random.randrange(len(x.shape))
        halves = (x.shape[:axis], x.shape[axis:])
        shape = [int(np.prod(half)) if all(isinstance(n, int) for n in half) else None for half in halves]
        return self.op(f"Flatten<axis={axis}>", shape, x)

    def step_slice(self, x):
        axis = self.random.randrange(len(x.shape))
        ways = [(0, END, 2), (-1, -END, -1), (0, 3, 1), (-2, END, 1)]
        return self.cut(x, axis, *self.random.choice(ways + [(1, -1, 1), (2, 0, -1)] * (axis in x.fixed(3))))

    def step_roll(self, x):
        if axes := x.fixed(2):
            axis = self.random.choice(axes)
            shift = self.random.choice([x.shape[axis] // 2, 1])
            head, tail = self.cut(x, axis, 0, shift), self.cut(x, axis, shift, END)
            tail = self.op("Neg", tail.shape, tail) if self.random.random() < 0.5 else tail
            return self.op(f"Concat<axis={axis}>", x.shape, tail, head)
        return None

    def step_concat(self, x):
        axis, size = self.random.randrange(len(x.shape)), self.random.choice([1, 8, "n"])
        if None in (shape := replaced(x.shape, axis, size)):
            return None
        total = x.shape[axis] + size if axis in x.fixed() and size != "n" else None
        return self.op(f"Concat<axis={axis}>", replaced(x.shape, axis, total), self.input(shape), x)

    def step_pad(self, x):
        axis, pads = (
            self.random.randrange(len(x.shape)),
            self.random.choice([[1, 2], [0, 8], [8, 0], [-1, 2]]),
        )
        shape = replaced(x.shape, axis, x.shape[axis] + sum(pads) if axis in x.fixed() else None)
        return self.op("Pad", shape, x, pads, self.constant(1.5, self.dtype), [axis])

    def step_repeat(self, x):
        axis = self.random.randrange(len(x.shape))
        if self.random.random() < 0.5 and len(x.shape) < 6:
            longer = self.op("Unsqueeze", [], x, [axis])
            return self.op(
                "Expand", replaced(x.shape, axis, 3, x.shape[axis]), longer, [3] + [1] * len(x.shape[axis:])
            )
        shape = replaced(x.shape, axis, x.shape[axis] * 2 if axis in x.fixed() else None)
        return self.op("Tile", shape, x, replaced([1] * len(shape), axis, 2))

    def step_gather(self, x):
        if axes := x.fixed():
            axis, size = self.random.choice(axes), self.random.choice([1, 4, "n"])
            indices = self.indices([size], x.shape[axis])
            return self.op(f"Gather<axis={axis}>", replaced(x.shape, axis, size), x, indices)
        return None

    def step_gather_elements(self, x):
        if (axes := x.fixed()) and None not in x.shape:
            shape = replaced(x.shape, axis := self.random.choice(axes), 3)
            return self.op(f"GatherElements<axis={axis}>", shape, x, self.indices(shape, x.shape[axis]))
        return None

    def step_write(self, x):
        if (axes := x.fixed()) and None not in x.shape:
            size = x.shape[axis := self.random.choice(axes)]
            shape = [size] + [1] * len(x.shape[axis + 1 :])
            rows = self.input(shape, "int64", lambda r, s: (r.permutation(size + 3)[:size] - 3).reshape(s))
            places = self.op("Expand", [], rows, self.op("Shape", [], x))
            cache = self.input(replaced(x.shape, axis, size + 3))
            return self.op(f"ScatterElements<axis={axis}>", cache.shape, cache, places, x)
        return None

    def step_triangle(self, x):
        upper, shift = self.random.randrange(2), self.random.randrange(-1, 2)
        return self.op(f"Trilu<upper={upper}>", x.shape, x, shift) if len(x.shape) > 1 else None

    def step_reduce(self, x):
        axes = self.random.choice([[-1], [-1], [-2, -1]])[-len(x.shape) :]
        name = self.random.choice(["ReduceMax", "ReduceMin", "ReduceMean", "ReduceL2"])
        reduced = self.op(name, x.shape[: -len(axes)] + [1] * len(axes), x, axes)
        if self.random.random() < 0.4:
            return reduced
        return self.op("Add", x.shape, x, self.op("Abs", [], reduced))

    def step_softmax(self, x):
        return self.op(self.random.choice(["Softmax", "LogSoftmax"]), x.shape, x)

    def step_norm(self, x):
        if len(x.shape) - 1 not in x.fixed(7):
            return None
        scale, shift = (self.input(x.shape[-1:]) for _ in range(2))
        return self.op("LayerNormalization<epsilon=0.1>", x.shape, x, scale, shift)


def replaced(shape, axis, *sizes):
    return [*shape[:axis], *sizes, *shape[axis + 1 :]]
