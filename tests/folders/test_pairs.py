"""An encoder and its decoder as one model."""

import json

import numpy as np
import pytest

import workbench as wb
from tests.folders.folders import words, write_json
from tests.folders.pairs import SOURCE, encoder, pair_folder
from tests.helpers import run
from workbench.cli import main
from workbench.jobs.kernel_library import check_kernel_library
from workbench.jobs.parts import merging
from workbench.jobs.preparing import prepare
from workbench.jobs.runner import Runner
from workbench.jobs.tasks import transcribing
from workbench.pipeline import one_recipe

SHORT = {"past_sequence_length": 9}


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    return wb.load(pair_folder(tmp_path_factory.mktemp("pair")))


@pytest.fixture(scope="module")
def expected(pair):
    """Greedy decoding the slow way: the whole sequence again for every token."""
    _, keys, values = run(pair.encoder, input_ids=np.array([SOURCE]))
    empty, ids = np.zeros((1, 1, 0, 8), np.float32), [3]
    names = [item.name for item in pair.interface.inputs][1:]
    for _ in range(10):
        feed = dict(zip(names, (empty, empty, keys, values), strict=True))
        ids.append(int(run(pair, input_ids=np.array([ids]), **feed)[0][0, -1].argmax()))
    assert len(set(ids)) > 3
    return ids[1:]


def test_the_decoder_alone_finds_its_encoder(pair, expected):
    assert wb.generate(pair.origin.path, words(SOURCE), 10, provider="cpu").text == words(expected)


def test_llm_decode_writes_the_cache_in_place_and_changes_no_token(pair, expected):
    tuned = pair.apply("llm-decode:max_length=24")
    (step,) = (step for step in tuned.steps if step.name == "static-cache")
    assert [item.description for item in step.rewritten] == ["24 positions, written in place"] * 2
    assert "GatherND" not in {
        node.op_type for node in tuned.interface.plain.graph
    }  # which a CUDA graph cannot replay
    assert wb.generate(tuned, SOURCE, 10, provider="cpu").tokens.tolist() == [expected]
    dims = {"past_sequence_length": 9}
    assert wb.compare(pair, tuned, provider="cpu", dims=dims, seconds=0).accuracy.verdict == "pass"


def test_only_add_mask_adds_an_input(pair):
    def names(model):
        return [item.name for item in model.interface.inputs]

    bare, masked = pair.apply("static-cache"), pair.apply("add-mask")
    assert bare.ir is pair.ir
    assert "Apply add-mask first" in bare.steps[0].declined[0].reason
    assert names(masked) == [*names(pair), "attention_mask"] == names(masked.apply("static-cache"))
    assert [item.node for item in masked.steps[0].rewritten] == ["attention_mask"]
    assert masked.encoder.ir is pair.encoder.ir
    assert masked.apply("add-mask").ir is masked.ir
    run = wb.compare(pair, masked, provider="cpu", dims=SHORT, seconds=0)
    assert run.accuracy.verdict == "pass"
    assert (
        run.other_graphs["encoder_model.onnx"].dims["sequence_length"] == run.dims["encoder_sequence_length"]
    )
    assert wb.inspect(pair).suggested_recipe == "llm-decode"


def test_no_mask_is_added_where_the_cache_cannot_be_static(pair):
    tuned = pair.apply("fix-dims:past_sequence_length=4", "add-mask")
    assert not tuned.steps[-1].rewritten
    assert "length is fixed" in tuned.steps[-1].declined[0].reason


def test_the_encoder_gets_the_length_that_the_decoder_reads(pair):
    fixed = pair.apply("fix-dims:batch_size=2,sequence_length=1,encoder_sequence_length=7")
    assert [list(graph.ir.graph.inputs[0].shape) for graph in fixed.graphs.values()] == [[2, 1], [2, 7]]


def test_sizes_that_skip_the_decoder_are_the_encoders(pair):
    recipe = one_recipe({"model.onnx": [], "encoder_model.onnx": ["fix-dims:sequence_length=7"]})
    assert pair.apply(recipe).encoder.ir.graph.inputs[0].shape[1] == 7


