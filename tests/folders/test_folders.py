"""A folder in, a folder out."""

import json

import numpy as np
import pytest

import workbench as wb
from tests.folders.folders import decoder_folder, write_json, write_tokenizer
from tests.helpers import parse
from tests.jobs.decoders import counting_decoder
from workbench.cli import main
from workbench.jobs.folder import trying


def negation(dimension, node):
    return parse(
        f"g (float[{dimension}] x) => (float[{dimension}] y) {{ [{node}] a = Identity(x)  y = Neg(a) }}"
    )


def listed(folder):
    return sorted(file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file())


@pytest.fixture
def two_graphs(tmp_path):
    """As hub repositories have them: in a subfolder, with other precisions and the checkpoint beside them."""
    folder = tmp_path / "in"
    for name in ("model", "model_fp16"):
        negation("n", "own").save(folder / f"onnx/{name}.onnx")
    negation("m", "other").save(folder / "onnx/vocoder.onnx")
    write_json(folder / "config.json", model_type="bert")
    for name in ("model.safetensors", "voices.bin", ".gitattributes"):
        (folder / name).write_text(name)
    return folder


WRITTEN = [
    "config.json",
    "onnx/model.onnx",
    "onnx/vocoder.onnx",
    "recipe.toml",
    "voices.bin",
    "workbench.json",
]


def test_passes_reach_every_graph_with_the_names_that_it_has(two_graphs, tmp_path):
    pipeline = wb.load(two_graphs)
    tuned = pipeline.apply("fix-dims:n=2,m=3", "cleanup:skip=other")
    assert isinstance(tuned, wb.Pipeline)
    saved = wb.load(tuned.save(tmp_path / "out"))
    assert listed(tmp_path / "out") == WRITTEN
    found = [(list(graph.ir.graph.inputs[0].shape), len(graph.ir.graph)) for graph in saved.graphs.values()]
    assert found == [([2], 1), ([3], 2)]
    with pytest.raises(wb.WorkbenchError, match="Unknown node 'neither'"):
        pipeline.apply("cleanup:skip=neither")


def test_the_command_writes_every_graph_and_a_summary(two_graphs, tmp_path, capsys):
    out = tmp_path / "out"
    assert (
        main(["optimize", str(two_graphs), "-o", str(out), "--pass", "cleanup", "--dim", "m=5", "--json"])
        == 0
    )
    said = json.loads(capsys.readouterr().out)
    assert listed(out) == sorted([*WRITTEN, "summary.txt"])
    assert [graph["accuracy"]["verdict"] for graph in said["graphs"].values()] == ["pass", "pass"]
    assert (said["steps"][0]["pass"], said["output"]) == ("cleanup", str(out))
    assert wb.Recipe.load(out / "recipe.toml") == wb.Recipe(["cleanup"])
    assert "left out: onnx/model_fp16.onnx" in (out / "summary.txt").read_text()


def test_a_graph_that_fails_leaves_the_earlier_folder_as_it_was(two_graphs, tmp_path):
    wb.optimize(two_graphs, out := tmp_path / "out", "cleanup", verify=False)
    before = {name: (out / name).read_bytes() for name in listed(out)}
    overflowing = parse("g (float[2] x) => (float[2] y) { a = Mul(x, c)  y = Mul(a, c) }", c=np.float32(3e4))
    overflowing.save(two_graphs / "onnx/vocoder.onnx")
    result = wb.optimize(two_graphs, out, "fp16", provider="cpu")
    assert (result.saved, result.verification.accuracy.verdict) == (None, "fail")
    assert {name: (out / name).read_bytes() for name in listed(out)} == before
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in", "out"]


def test_only_an_earlier_result_is_replaced(two_graphs, tmp_path):
    pipeline, out = wb.load(two_graphs), two_graphs / "fast"
    pipeline.save(out)
    (two_graphs / "voices.bin").unlink()
    wb.load(two_graphs).save(out)
    assert listed(out) == [name for name in WRITTEN if name != "voices.bin"]
    (out / "notes.txt").write_text("mine")
    for target, cause in [
        (out, r"notes\.txt in it would be lost"),
        (two_graphs, "holds the original"),
        (two_graphs / "config.json", "it is a file"),
        (tmp_path / "one.onnx", "several graphs"),
    ]:
        with pytest.raises(wb.WorkbenchError, match=cause):
            wb.optimize(two_graphs, target, "cleanup")
    assert (out / "notes.txt").read_text() == "mine"


