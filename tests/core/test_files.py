"""Loading and saving: ordinary files are read right, bad ones are named, and nothing is half written."""

import numpy as np
import onnx
import pytest

import workbench as wb
from tests.helpers import op_types, parse, run

WEIGHT = np.arange(1024, dtype=np.float32).reshape(32, 32)
X = np.ones((1, 32), np.float32)


def linear(weight=WEIGHT, **versions):
    return parse("g (float[1,32] x) => (float[1,32] y) { y = MatMul(x, w) }", w=weight, **versions)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00", "Git LFS pointer"),
        (b"PK\x03\x04rest of an archive", "PyTorch"),
        (b'\x02\0\0\0\0\0\0\0{"a":1}', "safetensors"),
        (b"<!DOCTYPE html><html>", "web page"),
        (b"just some words\n", "not an ONNX model"),
        (linear().to_proto().SerializeToString()[:2000], "truncated"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_no_model_is_named_for_what_it_is(tmp_path, content, cause):
    (path := tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(wb.WorkbenchError, match=cause):
        wb.load(path)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("a = Add(x, y)  y = Relu(a)", "cycle"),
        ("y = Add(x, ghost)", "'ghost', which nothing produces"),
        ("y = Add(x)", "Add needs 2"),
        ("z = Relu(x)", "nothing produces its output 'y'"),
    ],
)
def test_a_graph_that_cannot_run_is_refused(body, cause):
    with pytest.raises(wb.WorkbenchError, match=cause):
        parse(f"g (float[2] x) => (float[2] y) {{ {body} }}")


def test_other_sources_that_are_no_model(tmp_path):
    for source, cause in [
        (tmp_path, "is a folder with no ONNX file"),
        (tmp_path / "absent.onnx", "No such file"),
        ("sample:decodr", "Did you mean 'decoder'"),
        (42, "not a int"),
    ]:
        with pytest.raises(wb.WorkbenchError, match=cause):
            wb.load(source)


def test_nodes_out_of_order_are_sorted_and_namesakes_renamed():
    model = parse("g (float[2] x) => (float[2] y) { [n] y = Neg(b)  [n] b = Abs(a)  a = Relu(x) }")
    assert op_types(model) == ["Relu", "Abs", "Neg"]
    assert len({node.name for node in model.ir.graph} - {None, ""}) == 3


