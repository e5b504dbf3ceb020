"""Whole graphs, before and after."""

import numpy as np
import onnx
import pytest

import workbench as wb
from tests.helpers import op_types, outline, parse, run
from tests.zero_point.stock import both_runs

END = 2**63 - 1


def gather(shape, indices, axis=0, op="Gather", dtype="float", rank=None, **versions):
    indices = np.asarray(indices, getattr(indices, "dtype", np.int64))
    if rank is None:
        rank = indices.ndim + (len(shape) - 1 if op == "Gather" else 0)
    sizes, result = ",".join(map(str, shape)), f"[{','.join('?' * rank)}]" if rank else ""
    node = f"[pick] y = {op}<{'batch_dims' if op == 'GatherND' else 'axis'}={axis}>(x, i)"
    return parse(f"g ({dtype}[{sizes}] x) => ({dtype}{result} y) {{ {node} }}", i=indices, **versions)


def rewritten(model, count=1, **feed):
    """The model after the pass, once it has been seen to give the same bits."""
    tuned = model.apply("gather-rewrite")
    assert len(tuned.steps[0].rewritten) == count, tuned.steps[0].declined
    for value in model.ir.graph.inputs:
        shape = [size if isinstance(size, int) else 7 for size in value.shape]
        feed.setdefault(value.name, np.arange(np.prod(shape)).reshape(shape).astype(value.dtype.numpy()))
    for outputs in both_runs(tuned, **feed):
        for got, want in zip(outputs, run(model, **feed), strict=True):
            np.testing.assert_array_equal(got, want, strict=True)
    return tuned


def reason(model):
    tuned = model.apply("gather-rewrite")
    assert tuned.ir is model.ir
    (declined,) = tuned.steps[0].declined
    return declined.reason


@pytest.mark.parametrize(
    ("shape", "indices", "axis", "graph"),
    [
        ([3, 4], [0, 1, 2, 3], 1, ["y = Identity(x)"]),
        ([3, 9], [1, 3, 5, 7], 1, ["y = Slice(x, [1], [8], [1], [2])"]),
        ([3, 4], [3, 2, 1, 0], -1, [f"y = Slice(x, [3], [{-END}], [1], [-1])"]),
        ([3, 4], -1, 0, ["t0 = Slice(x, [2], [3], [0])", "y = Squeeze(t0, [0])"]),
        ([3, "n"], [-2, -1], 1, [f"y = Slice(x, [-2], [{END}], [1])"]),
        ([3, "n"], [0, 1, 2], 1, ["y = Slice(x, [0], [3], [1])"]),
        ([3, 4], [], 1, ["y = Slice(x, [0], [0], [1])"]),
        ([3, 1], [0, 0, 0], 1, ["y = Expand(x, [1, 3])"]),
        ([6], [[0, 1, 2], [3, 4, 5]], 0, ["y = Reshape(x, [2, 3])"]),
        ([6], [[0, 3], [1, 4], [2, 5]], 0, ["t0 = Reshape(x, [2, 3])", "y = Transpose<perm=[1, 0]>(t0)"]),
        (
            [20],
            [[12, 13, 14], [17, 18, 19]],
            0,
            ["t0 = Reshape(x, [4, 5])", "y = Slice(t0, [2, 2], [4, 5], [0, 1])"],
        ),
        (
            ["n", 6, 5],
            [0, 3, 1, 4, 2, 5],
            1,
            [
                "t0 = Reshape(x, [0, 2, 3, 5])",
                "t1 = Transpose<perm=[0, 2, 1, 3]>(t0)",
                "y = Reshape(t1, [0, 6, 5])",
            ],
        ),
        (
            [4],
            [0, 0, 1, 1] * 2 + [2, 2, 3, 3] * 2,
            0,
            ["t0 = Reshape(x, [2, 1, 2, 1])", "t1 = Expand(t0, [2, 2, 2, 2])", "y = Reshape(t1, [16])"],
        ),
        (
            [5],
            [4, 0, 1, 2, 3],
            0,
            ["t0 = Slice(x, [4], [5], [0])", "t1 = Slice(x, [0], [4], [0])", "y = Concat<axis=0>(t0, t1)"],
        ),
    ],
)
def test_the_shortest_chain(shape, indices, axis, graph):
    tuned = rewritten(gather(shape, indices, axis))
    assert outline(tuned) == graph
    assert "i" not in tuned.ir.graph.initializers