@pytest.mark.runtimes
def test_genai_generates_from_its_folder_what_we_do(tmp_path):
    source, out = decoder_folder(tmp_path / "in"), tmp_path / "out"
    write_json(
        source / "genai_config.json", model={"decoder": {"session_options": {"custom_ops_library": "x"}}}
    )
    write_json(source / "tokenizer_config.json", model_max_length=64)
    result = wb.optimize(source / "model.onnx", out, "llm-decode", target="genai", provider="cpu")
    assert json.loads((out / "tokenizer_config.json").read_text()).keys() == {
        "model_max_length",
        "tokenizer_class",
    }
    assert [outcome.verdict for outcome in result.runtimes] == ["pass", "untried"], result
    assert len(result.runtimes[0].text.split()) == trying.NEW_TOKENS
    assert "static-cache is left out" in result.summary()
    assert "GenAI loads it at the stock speed" in (out / "summary.txt").read_text()
    assert "custom_ops_library" not in (out / "genai_config.json").read_text()

    static = wb.optimize(out, tmp_path / "static", "static-cache:max_length=64", verify=False)
    assert [outcome.verdict for outcome in static.runtimes] == ["no", "no"]
    assert not (static.saved / "genai_config.json").exists()


@pytest.mark.runtimes
@pytest.mark.parametrize(("measured", "is_shared"), [("input_ids", True), ("past_0_key", False)])
def test_genai_shares_a_buffer_only_if_the_model_cannot_see_its_length(tmp_path, measured, is_shared):
    source, out = tmp_path / "in", tmp_path / "out"
    extra = f"size = Shape<start=-2, end=-1>({measured})  extra = Gather(head, size)"
    counting_decoder(extra=extra).save(source / "model.onnx")
    write_tokenizer(source, 30)
    write_json(source / "config.json", max_position_embeddings=60)
    result = wb.optimize(source / "model.onnx", out, "cleanup", target="genai", provider="cpu")
    assert result.runtimes[0].verdict == "pass", result.runtimes
    search = json.loads((out / "genai_config.json").read_text())["search"]
    assert search["past_present_share_buffer"] == is_shared


@pytest.mark.parametrize(
    ("reply", "verdict"), [({"absent": True}, "untried"), ({"tokens": [7, 7], "prompt_ids": None}, "fail")]
)
def test_a_runtime_that_is_absent_or_disagrees(tmp_path, monkeypatch, reply, verdict):
    monkeypatch.setattr(trying, "_ask", lambda *_: reply)
    result = wb.optimize(
        decoder_folder(tmp_path / "in"), tmp_path / "out", [], target="optimum", provider="cpu"
    )
    assert result.runtimes[1].verdict == verdict
    assert (tmp_path / "out").exists() == bool(result.saved) == (verdict == "untried")


def test_what_a_runtime_cannot_take_is_refused_at_once(two_graphs, tmp_path):
    with pytest.raises(wb.WorkbenchError, match="only for a decoder"):
        wb.optimize(two_graphs, tmp_path / "out", target="genai")
    with pytest.raises(wb.WorkbenchError, match="loads a folder"):
        wb.optimize(two_graphs, tmp_path / "out.onnx", target="optimum")
    with pytest.raises(wb.WorkbenchError, match=r"no config\.json beside it"):
        wb.optimize("sample:decoder", tmp_path / "out", target="genai")


def test_tune_writes_the_whole_folder(two_graphs, tmp_path):
    result = wb.tune(two_graphs, f"{tmp_path / 'out'}/", time_budget=15, provider="cpu")
    assert listed(result.saved) == sorted([*WRITTEN, "summary.txt"])
    assert list(result.other_graphs) == ["onnx/vocoder.onnx"]
    assert "onnx/vocoder.onnx: " in repr(result)
    assert wb.Recipe.load(result.saved / "recipe.toml") == result.recipe
