"""Attention spelled in seeded random ways must be found, lose its repeats, and give the same."""

import random

import numpy as np
import pytest

from tests.flash_decoding.checks import LOWEST, assert_same, calls, ints, rewritten
from tests.helpers import op_types, parse
from workbench.graph.facts import Facts


class Speller:
    """Writes nodes on tensors whose axes are strings of letters.

    b is the batch, h the KV head, g the query head within its group, m the query, n the key, and d and e
    are the features of keys and of values.
    """

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.sizes = {"h": rng.choice([1, 2, 3]), "g": rng.choice([1, 2, 4]), "d": 4, "e": rng.choice([4, 5])}
        self.symbolic = {letter for letter in "bmn" if rng.random() < 0.7}
        self.sizes |= {"b": rng.choice([1, 2]), "m": rng.choice([1, 3]), "n": rng.choice([1, 5, 6])}
        self.opset = rng.choice([11, 13, 18, 21])
        self.lines, self.constants, self.inputs = [], {}, {}

    def op(self, op_type, *inputs):
        self.lines.append(f"t{len(self.lines)} = {op_type}({', '.join(inputs)})")
        return f"t{len(self.lines) - 1}"

    def constant(self, array):
        self.constants[name := f"c{len(self.constants)}"] = array
        return name

    def number(self, number):
        return self.constant(np.full(self.rng.choice([(), (1,)]), number, np.float32))

    def shape(self, axes):
        """As exporters compute it, from the shapes of Q and K."""
        sizes = []
        for axis in axes:
            size = self.constant(
                ints(np.prod([self.sizes[x] for x in axis if x not in self.symbolic], dtype=int))
            )
            for letter in sorted(self.symbolic & set(axis)):
                source = "k" if letter == "n" else "q"
                position = self.constant(ints(self.inputs[source][1].index(letter)))
                size = self.op("Mul", self.op("Gather", self.op("Shape", source), position), size)
            sizes.append(size)
        return self.op("Concat<axis=0>", *sizes)

    def input(self, name, axes, element="float"):
        self.inputs[name] = element, axes
        return name, axes

    def view(self, tensor, wanted):
        """The tensor with other axes: transposed, merged, cut, and repeated along letters that it lacks."""
        x, axes = tensor
        have, letters = "".join(axes), "".join(wanted)
        if sorted(axes) == sorted(wanted) and len(set(axes)) == len(axes):
            return self.op(f"Transpose<perm={[axes.index(axis) for axis in wanted]}>", x), wanted
        if have != letters:
            kept = [letter for letter in letters if letter in have]
            x = self.op("Reshape", x, self.shape(have))
            if kept != list(have):
                x = self.op(f"Transpose<perm={[have.index(letter) for letter in kept]}>", x)
            if len(kept) < len(letters):
                x = self.op("Reshape", x, self.shape([letter * (letter in have) for letter in letters]))
                x = self.op("Expand", x, self.shape(letters))
        return self.op("Reshape", x, self.shape(wanted)), wanted

    def noise(self, x):
        return (
            self.op(self.rng.choice(["Identity", "Cast<to=1>", "Dropout"]), x)
            if self.rng.random() < 0.3
            else x
        )

    def scaled(self, x):
        kind = self.rng.choice(["Mul", "Div", "first", None, None])
        if kind is None:
            return self.noise(x)
        factor = self.number(self.rng.choice([0.8, 1.0, 0.9]))
        return self.op("Mul", factor, x) if kind == "first" else self.op(kind, x, factor)

    def term(self, x, axes):
        """A bias or a mask, which lacks some of the letters, and may be expanded over them."""
        rng, name = self.rng, f"term{len(self.inputs)}"
        own = "".join(letter for letter in "bhgmn" if rng.random() < 0.6) or "n"
        kind = rng.choice(["add", "sub", "keep", "hide", "bias"])
        term = self.input(name, list(own), "float" if kind in ("add", "sub") else "bool")
        tensor, _ = self.view(
            term, [axis if set(axis) & set(own) or rng.random() < 0.3 else "" for axis in axes]
        )
        if kind in ("keep", "hide"):
            return self.op("Where", tensor, *[x, self.number(-np.inf)][:: 1 if kind == "keep" else -1])
        if kind == "bias":
            tensor = self.op("Where", tensor, self.number(0), self.number(rng.choice([-np.inf, LOWEST / 8])))
        return self.op("Sub", x, tensor) if kind == "sub" else self.op("Add", *rng.sample([x, tensor], 2))

    def model(self):
        rng = self.rng
        q = self.input("q", rng.choice([["b", "hg", "m", "d"], ["b", "m", "hgd"]]))
        k = self.input("k", rng.choice([["b", "h", "n", "d"], ["b", "n", "hd"], ["b", "h", "d", "n"]]))
        v = self.input("v", rng.choice([["b", "h", "n", "e"], ["n", "b", "he"]]))
        forms = [  # the leading axes of the scores, their rows, and the leading axes of K and V
            (["b", "hg"], "m", ["b", "hg"]),
            (["bhg"], "m", ["bhg"]),
            (["b", "h"], "gm", ["b", "h"]),
            (["b", "h", "g"], "m", ["b", "h", ""]),
            (["hg", "b"], "m", ["hg", "b"]),
        ]
        lead, rows, kv_lead = rng.choice(forms)
        query = self.scaled(self.view((self.scaled(q[0]), q[1]), [*lead, rows, "d"])[0])
        key = self.view(k, [*kv_lead, "n", "d"]) if rng.random() < 0.5 else k
        key = self.scaled(self.view((self.scaled(key[0]), key[1]), [*kv_lead, "d", "n"])[0])
        x, axes = self.scaled(self.op("MatMul", query, key)), [*lead, rows, "n"]
        if rng.random() < 0.3:
            x = self.op("Mul", self.op("Tanh", self.op("Div", x, self.number(2))), self.number(2))
        for _ in range(rng.randrange(4)):
            if rng.random() < 0.4:
                lead, rows, _ = rng.choice(forms)
                x, axes = self.view((x, axes), [*lead, rows, "n"])
            x = self.scaled(self.term(x, axes))
        p = self.noise(self.op(f"Softmax<axis={rng.choice([-1, len(axes) - 1])}>", x))
        if rng.random() < 0.4:
            p = self.op("Where", self.op("IsNaN", p), self.number(0), p)
        lead, rows, kv_lead = rng.choice(forms)
        p, _ = self.view((p, axes), [*lead, rows, "n"])
        y = self.op("MatMul", p, self.noise(self.view(v, [*kv_lead, "n", "e"])[0]))
        declared = ", ".join(
            f"{element}[{','.join(a if a in self.symbolic else str(self.size(a)) for a in axes)}] {name}"
            for name, (element, axes) in self.inputs.items()
        )
        return parse(
            f"g ({declared}) => (float[] {y}) {{ {' '.join(self.lines)} }}",
            opset=self.opset,
            **self.constants,
        )

    def size(self, axis):
        return int(np.prod([self.sizes[letter] for letter in axis]))

    def feed(self):
        self.sizes |= {letter: self.rng.choice([1, 2, 7]) for letter in sorted(self.symbolic)}
        rng = np.random.default_rng(self.rng.randrange(2**32))
        normal = {
            name: rng.standard_normal([*map(self.size, axes)], np.float32)
            for name, (_, axes) in self.inputs.items()
        }
        return {name: x > 0 if self.inputs[name][0] == "bool" else x for name, x in normal.items()}


@pytest.mark.parametrize("seed", range(100))
def test_a_random_spelling(seed):
    speller = Speller(seed)
    model = speller.model()
    tuned = rewritten(model, options=f"splits={speller.rng.choice(['auto', 2, 3, 16])}")
    assert not {"MatMul", "Softmax"} & set(op_types(tuned))
    for _ in range(2):
        assert_same(model, tuned, speller.feed())
    facts, key = Facts(tuned.ir), calls(tuned)[0].inputs[1]
    assert np.prod(facts.shape(key)) == np.prod(facts.shape(tuned.ir.graph.inputs[1]))
