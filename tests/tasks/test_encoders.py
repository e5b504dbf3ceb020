import json
from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from tests.helpers import parse
from tests.tasks.models import classifier, embedder, save_tokenizer, scaled
from workbench.cli import main
from workbench.reports.theme import to_png

ROWS = np.tile([[3.0, 1, 0], [0, 3, 1], [1, 0, 3], [2, 0, 1.5], [0, 1, 0]], (4, 1))
LABELS = np.tile([0, 1, 2, 0, 2], 4)


def test_the_command(capsys):
    np.savez("data.npz", x=ROWS, Labels=LABELS)
    models = [str(scaled(f, b).save(f"{b}.onnx")) for f, b in (([1, 1, 1], "b"), ([1, 1, 2], 3))]
    assert main(["evaluate", *models, "--data", "data.npz", "--json", "--plot", "plot.png"]) == 1
    result = json.loads(capsys.readouterr().out)
    assert (result["task"], result["verdict"], result["examples"]) == ("top-1", "fail", 20)
    accuracy, agreement = result["scores"]
    assert (accuracy["before"], accuracy["after"], agreement["after"]) == (80, 60, 80)
    assert accuracy["interval"] == pytest.approx([-37.99, -2.01], abs=0.01)
    assert result["changes"][0] == {"example": "row 3", "before": "0", "after": "2", "expected": "0"}
    assert Path("plot.png").stat().st_size


@pytest.mark.usefixtures("in_process")
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", '{"Text": "good bad <b>", "Label": "positive"}\r\n{"Text": "bad", "Label": 0}\r\n'),
        ("a.csv", '"Label";"Sentence"\r\nPOSITIVE;"good bad <b>"\r\n;\r\n0.0;bad\r\n'),
        ("a.TSV", "text\tlabel\ngood bad <b>\t1\nbad\tNegative\n"),
    ],
)
def test_labelled_texts(name, content):
    Path(name).write_bytes(content.encode("utf-8-sig"))
    save_tokenizer("m/tokenizer.json")
    Path("m/config.json").write_text('{"id2label": {"0": "NEGATIVE", "1": "POSITIVE"}}')
    result = wb.evaluate(classifier().save("m/onnx/model.onnx"), classifier(bad=(2.0, 0.0)), name)
    assert (result.score("accuracy").before, result.score("accuracy").after) == (100, 50)
    assert [(change.before, change.after) for change in result.changes] == [("POSITIVE", "NEGATIVE")]
    assert "good bad &lt;b&gt;" in result._repr_html_()
    assert "may be chance" in repr(result)


@pytest.mark.parametrize(
    ("column", "task", "note"),
    [("sentiment", "top-1", "has sentiment, but no `label`"), ("label", "cosine", "were not used")],
)
def test_labels_that_are_not_used_get_a_note(column, task, note):
    Path("a.csv").write_text(f"text,{column}\ngood,1\nbad,0\n")
    save_tokenizer("m/tokenizer.json")
    result = wb.evaluate(classifier().save("m/onnx/model.onnx"), classifier(), "a.csv", task)
    assert note in " ".join(result.notes)


@pytest.mark.usefixtures("in_process")
def test_embeddings_are_pooled_without_their_padding():
    before = embedder(good=(1, 0), bad=(0, 1), PAD=(9, 9))
    after = embedder(8, good=(1, 0), bad=(1, 1), PAD=(-9, 0))
    Path("lines.txt").write_text("good\n\ngood bad\n" + "good " * 20)
    result = wb.evaluate(before, after, "lines.txt", tokenizer=save_tokenizer())
    assert (result.task, result.examples) == ("cosine", 3)
    assert result.score("lowest cosine").after == pytest.approx(3 / 10**0.5)
    assert result.score("mean cosine").after == pytest.approx((2 + 3 / 10**0.5) / 3)
    assert [change.example for change in result.changes] == ["good bad"]
    assert "1 of the texts were cut to 8 tokens." in result.notes


@pytest.mark.usefixtures("in_process")
def test_labels_that_do_not_fit_the_original_cannot_pass_another_model():
    data = {"x": ROWS.tolist(), "labels": ((LABELS + 1) % 3).tolist()}
    result = wb.evaluate(scaled([1, 1, 1], "b"), scaled([-1, -1, -1], "b"), data)
    assert result.score("accuracy").drop <= 0
    assert (result.verdict, result.scores[0].name) == ("fail", "top-1 agreement")
    assert "agreement decides" in result.notes[-1]


@pytest.mark.usefixtures("in_process")
def test_a_model_that_only_claims_to_take_batches():
    model = parse("s (float[b,3] x) => (float[b,3] logits) { logits = Reshape(x, one_row) }", one_row=[1, 3])
    result = wb.evaluate(model, model, {"x": ROWS, "labels": LABELS})
    assert result.score("accuracy").after == 80
    assert any("only one at a time" in note for note in result.notes)


@pytest.mark.usefixtures("in_process")
def test_the_users_own_function():
    def largest(run, rows):
        logits = run({"x": rows})["logits"]
        return {"first": logits[:, 0], "total $^$": logits.sum()}

    result = wb.evaluate(scaled([1, 1, 1]), scaled([0.5, 1, 1]), ROWS, largest)
    assert [(s.name, s.before, s.after) for s in result.scores] == [
        ("first", 1.2, 0.6),
        ("total $^$", 66, 54),
    ]
    assert (result.verdict, result.examples) == ("fail", 20)
    single = wb.evaluate(
        scaled([1, 1, 1]), scaled([2, 1, 1]), ROWS, lambda run, x: -run({"x": x})["logits"].max()
    )
    assert (single.scores[0].drop, single.verdict) == (1, "fail")
    assert to_png(single.plot("dark"), dpi=20)


@pytest.mark.usefixtures("in_process")
@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ({"x": ROWS, "labels": LABELS[:3]}, {}, "x has 20, labels has 3"),
        ({"x": ROWS, "labels": LABELS + 1}, {}, "a label 3, but the classes are 0 to 2"),
        ({"x": ROWS, "labels": LABELS / 4}, {}, "or the name of a class"),
        ({"xx": ROWS}, {}, "Did you mean 'x'"),
        ({"x": ROWS[:, :2]}, {}, "has shape"),
        (["a text"], {}, "takes no token ids"),
        ("gone.txt", {}, "Cannot read gone.txt"),
        ({"x": ROWS}, {"task": "cosin"}, "Did you mean 'cosine'"),
        ({"x": ROWS}, {"task": "SQuAD"}, "start_logits and end_logits"),
        ({"x": ROWS}, {"output": "logit"}, "Did you mean 'logits'"),
        ({"x": ROWS}, {"limit": 0}, "whole number from 1"),
        ({"x": ROWS * np.nan}, {}, "holds NaN"),
        (None, {"task": lambda run, data: "good"}, "must return a number"),
    ],
)
def test_bad_requests(data, options, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.evaluate(scaled([1, 1, 1]), scaled([1, 1, 1]), data, **options)
