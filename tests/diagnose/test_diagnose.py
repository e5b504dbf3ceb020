"""Faults planted where a plain walk through the graph would name the wrong node, or none."""

import json
import runpy
import weakref

import numpy as np
import onnx
import pytest

import workbench as wb
from tests.diagnose.planting import body, diagnose, stack, weights
from tests.helpers import parse
from workbench.measure import stepping

pytestmark = pytest.mark.usefixtures("in_process")
HEAD = "g (float[4, 16] x) => (float[4, 16] y)"


@pytest.mark.hub
def test_one_wrong_weight_deep_in_minilm(tmp_path):
    model, culprit = (
        wb.load("hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx"),
        "/encoder/layer.4/output/dense/MatMul",
    )
    proto = model.to_proto()
    name = next(node.input[1] for node in proto.graph.node if node.name == culprit)
    stored = next(tensor for tensor in proto.graph.initializer if tensor.name == name)
    weight = onnx.numpy_helper.to_array(stored).copy()
    weight[700, 200] += 2
    stored.raw_data = weight.tobytes()

    found = diagnose(model, wb.load(proto).apply("fuse"), dims={"sequence_length": 24}, cut_out=tmp_path)
    assert (found.verdict, found.first_divergence, found.accuracy.first_divergence) == (
        "fail",
        culprit,
        culprit,
    )
    assert f"{name} differs from the original's in 1 of 589,824 elements" in found.divergence.explanation
    assert (found.cut_out.after_nodes, found.cut_out.reproduces) == (1, True)


def test_every_tensor_is_compared_and_the_result_goes_to_json():
    found = diagnose(stack(), stack(wrong_at=5), dims={"rows": 3})
    assert (found.first_divergence, found.first_nonfinite, found.dims) == ("h_product5", None, {"rows": 3})
    assert [tensor.differs for tensor in found.tensors] == [False] * 10 + [True] * 7
    assert json.loads(json.dumps(found.to_dict(), allow_nan=False))["first_divergence"] == "h_product5"
    assert diagnose(stack(), stack(wrong_at=5), tolerance=0.9).first_divergence is None


def test_the_cut_out_shows_the_fault_with_onnx_runtime_alone(tmp_path, capsys):
    found = diagnose(stack(), stack(wrong_at=5), cut_out=tmp_path)
    for name in ("before.onnx", "after.onnx"):
        onnx.checker.check_model(tmp_path / name, full_check=True)
        assert [node.name for node in onnx.load(tmp_path / name).graph.node] == ["h_product5"]
    runpy.run_path(tmp_path / "reproduce.py")
    assert f"relative L2 error: {found.tensors[10].rel_l2:.1e}" in capsys.readouterr().out
    again = diagnose(tmp_path / "before.onnx", tmp_path / "after.onnx", inputs=tmp_path / "inputs.npz")
    assert again.first_divergence == "h_product5"


def test_a_cut_out_replaces_none_of_the_users_files(tmp_path):
    mine = stack().save(tmp_path / "before.onnx")
    with pytest.raises(wb.WorkbenchError, match="holds other files"):
        diagnose(mine, stack(wrong_at=1), cut_out=tmp_path)
    assert list(tmp_path.iterdir()) == [mine]


def test_an_fp16_overflow_is_named_and_cut_out(tmp_path):
    """The quotient is back in range, so on the CPU, which computes in fp32, the outputs are right."""
    wide = parse(
        f"{HEAD} {{ p = MatMul(x, w)  [square] s = Mul(p, p)  y = Div(s, p) }}", w=np.eye(16, dtype="f") * 2
    )
    narrow = parse(
        f"{HEAD} {{ h = Cast<to = 10>(x)  p = MatMul(h, w)  [square] s = Mul(p, p) "
        "d = Div(s, p)  y = Cast<to = 1>(d) }",
        w=np.eye(16, dtype="e") * 2,
    )
    inputs = {"x": np.full((4, 16), 200.0)}
    found = diagnose(wide, narrow, inputs=inputs, cut_out=tmp_path)
    assert (found.verdict, found.first_divergence, found.first_nonfinite) == ("fail", "square", "square")
    assert "reach 160,000" in found.nonfinite.explanation
    assert found.cut_out.reproduces
    alone = diagnose(narrow, inputs=inputs)
    assert (alone.verdict, alone.first_nonfinite) == ("fail", "square")
    assert diagnose(narrow, inputs={"x": inputs["x"] / 2}).verdict == "pass"


MASKED = "[mask] m = Where(keep, zero, low)  [masked] s = Add(x, m)  [softmax] p = Softmax(s)"


@pytest.mark.parametrize(
    ("nodes", "keep", "verdict", "node"),
    [
        (f"{MASKED}  y = Neg(p)", np.arange(16) < 9, "pass", None),
        (f"{MASKED}  y = Neg(p)", np.zeros(16, bool), "fail", "softmax"),
        (f"{MASKED}  n = IsNaN(p)  y = Where(n, zero, p)", np.zeros(16, bool), "pass", "softmax"),
        (f"{MASKED}  r = Relu(x)  [log] l = Log(r)  y = Mul(l, p)", np.arange(16) < 9, "fail", "log"),
    ],
)
def test_one_model_alone_is_searched_for_nan_but_a_mask_is_none(nodes, keep, verdict, node, tmp_path):
    model = parse(f"{HEAD} {{ {nodes} }}", keep=keep, zero=np.float32(0), low=np.float32(-np.inf))
    found = diagnose(model, cut_out=tmp_path)
    assert (found.verdict, found.first_nonfinite) == (verdict, node)
    assert (found.cut_out and (found.cut_out.after_nodes, found.cut_out.reproduces)) == (
        (1, True) if verdict == "fail" else None
    )


