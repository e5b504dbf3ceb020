"""Each exercise's check, on wrong answers and on right ones that differ from the lesson's solution."""

import math

import numpy as np
import pytest

import workbench as wb
from workbench.lessons import build, check, run
from workbench.passes import PASSES


def judged(grade, hint):
    """A hint of None stands for a right answer."""
    assert grade.solved == (hint is None), grade
    assert (hint or "Solved.") in repr(grade)


@pytest.fixture(scope="module")
def decoder():
    return wb.load("sample:decoder")


FIRST_ONLY = "flash-decoding:splits=4,skip=layer1_softmax"


@pytest.mark.parametrize(
    ("passes", "hint"),
    [
        (["gather-rewrite", FIRST_ONLY], None),
        ([wb.FlashDecoding(splits=4, inline=True, skip=["layer1_softmax"]), "cleanup"], None),
        ([FIRST_ONLY, "flash-decoding"], "It was rewritten by flash-decoding"),
        (["flash-decoding:splits=2,skip=layer1_softmax", FIRST_ONLY], "splits=2"),
        (["flash-decoding:splits=4,skip=layer0_softmax"], "No flash-decoding pass rewrote it"),
        ([FIRST_ONLY, "fp16"], "change its results: fp16"),
        ([], "No pass was applied"),
    ],
)
def test_the_recipe(decoder, passes, hint):
    judged(check.recipe(decoder.apply(*passes)), hint)


def test_a_recipe_in_place_of_a_model():
    judged(check.recipe(FIRST_ONLY), "not a model")


def merged_by(total_of, exp=np.exp):
    def merge(a, b):
        total = total_of(a[1], b[1])
        return exp(a[1] - total) * a[0] + exp(b[1] - total) * b[0], total

    return merge


def shifted(a, b):
    top = max(a, b)
    return top + math.log(math.exp(a - top) + math.exp(b - top))


@pytest.mark.parametrize(
    ("merge", "hint"),
    [
        (merged_by(shifted, math.exp), None),
        (lambda a, b: np.array(merged_by(np.logaddexp)(a, b)), None),
        (merged_by(lambda a, b: a + np.log1p(np.exp(b - a))), "merge((0, -inf), (10, 2)) gave (nan, nan)"),
        (merged_by(lambda a, b: math.log(math.exp(a) + math.exp(b))), "Subtract the larger"),
        (merged_by(lambda a, b: np.log(np.exp(a) + np.exp(b))), "inf"),
        (merged_by(max), "and not (17.3106, 2.31326)"),
        (lambda a, b: merged_by(np.logaddexp)(a, b)[0], "Return two values"),
        (lambda a, b: None, "gave None"),
        (lambda a, b: a[2], "IndexError"),
    ],
)
def test_the_merge(merge, hint):
    judged(check.merge(merge), hint)


WANTED = [5, 11, 17, 3, 9, 15, 1, 7, 13]


def overwriting(x):
    x[:9] = x[WANTED]
    return x[:9]


@pytest.mark.parametrize(
    ("view", "hint"),
    [
        (lambda x: x[:18].reshape(3, 3, 2)[:, ::-1, 1].T, None),
        (lambda x: x.reshape(4, 6).T[5::-2, :3], None),
        (lambda x: x.reshape(4, 6)[:3, ::-2], "gave [5, 3, 1, 11, 9, 7, 17, 15, 13], and not [5, 11, 17,"),
        (lambda x: x.reshape(4, 6)[:3, ::-2].T.ravel(), "It gave a copy"),
        (lambda x: np.array(WANTED), "For x = 100"),
        (overwriting, "changed the elements"),
        (lambda x: WANTED, "Return a NumPy array"),
        (lambda x: x.reshape(5, 5), "cannot reshape"),
    ],
)
def test_the_view(view, hint):
    judged(check.view(view, WANTED), hint)