GRID = np.arange(48).reshape(6, 8)


@pytest.mark.parametrize(
    ("length", "indices", "slices"),
    [
        (48, np.roll(GRID, (2, 3), (0, 1)), 4),
        (48, np.roll(GRID, (2, 3), (0, 1)).ravel(), 4),
        (48, np.roll(GRID, 1, 1), 2),
        (8, np.pad(np.arange(8), 3, "reflect"), 3),
        (8, np.pad(np.arange(8), 3, "edge"), 3),
        (16000, np.arange(0, 15601, 160)[:, None] + np.arange(400), 6),
        (48, np.lib.stride_tricks.sliding_window_view(GRID, (3, 3)), 9),
        (8, [0, 1, 3, 4, 6, 7], 3),
    ],
    ids=[
        "roll 2-D",
        "flat roll 2-D",
        "rolled rows",
        "reflect",
        "edge",
        "frames",
        "patches",
        "short last row",
    ],
)
def test_a_few_slices_and_a_concat(length, indices, slices):
    ops = op_types(rewritten(gather([2, length], indices, 1)))
    assert "Concat" in ops
    assert ops.count("Slice") <= slices


@pytest.mark.parametrize(
    ("shape", "indices", "axis", "words"),
    [
        ([3, 8], [1, 3, 5, 7], 1, "every 2nd column from 1: Slice"),
        ([3, 8], 1, 0, "row 1: Slice, Squeeze"),
        ([1, 4, 2, 2], [0, 1, 2, 3], 1, "every channel in order: dropped"),
        ([4], [2, 3, 0, 1], 0, "the elements rolled to start at 2: Reshape, Slice, Reshape"),
        ([5], [2, 3, 4, 0, 1], 0, "the elements rolled to start at 2: Slice, Concat of 2 such"),
    ],
)
def test_rewrites_are_reported_in_words(shape, indices, axis, words):
    (rewrite,) = rewritten(gather(shape, indices, axis)).steps[0].rewritten
    assert (rewrite.node, rewrite.description) == ("pick", words)


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (gather([9], [5, 0, 3, 1, 8, 2, 7]), "no regular pattern"),
        (gather([4], [2, 3, 4]), "Index 4 is out of range"),
        (gather([4], -5), "Index -5 is out of range"),
        (gather([0], 0), "out of range"),
        (gather([4], [0], axis=1), "does not exist"),
        (gather([4], np.zeros((2, 0), np.int64)), "no indices"),
        (gather([4], np.zeros(1, np.float32)), "float32"),
        (gather([99], np.arange(50)[:, None] + np.arange(50)), "more than 16 slices"),
        (gather([40], np.arange(40)[::-1], opset=9), "opset 10"),
        (gather([4], [1, 1], dtype="bfloat16"), "bfloat16"),
        (gather([4], [1, 1], opset=7), "Expand"),
        (gather([512], np.arange(512).reshape([2] * 9).T.ravel()), "rank 9"),
        (gather([2, 2], [[0, 1], [1, 0]], 1, "GatherElements"), "row to row"),
        (gather([1, 2], [[0, 1], [0, 1]], 1, "GatherElements"), "larger"),
        (gather([2, 2], [[0], [1]], 1, "GatherND"), "batch to batch"),
        (gather(["n", 2], [[0, 1]], 0, "GatherND"), "fix-dims"),
        (gather([3, 2], [[0, 2]], 0, "GatherND"), "out of range"),
        (parse("g (float[4] x, int64[2] i) => (float[2] y) { y = Gather(x, i) }"), "not constant"),
        (parse("g (float[4] x, int64[2] i) => (float[2] y) { y = Gather(x, i) }", i=[0, 1]), "override"),
    ],
    ids=lambda given: given if isinstance(given, str) else "",
)
def test_declined(model, words):
    assert words in reason(model)


