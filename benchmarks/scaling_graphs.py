"""Graphs of any size on which a pass has work at every few nodes, for `benchmarks.scaling`.

Each repeats one block. In a deep graph a block reads the one before it. In a wide one all read the input;
half of them are outputs, and a single Sum reads the others.
In a block's text, `$` stands for its number, `@in` and `@out` for its ends.
"""

import re
from dataclasses import dataclass, field

import numpy as np
import onnx

SIZE = 32


@dataclass(frozen=True)
class Block:
    text: str
    passes: tuple[str, ...]  # those that rewrite something in each block
    inputs: str = ""
    outputs: str = ""
    prologue: str = ""
    function: str = ""
    port: str = f"float[batch, length, {SIZE}]"
    tensors: dict = field(default_factory=dict)  # a function of a random generator, by name


def floats(*shape):
    return lambda random: random.uniform(0.1, 0.2, shape).astype(np.float32)


def ints(*numbers):
    return lambda random: np.array(numbers, np.int64)


def scalar(number, dtype=np.float32):
    return lambda random: np.array(number, dtype)


NORM = """
    mean$ = ReduceMean<axes = [-1]>(@in)  centred$ = Sub(@in, mean$)  squares$ = Mul(centred$, centred$)
    variance$ = ReduceMean<axes = [-1]>(squares$)  guarded$ = Add(variance$, epsilon)  root$ = Sqrt(guarded$)
    unit$ = Div(centred$, root$)  normed$ = Mul(unit$, gain$)
"""
NORM_TENSORS = {"epsilon": scalar(1e-5), "gain$": floats(SIZE)}
HEADS = "".join(
    f"""{part}$ = MatMul(normed$, w{part}$)  {part}_split$ = Reshape({part}$, by_head)
        {part}_heads$ = Transpose<perm = [0, 2, 1, 3]>({part}_split$)
    """
    for part in "qkv"
)