def test_nan_in_both_models_is_still_traced():
    model = parse(f"{HEAD} {{ a = Abs(x)  n = Neg(a)  [root] r = Sqrt(n)  y = Tanh(r) }}")
    found = diagnose(model, model)
    assert (found.verdict, found.first_nonfinite) == ("error", "root")


def test_a_merged_decoder_is_entered_by_the_branch_that_fails():
    def merged(wrong_at):
        branches = (
            f"then_branch = one () => (float[4, 16] h1) {{ {body(2).replace('[h_', '[then_')} }},"
            f"else_branch = two () => (float[4, 16] h5) {{ {body(6)} }}"
        )
        head = "g (float[4, 16] x, bool[1] flag) => (float[4, 16] y)"
        return parse(f"{head} {{ [choice] y = If<{branches}>(flag) }}", **weights(6, wrong_at))

    assert diagnose(merged(None), merged(1)).first_divergence == "then_product1"
    assert diagnose(merged(None), merged(4)).first_divergence == "h_product4"  # only on the second input set


@pytest.mark.parametrize(
    "changed",
    ["t = Mul(x, two)  u = Div(t, two)", "t = Transpose(x)  u = Transpose(t)"],
    ids=["scale", "layout"],
)
def test_a_name_that_has_changed_its_meaning_is_not_blamed(changed):
    def model(start, wrong_at):
        nodes = f"[first] {start}  {body(3, source='u')}  y = Neg(h2)"
        return parse(f"{HEAD} {{ {nodes} }}", two=np.float32(2), **weights(3, wrong_at))

    found = diagnose(model("t = Neg(x)  u = Neg(t)", None), model(changed, 2))
    assert found.first_divergence == "h_product2"
    assert any(note.startswith("first differs earlier") for note in found.notes)


def test_a_mask_that_every_layer_reads_is_not_blamed():
    def model(keep, fill, wrong_at):
        layers = "".join(
            f"[product{i}] p{i} = MatMul(h{i}, w{i})  s{i} = Add(p{i}, m)  h{i + 1} = Softmax(s{i})\n"
            for i in range(3)
        )
        nodes = f"h0 = Neg(x)  {keep}  {layers}  y = Neg(h3)"
        constants = {"seen": np.arange(16) < 9, "hidden": np.arange(16) >= 9, "zero": np.float32(0)}
        return parse(f"{HEAD} {{ {nodes} }}", fill=np.float32(fill), **constants, **weights(3, wrong_at))

    before = model("k = Not(hidden)  m = Where(k, zero, fill)", -1e4, None)
    for wrong_at in (0, 2):
        after = model("k = Not(seen)  m = Where(k, fill, zero)", -3e38, wrong_at)
        assert diagnose(before, after).first_divergence == f"product{wrong_at}"


def test_models_that_share_no_names_are_paired_by_structure(tmp_path):
    found = diagnose(stack(), stack(wrong_at=5, stem="other").apply("fp16"), cut_out=tmp_path)
    assert found.first_divergence == "other_product5"
    assert [t.before_node for t in found.tensors if t.node == "other_tanh7"] == ["h_tanh7"]
    assert found.cut_out.reproduces


def test_a_wrong_shape_is_found_before_the_node_that_fails_on_it():
    text = HEAD + " {{ a = Abs(x)  [turn] t = {}(a)  y = Add(t, x) }}"
    open_head = text.replace("float[4, 16]", "float[rows, columns]")
    found = diagnose(
        *(parse(open_head.format(op)) for op in ("Neg", "Transpose")), dims={"rows": 4, "columns": 16}
    )
    assert (found.verdict, found.first_divergence) == ("fail", "turn")
    assert any("ended early" in note for note in found.notes)


def test_sequences_pass_from_piece_to_piece(monkeypatch):
    monkeypatch.setattr(stepping, "PIECE_BYTES", 1)
    text = (
        HEAD + " {{ e = SequenceEmpty()  s = SequenceInsert(e, x) "
        "c = ConcatFromSequence<axis = 0>(s)  [last] y = {}(c) }}"
    )
    assert diagnose(parse(text.format("Abs")), parse(text.format("Neg"))).first_divergence == "last"


def test_memory_is_bounded_by_the_piece_and_not_by_the_model(monkeypatch):
    megabyte, count = 1 << 20, 60
    nodes = "".join(f"h{i + 1} = Neg(h{i})\n" for i in range(count))
    model = parse(f"g (float[{megabyte // 4}] h0) => (float[{megabyte // 4}] h{count}) {{ {nodes} }}")
    monkeypatch.setattr(stepping, "PIECE_BYTES", 4 * megabyte)
    run, alive, most = stepping.tensors.run, [], 0

    def watched(session, feed):
        nonlocal most
        results = run(session, feed)
        alive.extend(map(weakref.ref, results.values()))
        most = max(most, sum(one() is not None for one in alive))
        return results

    monkeypatch.setattr(stepping.tensors, "run", watched)
    assert len(diagnose(model, model).compared) == count
    assert most < count / 4  # of the twice as many that the two models make