def test_a_recipe_gives_each_graph_its_own_calibration(pair):
    own = {name: str(wb.Int8(mode="static", calibration=f"{name}.npz")) for name in pair.graphs}
    recipe = wb.Recipe(map(str, one_recipe({name: [text] for name, text in own.items()}).passes))
    shares = {
        name: str(pair.share_of(one, name)) for one in recipe.passes for name in own if name not in one.skip
    }
    assert shares == own


def test_a_comparison_with_another_encoder_verifies_no_export(pair, tmp_path):
    compared = pair.apply("cleanup:skip=encoder_model.onnx")
    run = wb.compare(pair, compared, provider="cpu", dims=SHORT, seconds=0)
    with pytest.raises(wb.WorkbenchError, match="of other passes"):
        wb.export_folder(pair.apply("cleanup"), tmp_path / "out", run)
    assert wb.export_folder(compared, tmp_path / "out", run).verified


def test_an_export_is_verified_only_if_every_rewritten_graph_was_run(pair, tmp_path):
    def exported(passes):
        tuned = pair.apply(passes)
        run = wb.compare(pair.origin.path, tuned, provider="cpu", dims=SHORT, seconds=0)
        assert (run.accuracy.verdict, run.other_graphs) == ("pass", {})
        assert "encoder_model.onnx" in run.notes[-1]
        return wb.export_folder(tuned, tmp_path / "out", run)

    assert exported("fp16:skip=encoder_model.onnx").verified
    export = exported("fp16")
    assert export.verdict == "error"
    assert "encoder_model.onnx was rewritten too" in (export.folder / "summary.txt").read_text()


def test_optimize_hands_on_every_graph_as_it_was_saved_and_verified(pair, tmp_path):
    flags = {"provider": "cpu", "dims": SHORT, "target": "migraphx"}
    result = wb.optimize(pair, tmp_path / "out", "compile:skip=model.onnx", **flags)
    assert [step.name for step in result.model.encoder.steps] == ["compile", "lower"]
    assert wb.export_folder(result.model, result.saved, result.verification, with_model=False).verified


def test_a_recipe_can_leave_a_graph_out(pair, tmp_path):
    recipe = one_recipe(
        {"model.onnx": ["gather-rewrite", "cleanup"], "encoder_model.onnx": ["fp16", "cleanup"]}
    )
    assert [(one.name, one.skip) for one in recipe.passes] == [
        ("fp16", ("model.onnx",)),
        ("gather-rewrite", ("encoder_model.onnx",)),
        ("cleanup", ()),
    ]
    tuned = pair.apply(recipe)
    assert not tuned.steps[0].rewritten
    assert [step.name for step in tuned.encoder.steps] == ["fp16", "cleanup"]
    assert tuned.encoder.steps[0].rewritten
    assert wb.Recipe.load(tuned.save(tmp_path / "out") / "recipe.toml") == recipe
    with pytest.raises(wb.WorkbenchError, match=r"Unknown node 'encoder\.onnx'"):
        pair.apply("cleanup:skip=encoder.onnx")


def test_profile_covers_both_graphs(pair):
    dims = {**SHORT, "sequence_length": 2, "encoder_sequence_length": 7}
    result = wb.profile(pair, provider="cpu", dims=dims, seconds=0.01)
    assert result.other_graphs["encoder_model.onnx"].dims == {"batch_size": 1, "sequence_length": 7}
    assert "Gather" in repr(result).rpartition("encoder_model.onnx")[2]
    assert "encoder_model.onnx" in json.dumps(result.chrome_trace())
    assert wb.Profile.from_dict(json.loads(json.dumps(result.to_dict()))) == result


def test_each_graph_is_calibrated_on_the_encoders_texts(pair, tmp_path):
    texts = [{"text": words(np.roll(SOURCE, shift))} for shift in range(2)]
    made = wb.calibrate(pair, "int8:mode=static", texts)
    assert len(set(made.files)) == 2
    for graph in pair.apply(made.recipe).graphs.values():
        assert any(node.op_type == "QuantizeLinear" for node in graph.ir.graph)
    with pytest.raises(wb.WorkbenchError, match="calibration of one graph"):
        wb.calibrate(pair, "int8:mode=static", texts, output=tmp_path / "one.npz")


