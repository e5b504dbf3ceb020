"""Bad input gets one line that names the cause, whichever way it comes in."""

import io
import os
import pickle
import random
import zipfile

import numpy as np
import onnx
import pytest

import workbench as wb
from tests.helpers import op_types, parse
from workbench.cli import main
from workbench.measure import memory, user_inputs
from workbench.measure.inputs import InputMaker

LAYER = "g (float[n,32] x) => (float[n,32] y) { [pick] a = Gather<axis=1>(x, i)  [mix] y = MatMul(a, w) }"
TENSORS = {"w": np.eye(32, dtype=np.float32), "i": np.arange(32)[::-1]}


def proto():
    return parse(LAYER, **TENSORS).to_proto()


@pytest.mark.parametrize(
    "line",
    [
        "inspect MODEL",
        "optimize MODEL -o out.onnx",
        "compare sample:detector MODEL",
        "sweep MODEL --pass flash-decoding:splits=1/2",
        "tune MODEL -o out.onnx",
        "diagnose MODEL",
        "profile MODEL",
        "report MODEL -o out.html",
        "check MODEL --target cann",
        "kernels -o out --model MODEL",
    ],
    ids=lambda line: line.split()[0],
)
def test_every_command_names_a_file_that_is_no_model(line, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "MODEL").write_bytes(pickle.dumps({}, 5))
    assert main(line.split()) == 2
    (message,) = capsys.readouterr().err.splitlines()
    assert "such as a PyTorch checkpoint" in message
    assert os.listdir() == ["MODEL"]  # noqa: PTH208


@pytest.mark.parametrize(
    ("entries", "content", "cause"),
    [
        ({"location": "../w"}, bytes(4096), "outside its folder"),
        ({"location": "/w"}, bytes(4096), "outside its folder"),
        ({"offset": "-8"}, bytes(4096), "offset must be non-negative"),
        ({"length": "8"}, bytes(4096), "holds 8 bytes of w, which needs 4,096"),
        ({}, b"", "truncated: it has 0 bytes"),
        ({}, b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_external_data_that_cannot_be_right(tmp_path, entries, content, cause):
    weight = (model := proto()).graph.initializer[0]
    weight.ClearField("raw_data")
    weight.data_location = onnx.TensorProto.EXTERNAL
    for key, value in ({"location": "w"} | entries).items():
        weight.external_data.add(key=key, value=value)
    (tmp_path / "w").write_bytes(content)
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(wb.WorkbenchError, match=cause):
        wb.load(tmp_path / "model.onnx")


@pytest.mark.parametrize(
    ("rest", "cause"),
    [
        (
            "{ y = If(c) <then_branch = t () => (float a) { a = Neg(y) },"
            " else_branch = e () => (float b) { b = Neg(x) }> }",
            "its graph has a cycle",
        ),
        (
            '{ y = l.F(x) } <domain: "l", opset_import: ["l": 1]> F (a) => (b) { b = l.F(a) }',
            "F calls itself",
        ),
        (
            '{ y = l.F(x, x) } <domain: "l", opset_import: ["": 18]> F (a) => (b) { b = Neg(a) }',
            "more inputs",
        ),
        ('{ y = Softmax<axis = "last">(x) }', "axis as STRING, where Softmax takes INT"),
        ("<float[3] w = {1, 2}> { y = Add(x, w) }", "the tensor 'w' do not fit"),
    ],
    ids=lambda value: "" if "{" in value else value,
)
def test_graphs_that_cannot_be_right(rest, cause):
    with pytest.raises(wb.WorkbenchError, match=cause):
        parse(f'<ir_version: 10, opset_import: ["": 18, "l": 1]> g (float x, bool c) => (float y) {rest}')


def test_a_pipe_is_not_waited_for(tmp_path):
    os.mkfifo(tmp_path / "model.onnx")
    with pytest.raises(wb.WorkbenchError, match="is a pipe"):
        wb.load(tmp_path / "model.onnx")


def test_any_cut_or_changed_byte_is_refused_or_read(tmp_path):
    model = parse(LAYER.replace("32", "2"), w=np.eye(2, dtype=np.float32), i=[1, 0])
    whole, draws, refused = model.to_proto().SerializeToString(), random.Random(0), 0
    for at in range(len(whole)):
        for content in (whole[:at], whole[:at] + draws.randbytes(1) + whole[at + 1 :]):
            (tmp_path / "model.onnx").write_bytes(content)
            try:
                wb.load(tmp_path / "model.onnx").apply("gather-rewrite", "cleanup").to_proto()
            except wb.WorkbenchError:
                refused += 1
    assert len(whole) < refused < 2 * len(whole)


def test_names_that_are_not_utf_8_are_kept_as_escapes(tmp_path):
    (tmp_path / "model.onnx").write_bytes(proto().SerializeToString().replace(b"pick", b"caf\xe9"))
    tuned = wb.load(tmp_path / "model.onnx").apply("gather-rewrite")
    assert tuned.steps[0].rewritten[0].node == r"caf\xe9"
    onnx.checker.check_model(tuned.save(tmp_path / "out.onnx"))


@pytest.mark.parametrize(
    ("operator", "opset", "cause"),
    [
        ("Frobnicate", 18, "No Op registered for Frobnicate"),
        ("MatMul", 99, r"opset \d+, and the model has 99"),
    ],
)
def test_what_the_runtime_lacks_is_inspected_and_rewritten_but_not_run(operator, opset, cause):
    model = parse(LAYER.replace("MatMul", operator), opset=opset, **TENSORS)
    assert wb.inspect(model).summary.operators[operator] == 1
    tuned = model.apply("llm-decode")
    assert op_types(tuned) == ["Slice", operator]
    with pytest.raises(wb.RunError, match=cause):
        wb.session(tuned, "cpu")


KINDS = "g (seq(float[k]) items, string[2] words, bool flag, float z) => (float y) { y = Neg(z) }"


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"Z": 1}, "Did you mean 'z'"),
        ({"z": 1j}, "holds complex128"),
        ({"z": [1]}, r"has shape \[1\]"),
        ({"flag": 2}, "takes bool"),
        ({"items": 3}, "is a sequence"),
        ({"items": [["a"]]}, "takes float32"),
    ],
)
def test_inputs_of_the_wrong_name_type_or_shape(given, cause):
    with pytest.raises(wb.WorkbenchError, match=cause):
        user_inputs.read(given, parse(KINDS).ir)