def test_a_path_with_spaces_other_letters_and_a_tilde(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    linear().save("~/новая папка/模型 1.onnx", external_data=True)
    assert np.array_equal(run(wb.load("~/новая папка/模型 1.onnx"), x=X)[0], X @ WEIGHT)


def test_the_callers_proto_is_neither_changed_nor_watched():
    proto = linear().to_proto()
    model = wb.load(proto)
    proto.graph.initializer[0].raw_data = bytes(WEIGHT.nbytes)
    assert np.array_equal(run(model, x=X)[0], X @ WEIGHT)


def test_ir_version_3_lists_its_initializers_again(tmp_path):
    text = "g (float[1,32] x, float[32,32] w) => (float[1,32] y) { y = MatMul(x, w) }"
    model = parse(text, opset=8, ir_version=3, w=WEIGHT)
    assert [value.name for value in model.ir.graph.inputs] == ["x"]
    onnx.checker.check_model(path := model.save(tmp_path / "old.onnx"))
    assert [value.name for value in onnx.load(path).graph.input] == ["x", "w"]


def test_external_data_follows_the_model_to_another_folder(tmp_path):
    source = linear().save(tmp_path / "a" / "model.onnx", external_data=True)
    copy = wb.load(source).save(tmp_path / "b" / "copy.onnx")
    assert sorted(path.name for path in copy.parent.iterdir()) == ["copy.onnx", "copy.onnx.data"]
    assert np.array_equal(onnx.numpy_helper.to_array(onnx.load(copy).graph.initializer[0]), WEIGHT)


def test_a_live_model_keeps_its_weights_when_its_files_are_saved_over(tmp_path):
    path = linear().save(tmp_path / "model.onnx", external_data=True)
    live = wb.load(path)
    linear(-WEIGHT).save(path, external_data=True)
    assert np.array_equal(run(live, x=X)[0], X @ WEIGHT)
    live.save(path)
    assert np.array_equal(run(wb.load(path), x=X)[0], X @ WEIGHT)


def test_the_sources_weights_are_not_written_over_for_another_model(tmp_path):
    linear().save(tmp_path / "out.onnx", external_data=True).rename(source := tmp_path / "source.onnx")
    with pytest.raises(wb.WorkbenchError, match="holds the weights of"):
        wb.load(source).save(tmp_path / "out.onnx")


def test_weights_that_are_missing_short_or_elsewhere(tmp_path):
    path = linear().save(tmp_path / "home" / "model.onnx", external_data=True)
    data = path.with_name("model.onnx.data")
    data.rename(outside := tmp_path / "outside.data")
    with pytest.raises(wb.WorkbenchError, match=r"model\.onnx\.data, which is missing"):
        wb.load(path)
    data.write_bytes(outside.read_bytes()[:100])
    with pytest.raises(wb.WorkbenchError, match="truncated: it has 100 bytes"):
        wb.load(path)
    data.unlink()
    data.symlink_to(outside)
    with pytest.raises(wb.WorkbenchError, match="outside its folder"):
        wb.load(path)


@pytest.mark.parametrize(
    "stores",
    [("models--a--b/blobs",) * 2, ("blobs/0a", "blobs/f1"), ("models--a--b/blobs", "blobs/f1")],
    ids=["one repository", "shared store", "both"],
)
def test_links_as_the_hub_cache_makes_them(tmp_path, stores):
    linear().save(tmp_path / "model.onnx", external_data=True)
    (snapshot := tmp_path / "models--a--b" / "snapshots" / "1234" / "onnx").mkdir(parents=True)
    for name, store in zip(("model.onnx", "model.onnx.data"), stores, strict=True):
        (tmp_path / store).mkdir(parents=True, exist_ok=True)
        (snapshot / name).symlink_to((tmp_path / name).rename(tmp_path / store / name.encode().hex()))
    assert np.array_equal(run(wb.load(snapshot / "model.onnx"), x=X)[0], X @ WEIGHT)
    assert np.array_equal(wb.session(snapshot / "model.onnx", "cpu").run(None, {"x": X})[0], X @ WEIGHT)


def documented():
    """A model with something in every place where ONNX keeps words, and a weight large enough to stream."""
    proto = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 18, "local": 1], producer_name: "maker", producer_version: "2",
         domain: "org.example", model_version: 7, doc_string: "model", metadata_props: ["licence": "MIT"]>
        g (float[n, 200] x) => (float[n, 200] y) <float[n, 200] h> {
            [first] h = MatMul(x, w)  [second] y = local.Twice(h) }
        <domain: "local", opset_import: ["": 18], doc_string: "function"> Twice (a) => (b) { b = Add(a, a) }
    """)
    graph = proto.graph
    for node in (graph.node[0], proto.functions[0].node[0]):
        node.ClearField("domain")
    graph.initializer.append(onnx.numpy_helper.from_array(np.eye(200, dtype=np.float32), "w"))
    graph.initializer.append(onnx.numpy_helper.from_array(np.float32(2), "small"))
    for part in (
        graph,
        graph.input[0],
        graph.output[0],
        graph.value_info[0],
        graph.node[0],
        *graph.initializer,
    ):
        part.doc_string = f"about {part.name}"
        part.metadata_props.add(key="of", value=part.name)
    return proto


@pytest.mark.parametrize("external_data", [False, True])
def test_a_round_trip_keeps_all_that_was_written_down(tmp_path, external_data):
    source = documented()
    first = wb.load(source).save(tmp_path / "first.onnx", external_data=external_data)
    saved = onnx.load(wb.load(first).save(first))
    saved.graph.initializer[0].ClearField("data_location")
    del saved.graph.value_info[:2]  # the weights', which saving adds
    assert saved == source


def test_a_streamed_file_is_what_protobuf_would_write(tmp_path):
    model = wb.load(documented())
    assert model.save(tmp_path / "model.onnx").read_bytes() == model.to_proto().SerializeToString()


def test_a_private_file_stays_private(tmp_path):
    (path := linear().save(tmp_path / "model.onnx")).chmod(0o600)
    linear().save(path, external_data=True)
    assert [file.stat().st_mode & 0o777 for file in tmp_path.iterdir()] == [0o600, 0o600]


def test_saving_over_a_link_leaves_what_it_pointed_at(tmp_path):
    blob = linear().save(tmp_path / "blob")
    (link := tmp_path / "model.onnx").symlink_to(blob)
    linear(-WEIGHT).save(link)
    assert [run(wb.load(path), x=X)[0][0, 0] > 0 for path in (blob, link)] == [True, False]


def test_a_name_that_is_too_long(tmp_path):
    with pytest.raises(wb.WorkbenchError, match="too long"):
        linear().save(tmp_path / ("x" * 300))