def test_a_graph_that_the_pass_skips_is_not_calibrated(pair):
    made = wb.calibrate(pair, "int8:mode=static,skip=model.onnx", [{"text": words(SOURCE)}])
    assert len(made.files) == 1
    assert [bool(graph.steps[-1].rewritten) for graph in pair.apply(made.recipe).graphs.values()] == [
        False,
        True,
    ]


def test_check_finds_and_mends_a_fault_of_the_encoder(pair):
    tuned = pair.apply("compile:skip=model.onnx")
    found = wb.check(tuned, "migraphx")
    assert wb.check(pair, "migraphx").passed
    assert {one["graph"] for one in found.to_dict()["unsupported"]} == {"encoder_model.onnx"}
    assert "nodes of encoder_model.onnx" in repr(found)
    mended = tuned.apply(*found.unsupported[0].mend)
    assert wb.check(mended, "migraphx").passed
    assert "model.onnx" in mended.recipe.passes[-1].skip


def test_each_graph_has_its_own_atc_command_and_sizes(pair):
    found = wb.check(pair, "cann", dims={**SHORT, "sequence_length": 1, "encoder_sequence_length": 7})
    assert "input_ids:1,1;" in found.command
    assert found.other_graphs["encoder_model.onnx"].command.endswith("=input_ids:1,7")
    fixed = pair.apply(*(one for warning in found.warnings for one in warning.mend))
    assert [list(graph.ir.graph.inputs[0].shape) for graph in fixed.graphs.values()] == [[1, 1], [1, 7]]


def test_inspect_covers_both_graphs(pair):
    found = wb.inspect(pair)
    own = found.to_dict()["other_graphs"]["encoder_model.onnx"]
    assert (own["nodes"], own["dims"]["sequence_length"]) == (4, found.dims["encoder_sequence_length"])
    assert "encoder_model.onnx: 4 nodes" in repr(found)


def test_a_job_on_the_main_graph_says_what_it_left_out(pair):
    settings = {"provider": "cpu", "dims": SHORT}
    for result in (
        wb.sweep(pair, "cleanup", seconds=0, **settings),
        wb.waterfall(pair, "cleanup", seconds=0, **settings),
        wb.diagnose(pair, **settings),
    ):
        assert "leaves out encoder_model.onnx" in repr(result)
    assert "leaves out" not in repr(wb.diagnose(pair.origin.path, **settings))


def test_a_kernel_library_must_serve_the_encoder_too(pair, tmp_path):
    (library := tmp_path / "empty.so").write_bytes(b"\x7fELF RegisterCustomOps")
    assert check_kernel_library(library, pair.apply("compile:skip=model.onnx")).missing


def test_tune_shares_the_room_between_the_graphs(pair):
    with pytest.raises(wb.WorkbenchError, match=r"no room for model\.onnx"):
        wb.tune(pair, data=[{"text": "w5", "label": "w6"}], max_size=0.001)
    with pytest.raises(wb.WorkbenchError, match="several graphs"):
        wb.tune(pair, "out.onnx")


def test_the_export_folder_makes_the_folder_again(pair, tmp_path):
    out, flags = (
        tmp_path / "v1.5",
        ["--pass", "cleanup", "--for", "optimum", "--no-verify", "--export-folder"],
    )
    assert main(["optimize", str(pair.folder.root), "-o", str(out), *flags]) == 0
    assert "--for optimum" in (tmp_path / "v1.5-export/reproduce.sh").read_text()
    script = (tmp_path / "v1.5-export/reproduce.py").read_text()
    first = out.rename(tmp_path / "first")
    exec(script.replace("passes, ", "passes, verify=False, "))
    merged = "decoder_model_merged.onnx"
    assert (out / merged).read_bytes() == (first / merged).read_bytes()