def test_only_a_concat_is_warned_of():
    assert "slower" in rewritten(gather([5], [4, 0, 1, 2, 3])).steps[0].notes[0]
    assert not rewritten(gather([5], [1, 2, 3])).steps[0].notes


def test_skip():
    step = gather([4], [1, 2]).apply(wb.GatherRewrite(skip=["pick"])).steps[0]
    assert (len(step.rewritten), [item.node for item in step.declined]) == (0, ["pick"])


def test_reading_sizes_makes_one_note_and_no_change():
    model = parse(
        "g (float[n,4] x) => (int64 a, int64 b) { s = Shape(x)  a = Gather(s, zero)  b = Gather(s, one) }",
        zero=0,
        one=1,
    )
    step = model.apply("gather-rewrite").steps[0]
    assert (step.rewritten, step.declined) == ((), ())
    assert "(2)" in step.notes[0]


@pytest.mark.parametrize("dtype", ["float16", "double", "int8", "uint64", "bool"])
def test_types(dtype):
    rewritten(gather([2, 8], np.repeat([7, 3, 5, 1], 2), 1, dtype=dtype))


def test_strings():
    x = np.array(list("abcdefgh"), object)
    rewritten(gather([8], np.repeat([7, 3, 5, 1], 2), dtype="string"), x=x)


def test_axes_are_merged_to_stay_within_the_rank_that_cuda_takes():
    tuned = rewritten(gather([2, 2, 2, 16, 2, 3], np.arange(16).reshape(2, 2, 2, 2).T.ravel(), 3))
    (transpose,) = (node for node in tuned.ir.graph if node.op_type == "Transpose")
    assert len(transpose.attributes.get_ints("perm")) == 6


@pytest.mark.parametrize(("axis", "indices"), [(1, 2), (-1, -1), (-2, [0, 2]), (1, [-1, 0, 1])])
def test_unknown_rank(axis, indices):
    model = parse(
        f"g (float[24] x, int64[n] s) => (float[?] y) {{ t = Reshape(x, s)  p = Gather<axis={axis}>(t, i)"
        "  y = Reshape(p, flat) }",
        i=indices,
        flat=[-1],
    )
    rewritten(model, s=np.array([2, 3, 4]))


def siblings(shape, *indices, opset=18):
    names = [f"y{number}" for number in range(len(indices))]
    outputs = ", ".join(
        f"float[{','.join('?' * (1 + np.ndim(i)))}] {y}" for y, i in zip(names, indices, strict=True)
    )
    nodes = " ".join(f"{name} = Gather<axis=1>(x, i{name})" for name in names)
    constants = {f"i{name}": index for name, index in zip(names, indices, strict=True)}
    return parse(f"g (float[{shape}] x) => ({outputs}) {{ {nodes} }}", opset=opset, **constants)


def test_siblings_that_partition_a_tensor_become_one_split():
    assert outline(rewritten(siblings("n,8", [[3, 4], [5, 6]], -1, [0, 1, 2]), 3)) == [
        "y2, t0.1, t0.2 = Split<axis=1>(x, [3, 4, 1])",
        "y0 = Reshape(t0.1, [0, 2, 2])",
        "y1 = Squeeze(t0.2, [1])",
    ]


@pytest.mark.parametrize("opset", [9, 12, 13, 18])
@pytest.mark.parametrize(
    ("shape", "indices", "splits"),
    [
        ("2,3", [0, 1, 2], 1),
        ("2,3", [0, 0, [0, 1], 1, [1, 2], [0, 1, 2]], 1),
        ("2,4", [0, 1, 2], 0),
        ("2,3", [[0, 1], [1, 2]], 0),
        ("2,n", [0, 1, 2], 0),
    ],
)
def test_a_split_needs_a_whole_partition(shape, indices, splits, opset):
    assert op_types(rewritten(siblings(shape, *indices, opset=opset), len(indices))).count("Split") == splits