def test_inputs_as_python_writes_them():
    given = {"items": [[1, 2], [3]], "words": np.array(["é".encode(), b"b"]), "flag": 1, "z": 2}
    read = user_inputs.read(given, parse(KINDS).ir)
    assert [item.dtype for item in read["items"]] == [np.float32] * 2
    assert (read["words"].tolist(), read["flag"].dtype, read["z"].shape) == (["é", "b"], bool, ())


def test_an_archive_that_claims_more_than_any_memory(tmp_path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": (2**55,)})
    with zipfile.ZipFile(tmp_path / "inputs.npz", "w") as archive:
        archive.writestr("z.npy", header.getvalue())
    with pytest.raises(wb.WorkbenchError, match="do not fit in memory"):
        user_inputs.read(tmp_path / "inputs.npz", parse(KINDS).ir)


def test_sizes_beyond_a_containers_memory_are_refused(tmp_path, monkeypatch):
    (limit := tmp_path / "memory.max").write_text("1000000000\n")
    monkeypatch.setattr(memory, "_CONTAINER_LIMITS", [limit])
    decoder = wb.load("sample:decoder")
    static = decoder.apply("static-cache:max_length=1000000")
    for attempt, cause in [
        (lambda: wb.make_inputs(decoder, {"past_sequence_length": 10**6}), "take 2.1 GB, too much for 1 GB"),
        (lambda: InputMaker(decoder).sets(decoder, {"sequence_length": 8000}, None), "layer0_scores"),
        (lambda: wb.make_inputs(static), "smaller max_length"),
        (lambda: wb.generate(static, [[1]]), "smaller max_length"),
    ]:
        with pytest.raises(wb.WorkbenchError, match=cause):
            attempt()