BLOCKS = {
    "decoder": Block(
        f"""{NORM} {HEADS}
        "present.$.key" = Concat<axis = 2>("past_key_values.$.key", k_heads$)
        "present.$.value" = Concat<axis = 2>("past_key_values.$.value", v_heads$)
        keys$ = Transpose<perm = [0, 1, 3, 2]>("present.$.key")
        scores$ = MatMul(q_heads$, keys$)  scaled$ = Mul(scores$, scale)  masked$ = Add(scaled$, mask)
        weights$ = Softmax<axis = -1>(masked$)  context$ = MatMul(weights$, "present.$.value")
        by_token$ = Transpose<perm = [0, 2, 1, 3]>(context$)  joined$ = Reshape(by_token$, by_feature)
        @out = Add(@in, joined$)""",
        ("flash-decoding", "static-cache", "llm-decode", "fix-dims:batch=2,length=1", "fuse", "fp16"),
        inputs=", ".join(f'float[batch, 2, past, 16] "past_key_values.$.{p}"' for p in ("key", "value")),
        outputs=", ".join(f'float[batch, 2, total, 16] "present.$.{p}"' for p in ("key", "value")),
        prologue="""
        pasts = Shape<start = 2, end = 3>("past_key_values.0.key")  totals = Shape<start = 1>(attention_mask)
        past = Squeeze(pasts)  total = Squeeze(totals)
        key_positions = Range(first, total, step)  query_positions = Range(past, total, step)
        query_rows = Unsqueeze(query_positions, axis_1)  causal = LessOrEqual(key_positions, query_rows)
        real = Cast<to = 9>(attention_mask)  real_4d = Unsqueeze(real, axes_1_2)
        visible = And(causal, real_4d)  mask = Where(visible, zero, lowest)""",
        tensors={
            **NORM_TENSORS,
            **{f"w{part}$": floats(SIZE, SIZE) for part in "qkv"},
            "by_head": ints(0, 0, 2, 16),
            "by_feature": ints(0, 0, SIZE),
            "scale": scalar(0.25),
            "first": scalar(0, np.int64),
            "step": scalar(1, np.int64),
            "axis_1": ints(1),
            "axes_1_2": ints(1, 2),
            "zero": scalar(0),
            "lowest": scalar(np.finfo(np.float32).min),
        },
    ),
    "attention": Block(
        """queries$ = Mul(@in, scale$)  keys$ = Transpose<perm = [0, 1, 3, 2]>(@in)
        scores$ = MatMul(queries$, keys$)  weights$ = Softmax<axis = -1>(scores$)
        @out = MatMul(weights$, @in)""",
        ("flash-decoding:splits=4",),
        port="float[batch, 2, length, 16]",
        tensors={"scale$": floats()},
    ),
    "gathers": Block(
        "picked$ = Gather<axis = -1>(@in, reversed)  @out = Neg(picked$)",
        ("gather-rewrite",),
        tensors={"reversed": ints(*reversed(range(SIZE)))},
    ),
    "4-bit layers": Block(
        f"""layer$ = com.microsoft.MatMulNBits<K = {SIZE}, N = {SIZE}, bits = 4, block_size = {SIZE}>(
            @in, packed, scales, points$)
        @out = Relu(layer$)""",
        ("zero-point",),
        tensors={
            "packed": lambda random: random.integers(0, 256, (SIZE, 1, SIZE // 2), np.uint8),
            "scales": floats(SIZE, 1),
            "points$": lambda random: random.integers(6, 10, (SIZE, 1)).astype(np.float32),
        },
    ),
    "QDQ": Block(
        """bytes$ = QuantizeLinear(@in, step, point)  moved$ = Transpose<perm = [0, 1, 2]>(bytes$)
        @out = DequantizeLinear(moved$, step, point)""",
        ("zero-point",),
        tensors={"step": scalar(0.1), "point": scalar(3, np.int8)},
    ),
    "clutter": Block(
        """same$ = Identity(@in)  sizes$ = Shape(same$)  rows$ = Gather(sizes$, leading)
        target$ = Concat<axis = 0>(rows$, width)  view$ = Reshape(same$, target$)
        there$ = Transpose<perm = [1, 0, 2]>(view$)  back$ = Transpose<perm = [1, 0, 2]>(there$)
        factor$ = Add(term$, term$)  once$ = Mul(back$, factor$)  twice$ = Mul(back$, factor$)
        dead$ = Exp(once$)  @out = Add(once$, twice$)""",
        ("cleanup",),
        tensors={"leading": ints(0, 1), "width": ints(SIZE), "term$": floats()},
    ),
    "views": Block(
        """there$ = Transpose<perm = [1, 0, 2]>(@in)  back$ = Transpose<perm = [1, 0, 2]>(there$)
        more$ = Unsqueeze(back$, axis)  @out = Squeeze(more$, axis)""",
        ("cleanup",),
        tensors={"axis": ints(0)},
    ),
    "branches": Block(
        """@out = If(flag) <
            then_branch = yes$ () => (float[] a$) { same$ = Identity(@in)  a$ = Mul(same$, factor$) },
            else_branch = no$ () => (float[] b$) { b$ = Gather<axis = -1>(@in, reversed) }>""",
        ("cleanup", "gather-rewrite", "fp16"),
        tensors={"factor$": floats(), "reversed": ints(*reversed(range(SIZE)))},
    ),
    "feed-forward": Block(
        f"""{NORM}
        product$ = MatMul(normed$, w$)  biased$ = Add(product$, bias$)
        narrowed$ = Div(biased$, root_two)  erf$ = Erf(narrowed$)  lifted$ = Add(erf$, one)
        gated$ = Mul(biased$, lifted$)  gelu$ = Mul(gated$, half)  @out = Add(@in, gelu$)""",
        ("fuse", "fp16"),
        tensors={
            **NORM_TENSORS,
            "w$": floats(SIZE, SIZE),
            "bias$": floats(SIZE),
            "root_two": scalar(2**0.5),
            "one": scalar(1),
            "half": scalar(0.5),
        },
    ),
    "convolutions": Block(
        """filtered$ = Conv(@in, filter$)  normed$ = BatchNormalization(filtered$, four, four, four, four)
        @out = Relu(normed$)""",
        ("fuse",),
        port="float[batch, 4, height, width]",
        tensors={"filter$": floats(4, 4, 1, 1), "four": floats(4)},
    ),
    "tied weights": Block(
        """turned$ = Transpose(w)  product$ = MatMul(@in, turned$)  scaled$ = Mul(product$, gain)
        direct$ = MatMul(scaled$, w)  @out = Mul(direct$, gain)""",
        ("cleanup", "quantize", "fp16"),
        tensors={"w": floats(SIZE, SIZE), "gain": floats(SIZE)},
    ),
    "open sizes": Block(
        """spread$ = Add(@in, extra$)  mixed$ = MatMul(mixer$, spread$)  sizes$ = Shape(mixed$)
        @out = Reshape(mixed$, sizes$)""",
        ("cleanup",),
        inputs=f"float[batch, rows$, {SIZE}] extra$, float[batch, length, columns$] mixer$",
    ),
    "functions": Block(
        "turned$ = local.Turn$(@in)  @out = Neg(turned$)",
        ("gather-rewrite",),
        function=f"""Turn$ (x) => (y) {{
            order = Constant<value_ints = {list(reversed(range(SIZE)))}>()
            y = Gather<axis = -1>(x, order) }}""",
    ),
    "layers": Block(
        "product$ = MatMul(@in, w$)  @out = Relu(product$)",
        ("quantize", "fp16", "fix-dims:batch=2"),
        tensors={"w$": floats(SIZE, SIZE)},
    ),
}


def build(block: Block, nodes: int, wide: bool) -> onnx.ModelProto:
    """With about this many nodes, those in subgraphs included."""
    numbers = range(nodes // len(re.findall(r"= [a-z.]*[A-Z][\w$]+[<(]", block.text + block.function)))

    def each(text, between):
        return between.join(
            text.replace("$", str(n))
            .replace("@in", "inputs_embeds" if wide or not n else f"x{n - 1}")
            .replace("@out", f"x{n}")
            for n in numbers
            if text
        )

    inputs = [f"{block.port} inputs_embeds", each(block.inputs, ", ")]
    inputs += ["int64[batch, total] attention_mask"] * ("attention_mask" in block.prologue)
    inputs += ["bool flag"] * ("flag" in block.text)
    outputs = [f"{block.port} y", each(block.outputs, ", ")]
    outputs += [f"{block.port} x{n}" for n in numbers[1::2] if wide]
    end = f"y = Sum({', '.join(f'x{n}' for n in (numbers[::2] if wide else numbers[-1:]))})"
    functions = each(block.function and f'<domain: "local", opset_import: ["": 17]> {block.function}', " ")
    proto = onnx.parser.parse_model(
        f"""<ir_version: 10, opset_import: ["": 17, "com.microsoft": 1, "local": 1]>
        g ({", ".join(filter(None, inputs))}) => ({", ".join(filter(None, outputs))})
        {{ {block.prologue} {each(block.text, " ")} {end} }} {functions}"""
    )
    random = np.random.default_rng(0)
    for name, make in block.tensors.items():
        for own in dict.fromkeys(name.replace("$", str(n)) for n in numbers):
            proto.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(make(random)), own))
    return proto