def test_gathers_of_gathers_and_of_computed_indices():
    model = parse(
        """g (float[n,8] x) => (float[n,4] a, float[n,4] b, float[n] c) {
            r = Range(zero, four, one)  even = Mul(r, two)
            a = Gather<axis=1>(x, even)  b = Gather<axis=1>(a, r)  c = Gather<axis=1>(b, two) }""",
        zero=0,
        one=1,
        two=2,
        four=4,
    )
    tuned = rewritten(model, 3)
    assert op_types(tuned) == ["Slice", "Identity", "Slice", "Squeeze"]
    assert not tuned.apply("gather-rewrite").steps[1].rewritten


@pytest.mark.parametrize("flag", [True, False])
def test_subgraphs_and_functions(flag):
    model = parse(
        """<ir_version: 10, opset_import: ["": 18, "local": 1]>
        g (float[2,2] x, bool c) => (float[2,?] y) {
            y = If(c) <then_branch = t () => (float[2,2] a) { a = Gather(x, both) },
                       else_branch = e () => (float[2,1] b) { b = local.Last(x) }> }
        <domain: "local", opset_import: ["": 18]>
        Last (v) => (w) { i = Constant<value_ints=[-1]>()  w = Gather<axis=1>(v, i) }""",
        both=[0, 1],
    )
    assert "Gather" not in onnx.printer.to_text(
        rewritten(model, 2, c=np.array(flag)).to_proto().graph
    ).replace("Gather_", "")


def test_ir_version_3_gains_no_inputs():
    proto = rewritten(gather([2, 8], [1, 3, 5, 7], 1, opset=9, ir_version=3)).to_proto()
    assert (proto.ir_version, [value.name for value in proto.graph.input]) == (3, ["x"])


@pytest.mark.parametrize(
    ("shape", "indices", "axis", "op", "rank", "ops"),
    [
        ([2, 5], [[0, 2, 4]] * 2, -1, "GatherElements", 2, ["Slice"]),
        ([3, 5], [[4, 4], [3, 3]], 1, "GatherElements", 2, None),
        ([3, 5], [[2, 2], [1, 1]], 0, "GatherElements", 2, ["Slice", "Slice"]),
        (["n", 2], [[0, 1]] * 3, 1, "GatherElements", 2, ["Slice"]),
        ([5, 2], [[0], [2], [-1]], 0, "GatherND", 2, ["Slice"]),
        ([2, 4, 3], [[[1], [2]]] * 2, 1, "GatherND", 3, ["Slice"]),
        ([3, 3, 2], [[0, 0], [1, -2], [2, 2]], 0, "GatherND", 2, ["Reshape", "Slice"]),
        ([3, 3, 2], [1, 2], 0, "GatherND", 1, ["Reshape", "Slice", "Squeeze"]),
        ([2, 2], [[[0, 0], [1, 0]], [[0, 1], [1, 1]]], 0, "GatherND", 2, ["Transpose"]),
        ([2, 2], [[0, 0], [0, 1], [1, 0], [1, 1]], 0, "GatherND", 1, ["Reshape"]),
    ],
)
def test_gathers_in_disguise(shape, indices, axis, op, rank, ops):
    model = gather(shape, indices, axis, op, rank=rank)
    assert op_types(rewritten(model, int(ops is not None))) == (ops or [op])


def test_gather_elements_with_a_line_expanded_over_a_symbolic_batch():
    model = parse(
        """g (float[n,6] x) => (float[n,3] y) {
            batch = Shape<end=1>(x)  s = Concat<axis=0>(batch, three)  i = Expand(line, s)
            y = GatherElements<axis=1>(x, i) }""",
        three=[3],
        line=[1, 3, 5],
    )
    assert outline(rewritten(model)) == ["y = Slice(x, [1], [6], [1], [2])"]
