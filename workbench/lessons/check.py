"""The checks of the lessons' exercises, which judge what an answer does and not how it is written."""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import onnx_ir as ir

from workbench.graph import walk
from workbench.graph.arrays import Array
from workbench.graph.facts import Facts
from workbench.jobs.compare import compare
from workbench.lessons.grading import Grade, Unmet, judge, require, written
from workbench.lessons.models import build, run
from workbench.model import Model
from workbench.passes import FlashDecoding
from workbench.passes.base import Pass
from workbench.reports.sentences import size


def recipe(mine: object) -> Grade:
    """Lesson 1."""

    def passes_on(node: str) -> list[Pass]:
        steps = _rewritten_model(mine).steps
        return [step.applied for step in steps if any(item.node == node for item in step.rewritten)]

    def first_is_split() -> None:
        splits = [one.splits for one in passes_on("layer0_softmax") if isinstance(one, FlashDecoding)]
        require(splits, "No flash-decoding pass rewrote it.")
        require(splits == [4], f"The pass that rewrote it has splits={splits[0]}.")

    def second_is_kept() -> None:
        passes = passes_on("layer1_softmax")
        require(not passes, f"It was rewritten by {', '.join(map(str, passes))}.")

    def exact() -> None:
        lossy = [step.name for step in _rewritten_model(mine).steps if step.lossy]
        require(not lossy, f"These passes change its results: {', '.join(lossy)}.")

    return judge(
        {
            "the keys of the first layer's attention are cut into four parts": first_is_split,
            "the second layer's attention is not rewritten": second_is_kept,
            "no pass is lossy": exact,
        }
    )


def merge(function: Callable[[Any, Any], Any]) -> Grade:
    """Lesson 2."""
    masked = (0.0, -np.inf)

    def gives(a: tuple[float, float], b: tuple[float, float]) -> None:
        total = np.logaddexp(a[1], b[1])
        expected = (np.exp(a[1] - total) * a[0] + np.exp(b[1] - total) * b[0], total)
        call = f"merge({written(a)}, {written(b)})"
        try:
            got = function(tuple(np.array(a)), tuple(np.array(b)))
        except OverflowError:
            raise Unmet(f"{call} overflowed. Subtract the larger log-sum-exp before you use exp.") from None
        seen = f"{call} gave {written(got)}"
        require(np.shape(got) == (2,), f"{seen}. Return two values: the output and the log-sum-exp.")
        require(np.allclose(got, expected, rtol=1e-7, atol=1e-7), f"{seen}, and not {written(expected)}.")

    def in_both_orders(*pairs: tuple[tuple[float, float], tuple[float, float]]) -> Callable[[], None]:
        def attempt() -> None:
            for a, b in pairs:
                gives(a, b)
                gives(b, a)

        return attempt

    return judge(
        {
            "it gives the output and the log-sum-exp of all the keys": in_both_orders(
                ((10.0, 1.0), (20.0, 2.0)), ((-3.0, 0.5), (7.0, 0.5)), ((1.5, -4.0), (-2.0, 3.0))
            ),
            "very large and very small scores do no harm": in_both_orders(
                ((10.0, 1000.0), (20.0, 1001.0)),
                ((10.0, -1000.0), (20.0, -1001.0)),
                ((10.0, 0.0), (20.0, 1000.0)),
            ),
            "a masked part changes nothing, whether it is first or second": in_both_orders(
                ((10.0, 2.0), masked), ((10.0, -1000.0), masked)
            ),
        }
    )


def view(function: Callable[[Array], Any], wanted: list[int]) -> Grade:
    """Lesson 3."""

    def result(x: Array) -> Array:
        got = function(x)
        require(isinstance(got, np.ndarray), f"view(x) gave {written(got)}. Return a NumPy array.")
        return np.asarray(got)

    def picks() -> None:
        for start in (0, 100):
            x = np.arange(start, start + 24, dtype=np.float32)
            expected, got = x[wanted], result(x).ravel()
            seen = f"For x = {start}, {start + 1}, … it gave {written(got)}, and not {written(expected)}."
            require(np.array_equal(got, expected), seen)

    def shares() -> None:
        x = np.arange(24, dtype=np.float32)
        got = result(x)
        require(np.array_equal(x, np.arange(24)), "It changed the elements of x.")
        require(np.shares_memory(got, x), "It gave a copy. A list of indices copies, and so can ravel().")

    return judge({"it picks the wanted elements, in order": picks, "it is a view of x": shares})


def unpack(function: Callable[[list[int], int], Any]) -> Grade:
    """Lesson 4."""

    def at(bits: int) -> None:
        for packed in ([163], [228, 15, 200], list(range(256))):
            expected = [byte >> shift & (2**bits - 1) for byte in packed for shift in range(0, 8, bits)]
            got, call = function(list(packed), bits), f"unpack({written(packed)}, {bits})"
            require(isinstance(got, Iterable), f"{call} gave {written(got)}. Return a list of numbers.")
            got = list(got)
            require(
                np.array_equal(got, expected), f"{call} gave {written(got)}, and not {written(expected)}."
            )

    counts = {4: "two numbers", 2: "four numbers", 8: "one number"}
    return judge(
        {f"at {bits} bits, a byte holds {n}": functools.partial(at, bits) for bits, n in counts.items()}
    )