@pytest.mark.parametrize(
    ("unpack", "hint"),
    [
        (lambda p, n: (np.array(p)[:, None] >> np.arange(0, 8, n)).ravel() % 2**n, None),
        (lambda p, n: (b // 2**s % 2**n for b in p for s in range(0, 8, n)), None),
        (
            lambda p, n: [b >> s & 2**n - 1 for b in p for s in range(8 - n, -1, -n)],
            "[10, 3], and not [3, 10]",
        ),
        (lambda p, n: [b >> s & 2**n - 1 for s in range(0, 8, n) for b in p], "unpack([228, 15, 200], 4)"),
        (lambda p, n: [b >> s & 15 for b in p for s in range(0, 8, n)], "unpack([163], 2)"),
        (lambda p, n: None, "Return a list"),
        (lambda p, n: p >> n, "TypeError"),
    ],
)
def test_the_unpacking(unpack, hint):
    judged(check.unpack(unpack), hint)


@pytest.fixture(scope="module")
def embedder():
    """Like the lesson's model, it is a little over 80 MB, and much of that is a table that a Gather reads."""
    random = np.random.default_rng(0)
    model = build(
        "g (int64[4] ids) => (float[4, 4096] y) { rows = Gather(table, ids)  y = MatMul(rows, w) }",
        table=random.standard_normal((16500, 1024), np.float32),
        w=random.standard_normal((1024, 4096), np.float32),
    )

    def embed(model):
        vectors = run(model, ids=np.arange(4))
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    return model, embed, embed(model)


@pytest.mark.parametrize(
    ("passes", "hint"),
    [
        (["fp16", "quantize:bits=8"], None),
        (["fp16"], "It has 42"),
        (["quantize:bits=2", "fp16"], "The lowest is"),
    ],
)
def test_the_small_file(embedder, passes, hint):
    model, embed, original = embedder
    judged(check.small_and_close(model.apply(*passes), embed, original), hint)


@pytest.mark.parametrize(
    ("passes", "hint"),
    [
        (["cleanup", wb.Float16(skip=["layer5", "layer4"])], None),
        (["cleanup"], "These are in float32: layer1, layer2, layer3, layer4, layer5, layer6"),
        (["fp16:skip=layer3,skip=layer4,skip=layer5"], "in float32: layer3, layer4, layer5"),
        (["fp16:skip=layer4"], "✗ the verdict is pass"),
        ([], "No pass was applied"),
    ],
)
def test_the_float16_network(passes, hint):
    gains = [1, 30, 400, 50, 1 / 500, 1 / 500]
    body = " ".join(f"layer{n} = MatMul(layer{n - 1}, w{n})" for n in range(1, 7))
    weights = {f"w{n}": np.eye(4, dtype=np.float32) * gain for n, gain in enumerate(gains, 1)}
    network = build(f"g (float[1, 4] layer0) => (float[1, 4] layer6) {{ {body} }}", **weights)
    judged(check.float16(network.apply(*passes), {"layer0": np.ones((1, 4), np.float32)}), hint)


def is_power_of_two(c):
    return c.dtype.kind == "f" and all(math.log2(abs(v)).is_integer() for v in c.ravel().tolist())


def is_exact(c):
    return is_power_of_two(c) and np.isfinite(1 / c).all()


@pytest.mark.parametrize(
    ("takes", "refusal", "hint"),
    [
        (is_exact, "It would be rounded.", None),
        (is_exact, None, "It gives no reason for x / 3"),
        (is_exact, "", "It gives no reason"),
        (is_power_of_two, "No.", "✗ so is a power of two whose reciprocal overflows"),
        (lambda c: is_exact(c) or (c == 10).all(), "No.", "x / 10 gives other results"),
        (lambda c: is_exact(c.ravel()[:1]), "No.", "x / [2, 3] gives other results"),
        (lambda c: is_exact(c.astype(np.float32)), "No.", "✗ so are integers"),
        (lambda c: is_exact(c) and (c > 0).all(), "No.", "x / -0.25 in float32 is still a Div"),
        (lambda c: False, "No.", "is still a Div"),
        (lambda c: c.missing, "No.", "has no attribute 'missing'"),
    ],
)
def test_the_division(takes, refusal, hint, request):
    class Answer(wb.NodePass):
        name = "answer"

        def match(self, node, facts):
            divisor = facts.constant(node.inputs[1])
            return (node, divisor) if takes(divisor) else refusal

        def rewrite(self, match, edit):
            node, divisor = match
            builder = edit.before(node)
            reciprocal = builder.constant(np.asarray(1 / divisor, divisor.dtype))
            edit.replace(node.outputs[0], builder.op("Mul", reciprocal, node.inputs[0]))
            return "a Mul"

    wb.register(Answer)
    request.addfinalizer(lambda: PASSES.remove(Answer))
    judged(check.division("answer"), hint)


def reads(steps):
    return [name for _, inputs in steps for name in inputs if name not in dict(steps)]


@pytest.mark.parametrize(
    ("answer", "hint"),
    [
        (lambda steps, needed: len({*reads(steps), *needed}), None),
        (lambda steps, needed: np.float64(len(np.unique(reads(steps))) + len(needed)), None),
        (lambda steps, needed: len(reads(steps)) + len(needed), "✗ each input is read once"),
        (lambda steps, needed: len(set(reads(steps))) + 1, "✗ each result that is needed later"),
        (lambda steps, needed: len(set(reads(steps))) + len(steps), "✗ results that stay inside"),
        (lambda steps, needed: 2, "gave 2, and not 3"),
        (lambda steps, needed: None, "gave None"),
    ],
)
def test_the_traffic(answer, hint):
    judged(check.traffic(answer), hint)
