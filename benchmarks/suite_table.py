"""The suite of `benchmarks/suite.toml`, and then again on that baseline with a slowdown planted in one model.

python -m benchmarks.suite_table [--provider cuda] [--keep DIR]

The encoder has the shape of MiniLM with ten layers, and random weights. The slowdown is an eleventh layer.
"""

import argparse
import shutil
import tempfile
from pathlib import Path

import numpy as np
import onnx

import workbench as wb
from workbench.sample_models.text import assemble, ints

LAYERS, HIDDEN, HEADS, MLP, VOCABULARY = 10, 384, 12, 1536, 8192


def encoder(layers):
    random = np.random.default_rng(0)
    numbers = {"half": 0.5, "one": 1, "two": 2, "root_2": 2**0.5, "epsilon": 1e-5}
    tensors = {name: np.array(number, np.float32) for name, number in numbers.items()}
    tensors["root_size"] = np.array((HIDDEN // HEADS) ** 0.5, np.float32)
    tensors |= {"by_head": ints(0, 0, HEADS, HIDDEN // HEADS), "joined": ints(0, 0, HIDDEN)}

    def weight(name, *shape, mean=0.0, scale=0.02):
        tensors[name] = mean + scale * random.standard_normal(shape, np.float32)
        return name

    def linear(y, x, rows=HIDDEN, columns=HIDDEN):
        return f"""{y}_product = MatMul({x}, {weight(f"{y}_weight", rows, columns)})
            {y} = Add({y}_product, {weight(f"{y}_bias", columns)})"""

    def heads(y, x, order):
        return f"""{linear(f"{y}_flat", x)}  {y}_split = Reshape({y}_flat, by_head)
            {y} = Transpose<perm = {order}>({y}_split)"""

    def add_and_norm(y, x, residual):
        return f"""{y}_sum = Add({x}, {residual})  {y}_mean = ReduceMean<axes = [-1]>({y}_sum)
            {y}_centred = Sub({y}_sum, {y}_mean)  {y}_squares = Pow({y}_centred, two)
            {y}_variance = ReduceMean<axes = [-1]>({y}_squares)  {y}_safe = Add({y}_variance, epsilon)
            {y}_deviation = Sqrt({y}_safe)  {y}_unit = Div({y}_centred, {y}_deviation)
            {y}_scaled = Mul({y}_unit, {weight(f"{y}_gain", HIDDEN, mean=1.0)})
            {y} = Add({y}_scaled, {weight(f"{y}_bias", HIDDEN)})"""

    body = f"hidden0 = Gather({weight('embedding', VOCABULARY, HIDDEN, scale=1.0)}, input_ids)"
    for n in range(layers):
        body += f"""
            {heads(f"q{n}", f"hidden{n}", [0, 2, 1, 3])}  {heads(f"k{n}", f"hidden{n}", [0, 2, 3, 1])}
            {heads(f"v{n}", f"hidden{n}", [0, 2, 1, 3])}
            dots{n} = MatMul(q{n}, k{n})  scores{n} = Div(dots{n}, root_size)
            shares{n} = Softmax<axis = -1>(scores{n})  mixed{n} = MatMul(shares{n}, v{n})
            by_token{n} = Transpose<perm = [0, 2, 1, 3]>(mixed{n})  context{n} = Reshape(by_token{n}, joined)
            {linear(f"attended{n}", f"context{n}")}  {add_and_norm(f"mid{n}", f"attended{n}", f"hidden{n}")}
            {linear(f"up{n}", f"mid{n}", columns=MLP)}
            z{n} = Div(up{n}, root_2)  erf{n} = Erf(z{n})  gate{n} = Add(erf{n}, one)
            gated{n} = Mul(up{n}, gate{n})  gelu{n} = Mul(gated{n}, half)
            {linear(f"down{n}", f"gelu{n}", rows=MLP)}
            {add_and_norm(f"hidden{n + 1}", f"down{n}", f"mid{n}")}"""
    sizes = "batch_size, sequence_length"
    ports = f"(int64[{sizes}] input_ids) => (float[{sizes}, {HIDDEN}] hidden{layers})"
    return assemble(f"encoder {ports} {{ {body} }}", tensors)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--provider", default="cuda")
    parser.add_argument("--keep", type=Path, help="a folder for the results' JSON")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        file, result = shutil.copy(Path(__file__).with_name("suite.toml"), folder), None
        for name, layers in (("first", LAYERS), ("planted", LAYERS + 1)):
            onnx.save(encoder(layers), Path(folder, "encoder.onnx"))
            result = wb.suite(file, result, provider=arguments.provider)
            print(result.to_markdown(), flush=True)
            if arguments.keep:
                result.save(arguments.keep / f"suite-{name}.json")


if __name__ == "__main__":
    main()
