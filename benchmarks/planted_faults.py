"""How many planted faults verification catches, and how many sound rewrites it passes plainly.

    python -m benchmarks.planted_faults
    python -m benchmarks.planted_faults --seeds 1 hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx

With no model it takes the samples and three small models with experts, a branch and flags. Each fault is
planted in the model itself, after fp16, and after 8-bit quantisation. A fault is caught if the verdict is not
a plain pass. Every miss is printed and counted. A fault that keeps the model from running is not counted.
"""

import argparse
import time
from collections import Counter

import numpy as np

import workbench as wb
from benchmarks.faults import FAULTS, planted
from tests.helpers import parse
from workbench.jobs.trials import Measurer, TrialRequest
from workbench.passes import PASSES

BASES = {"exact": (), "fp16": ("fp16",), "8-bit": ("quantize:bits=8",)}
LOSSLESS = ("flash-decoding", "gather-rewrite", "zero-point", "cleanup", "fuse")
LONGEST_PAST = 1023


def rand(*shape, scale=1.0):
    return (np.random.default_rng(shape).standard_normal(shape) * scale).astype(np.float32)


def small_models():
    experts = parse(
        """experts (float[batch, 32] x) => (float[batch, 10] y) {
        gates = MatMul(x, router)  chosen = ArgMax<axis = 1, keepdims = 0>(gates)  w = Gather(experts, chosen)
        row = Unsqueeze(x, one)  mixed = MatMul(row, w)  h = Squeeze(mixed, one)  r = Relu(h)
        y = MatMul(r, head) }""",
        router=rand(32, 16), experts=rand(16, 32, 32, scale=0.2), head=rand(32, 10), one=[1],
    )  # fmt: skip
    speech = parse(
        """speech (float[batch, time, 32] x, int64[batch] lengths, float[1] speed, bool loud, bool raw)
        => (float[batch, 32] y) {
        size = Shape(x)  time = Gather(size, first)  steps = Range(zero, time, first)
        row = Unsqueeze(steps, one)
        column = Unsqueeze(lengths, axes)  used = Less(row, column)  h = MatMul(x, w)  t = Tanh(h)
        chosen = Where(raw, h, t)  kept = Where(used, chosen, nothing)
        sum = ReduceSum<keepdims = 0>(kept, one)
        paced = Mul(sum, speed)  doubled = Add(paced, paced)  out = Where(loud, doubled, paced)
        peak = ReduceMax<keepdims = 0>(out)  clips = Greater(peak, limit)
        y = If(clips) <then_branch = a () => (float[batch, 32] p) { unit = Div(out, peak)
                           p = Mul(unit, level) },
                       else_branch = b () => (float[batch, 32] q) { q = Identity(out) }> }""",
        w=rand(32, 32, scale=0.2), zero=0, first=1, one=[1], axes=[1, 2], nothing=np.float32(0),
        limit=np.float32(900), level=np.float32(700),
    )  # fmt: skip
    boxes = parse(
        """boxes (float[batch, 100, 32] x) => (float[batch, 100, 84] y) {
        raw = MatMul(x, to_boxes)  unit = Sigmoid(raw)  boxes = Mul(unit, pixels)
        logits = MatMul(x, to_classes)  low = Add(logits, bias)  scores = Sigmoid(low)
        y = Concat<axis = 2>(boxes, scores) }""",
        to_boxes=rand(32, 4, scale=0.2), to_classes=rand(32, 80, scale=0.2), pixels=np.float32(640),
        bias=rand(80, scale=0.1) - 7,
    )  # fmt: skip
    return [experts, speech, boxes]


def rewritten(model, recipes):
    """Those recipes that change the model, each with its result."""
    results = {name: model.apply(*passes) for name, passes in recipes.items()}
    return {
        name: one for name, one in results.items() if not one.steps or any(s.rewritten for s in one.steps)
    }


def sound_recipes(model):
    singles = [*LOSSLESS, "fuse:target=onnx", "fp16", *(one.name for one in PASSES if one.name == "compile")]
    recipes = {text: (text,) for text in singles} | {
        "all lossless": LOSSLESS,
        "and fp16": (*LOSSLESS, "fp16"),
    }
    if model.interface.is_decoder:
        recipes["llm-decode"] = (f"llm-decode:max_length={LONGEST_PAST + 1}",)
    if open_sizes := wb.open_dimensions(model, dims_of(model)):
        recipes["fix-dims"] = (wb.FixDims(open_sizes), "cleanup")
    return recipes


def dims_of(model):
    return {label: min(size, LONGEST_PAST) for label, size in model.origin.dims.items()}


def measure(model, bases, seeds, counts):
    settings = TrialRequest(provider="cpu", dims=dims_of(model), seconds=0)
    with Measurer(settings, remember=False) as measurer:

        def judge(after):
            return measurer.all([settings.trial(model, after=after)])[0].accuracy

        for name, after in rewritten(model, sound_recipes(model)).items():
            is_plain = (accuracy := judge(after)).qualified_verdict == "pass"
            counts["sound rewrites", is_plain] += 1
            if not is_plain:
                print(f"not plain: {model.name}, {name}: {accuracy.qualified_verdict}. {accuracy.reason}")
        for base, start in rewritten(model, {name: BASES[name] for name in bases}).items():
            if (accuracy := judge(start)).qualified_verdict != "pass":  # then any fault would count as caught
                print(f"left out: {model.name}, {base}: {accuracy.qualified_verdict}. {accuracy.reason}")
                continue
            for kind, (group, _) in FAULTS.items():
                places = (planted(start, kind, seed) for seed in range(seeds))
                for place, after in {found[1]: found[0] for found in places if found}.items():
                    is_caught = (accuracy := judge(after)).qualified_verdict != "pass"
                    if not accuracy.outputs:
                        continue
                    counts["faults that get a caveat", bool(accuracy.caveat)] += 1
                    labels = (f"faults, {base}", f"faults in {group}")
                    counts.update((label, is_caught) for label in ("faults", *labels))
                    if not is_caught:
                        error = f"{accuracy.worst_rel_l2:.1e}"
                        print(f"missed: {model.name}, {base}, {kind} at {place}: off by {error}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*")
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--bases", nargs="+", choices=BASES, default=list(BASES))
    options, counts, began = parser.parse_args(), Counter(), time.perf_counter()
    samples = [f"sample:{name}" for name in ("attention", "decoder", "detector")]
    for model in options.models or [*samples, *small_models()]:
        measure(wb.load(model), options.bases, options.seeds, counts)
    for label in sorted({label for label, _ in counts}):
        good, total = counts[label, True], counts[label, True] + counts[label, False]
        print(f"{good:4} of {total:4}  {good / total:6.1%}  {label}")
    print(f"{time.perf_counter() - began:.0f} s")


if __name__ == "__main__":
    main()