def small_and_close(mine: object, embed: Callable[[Model], Array], original: Array) -> Grade:
    """Lesson 5."""

    def small() -> None:
        file_size = _rewritten_model(mine).to_proto().ByteSize()
        require(file_size < 40e6, f"It has {size(file_size)}.")

    def close() -> None:
        cosine = (embed(_rewritten_model(mine)) * original).sum(axis=1).min()
        require(cosine >= 0.999, f"The lowest is {cosine:.4f}.")

    return judge({"the file is under 40 MB": small, "every vector keeps a cosine of 0.999": close})


def float16(mine: object, inputs: Mapping[str, Array]) -> Grade:
    """Lesson 6."""

    def passes() -> None:
        model = _rewritten_model(mine)
        accuracy = compare(model.original, model, provider="cpu", inputs=inputs, seconds=0).accuracy
        require(accuracy.verdict == "pass", accuracy.reason)

    def converted() -> None:
        model = _rewritten_model(mine).ir
        facts, layers = Facts(model), [node for node in model.graph if not walk.is_op(node, "Cast")]
        kept = [str(node.name) for node in layers if facts.dtype(node.outputs[0]) != ir.DataType.FLOAT16]
        require(len(kept) <= 2, f"These are in float32: {', '.join(kept)}.")

    return judge({"the verdict is pass": passes, "at most two layers stay in float32": converted})


def division(name: str) -> Grade:
    """Lesson 7, for the registered pass of this name."""

    def applied(divisor: Array) -> tuple[Model, bool]:
        """x / divisor after the pass, and whether every bit of the result is as it was."""
        kind = {"float32": "float", "float64": "double"}.get(divisor.dtype.name, divisor.dtype.name)
        before = build(f"g ({kind}[500, 2] x) => ({kind}[500, 2] y) {{ y = Div(x, c) }}", c=divisor)
        after, x = before.apply(name), np.arange(1000, dtype=divisor.dtype).reshape(500, 2)
        return after, np.array_equal(run(before, x=x), run(after, x=x), equal_nan=True)

    def rewrites(*divisors: Any) -> None:
        for divisor in divisors:
            after, same = applied(np.asarray(divisor))
            operators = [node.op_type for node in after.ir.graph]
            require("Div" not in operators, f"x / {written(divisor)} in {divisor.dtype} is still a Div.")
            require(same, f"x / {written(divisor)} gives other results after the pass.")

    def declines(*divisors: Any) -> None:
        for divisor in divisors:
            (after, same), case = applied(np.asarray(divisor)), f"x / {written(divisor)}"
            require(same, f"{case} gives other results after the pass.")
            reasons = [item.reason.strip() for item in after.steps[0].declined]
            require(any(reasons), f"It gives no reason for {case}. To decline, match returns a sentence.")

    single, double = np.float32, np.float64
    return judge(
        {
            "divisions by powers of two are rewritten": lambda: rewrites(
                single(8), single(-0.25), single(1024), double(2), np.array([2, 0.5], single)
            ),
            "other floats are declined, with a reason": lambda: declines(
                *map(single, (3, 10, 6, 0.1, -7, 2.0000002)), double(10), np.array([2, 3], single)
            ),
            "so is a power of two whose reciprocal overflows": lambda: declines(single(2.0**-140)),
            "so are integers": lambda: declines(np.int64(8), np.int32(2)),
        }
    )


def traffic(function: Callable[[list[tuple[str, list[str]]], list[str]], Any]) -> Grade:
    """Lesson 8. A step is written as its result's letter, followed by those of its inputs."""

    def counts(*cases: tuple[str, str, int]) -> Callable[[], None]:
        def attempt() -> None:
            for text, needed, expected in cases:
                steps = [(result, inputs) for result, *inputs in map(list, text.split())]
                got, call = function(list(steps), list(needed)), f"tensors_moved({steps}, {list(needed)})"
                require(np.array_equal(got, expected), f"{call} gave {written(got)}, and not {expected}.")

        return attempt

    return judge(
        {
            "results that stay inside the region cost nothing": counts(("ax ba yb", "y", 2)),
            "each input is read once, however often it is used": counts(("axw yax", "y", 3), ("yxx", "y", 2)),
            "each result that is needed later is written": counts(("ax ya", "ay", 3), ("ax bw", "ab", 4)),
        }
    )


def _rewritten_model(mine: object) -> Model:
    if not isinstance(mine, Model):
        raise Unmet(f"mine is {written(mine)}, and not a model. Set it to the result of apply.")
    require(mine.steps, "No pass was applied to mine. Set it to the result of apply.")
    return mine