def test_the_decoder_is_measured_at_the_length_that_its_encoder_always_gives(pair, tmp_path):
    pair.encoder.apply("fix-dims:sequence_length=300").save(
        pair.save(tmp_path / "out") / "encoder_model.onnx"
    )
    tuned = wb.load(tmp_path / "out").apply("add-mask", "static-cache:max_length=24")
    assert wb.open_dimensions(tuned)["encoder_sequence_length"] == 300


def test_a_merged_decoder_is_verified_on_what_its_encoder_gives(pair):
    model, progress = merging.merged(pair), wb.Progress()
    table = pair.encoder.ir.graph.initializers["table"].const_value.numpy()
    with Runner("cpu", None, progress) as runner:
        reference, _ = prepare(runner, model, model, SHORT, None, progress)
    assert len(reference.cases) >= 3
    for case in reference.cases:
        assert np.isin(case.inputs.arrays["encoder_hidden_states"], table).all()


def test_heads_that_optimum_would_misjudge_are_refused(pair, tmp_path):
    write_json(pair.save(tmp_path / "in") / "config.json", d_model=12)
    with pytest.raises(wb.WorkbenchError, match=r"heads have the size 8\..* which is 12"):
        wb.optimize(tmp_path / "in", tmp_path / "out", target="optimum")


@pytest.mark.slow
def test_optimums_layout_gives_the_same_tokens_and_can_be_turned_back(pair, expected, tmp_path):
    result = wb.optimize(
        pair.apply("flash-decoding", "compile"), tmp_path / "out", "cleanup", target="optimum", verify=False
    )
    merged = wb.load(result.saved)
    assert list(merged.graphs) == ["decoder_model_merged.onnx", "encoder_model.onnx"]
    assert [value.name for value in merged.encoder.ir.graph.outputs] == ["last_hidden_state"]
    tuned = merged.apply("llm-decode")
    assert tuned.interface.cache.static_length is None
    assert wb.generate(tuned, SOURCE, 10, provider="cpu").tokens.tolist() == [expected]

    static = wb.optimize(merged, tmp_path / "static", "llm-decode:max_length=24", verify=False)
    assert (list(static.graphs), static.model.interface.cache.static_length) == (
        ["model.onnx", "encoder_model.onnx"],
        24,
    )
    assert wb.generate(static.saved, SOURCE, 10, provider="cpu").tokens.tolist() == [expected]
    for before, after in ((pair, merged), (merged, static.saved)):
        run = wb.compare(before, after, provider="cpu", dims=SHORT, seconds=0)
        assert (run.accuracy.verdict, list(run.other_graphs)) == ("pass", ["encoder_model.onnx"]), run
        assert wb.Comparison.from_dict(json.loads(json.dumps(run.to_dict()))).other_graphs == run.other_graphs


def test_a_wrong_encoder_shows_in_compare_and_in_the_word_error_rate(pair, expected, tmp_path):
    encoder(scale=-1).save(pair.save(tmp_path / "out") / "encoder_model.onnx")
    accuracy = wb.compare(
        pair, tmp_path / "out", provider="cpu", dims={"past_sequence_length": 9}, seconds=0
    ).accuracy
    assert (accuracy.verdict, accuracy.reason[:22]) == ("fail", "In encoder_model.onnx:")
    reference = wb.generate(pair, words(SOURCE), provider="cpu").text
    (data := tmp_path / "data.csv").write_text(f"text,label\n,units\n{words(SOURCE)},{reference}\n")
    result = wb.evaluate(pair, tmp_path / "out", data, provider="cpu")
    assert "has no text, so it was left out" in result.notes[-1]
    assert (result.task, result.verdict, result.scores[0].before) == ("wer", "fail", 0)
    assert result.scores[0].after == pytest.approx(100 - result.score("word agreement").after)
    assert json.dumps(result.to_dict(), allow_nan=False)


@pytest.mark.parametrize(
    ("got", "errors"), [("It's a CAT, sir.", 0), ("its a cat sir", 1), ("a cat sir too", 2), ("", 4)]
)
def test_word_errors(got, errors):
    assert transcribing.word_errors(transcribing.words(got), ["it's", "a", "cat", "sir"]) == errors
