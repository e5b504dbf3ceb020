"""Odd data files and sizes get the right result, or one clear line."""

import csv
import itertools
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from tests.helpers import parse
from tests.tasks.models import save_tokenizer
from workbench.cli import arguments
from workbench.jobs import prompts
from workbench.jobs.history import History
from workbench.jobs.tasks.data import read_data

TEXTS = ['"It starts here', "plain, and simple", '"Great" is too kind', 'it ends here"', '"whole"']


@pytest.mark.parametrize("columns", ["sentence\tlabel", "label\tsentence", "sentence"])
def test_quotation_marks_in_an_unquoted_tsv_are_text(tmp_path, columns):
    rows = [columns.replace("label", "1").replace("sentence", text) for text in TEXTS]
    (path := tmp_path / "dev.tsv").write_text("\n".join([columns, *rows]))
    assert read_data(path).texts()[0] == TEXTS


@pytest.mark.parametrize("texts", [TEXTS, [*TEXTS, "two\nlines", "a\ttab"], ["long " * 50_000]], ids=len)
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize(("name", "delimiter"), [("a.tsv", "\t"), ("a.csv", ",")])
def test_a_table_that_a_csv_writer_quoted(tmp_path, name, delimiter, quoting, texts):
    with (tmp_path / name).open("w", newline="") as file:
        writer = csv.writer(file, delimiter=delimiter, quoting=quoting)
        writer.writerows([("text", "label"), *((text, 1) for text in texts)])
    assert read_data(tmp_path / name).texts()[0] == texts


@pytest.mark.parametrize(
    ("rows", "texts", "note"),
    [
        ("a,1\nb,2\nTotal,3", ["a", "b"], "totals"),
        ("a,1\nb,2\nTotal,", ["a", "b"], "totals"),
        (",(class)\na,1\nb,2", ["a", "b"], "no text"),
        ("a,1\nb,2\nTotal,1", ["a", "b", "Total"], None),
        ("a,1\nb,2\nc,3", ["a", "b", "c"], None),
        ("a,noun\nb,verb\nsum,noun", ["a", "b", "sum"], None),
    ],
)
def test_rows_of_totals_and_units_are_left_out_with_a_note(tmp_path, rows, texts, note):
    (path := tmp_path / "a.csv").write_text(f"text,label\n{rows}\n")
    data = read_data(path)
    assert data.texts()[0] == texts
    assert [note in sentence for sentence in data.notes] == [True] * bool(note)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", 'text,label\nfine,1\n"Great" is too kind,0\n', "line 3"),
        ("a.csv", 'text,label\nfine,1\n"never closed,0\nmore,1\n', "line 3"),
        ("a.jsonl", '{"text": "fine"}\n{"text": "so \\ud83d"}\n', "line 2 .* half of a character"),
    ],
)
def test_a_bad_record_is_named_by_its_line(tmp_path, name, content, cause):
    (tmp_path / name).write_text(content)
    with pytest.raises(wb.WorkbenchError, match=cause):
        read_data(tmp_path / name)


def test_a_limit_bounds_what_is_tokenised(tmp_path, monkeypatch):
    tokenizer = prompts.load_tokenizer(save_tokenizer(tmp_path / "tokenizer.json"))
    text = "Ada wrote it" + " " * 40 + "Lovelace who "
    (whole,) = prompts.encode_up_to(tokenizer, [text * 2000], None)
    monkeypatch.setattr("workbench.measure.memory.capacity", lambda: 10_000_000)
    (start,) = prompts.encode_up_to(tokenizer, [text * 2000, "never read"], 100)
    assert len(start) < len(whole) / 10
    assert np.array_equal(start[:101], whole[:101])
    with pytest.raises(wb.WorkbenchError, match="Set a limit"):
        list(prompts.encode_up_to(tokenizer, [text * 2000], None))


def nested(depth, body):
    head = '<domain: "f", opset_import: ["": 18, "f": 1]>'
    levels = (f"{head} F{n + 1} (x) => (y) {{ {body.replace('F', f'f.F{n}')} }}" for n in range(depth))
    main = '<ir_version: 10, opset_import: ["": 18, "f": 1]>'
    main += f"g (float[2] x) => (float[2] y) {{ y = f.F{depth}(x) }}"
    return parse(" ".join(itertools.chain([main, f"{head} F0 (x) => (y) {{ y = Relu(x) }}"], levels)))


def test_nested_functions_that_stand_for_too_much():
    assert nested(10, "h = F(x)  y = F(h)").ir.functions
    with pytest.raises(wb.WorkbenchError, match="stand for 16,777,216 nodes"):
        nested(24, "h = F(x)  y = F(h)")
    with pytest.raises(wb.WorkbenchError, match="301 deep"):
        nested(300, "y = F(x)")


def test_a_sweep_of_a_million():
    hundred = "/".join(map(str, range(1, 101)))
    for passes, dims in [
        ([f"flash-decoding:splits={hundred}"] * 3, {}),
        ([f"flash-decoding:splits={hundred}"], {"batch_size": range(100), "sequence_length": range(100)}),
    ]:
        with pytest.raises(wb.WorkbenchError, match="1,000,000 combinations"):
            wb.sweep("sample:decoder", passes, dims=dims)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_standard_output_on_a_full_disk():
    with Path("/dev/full").open("w") as full:
        command = [sys.executable, "-m", "workbench", "inspect", "sample:detector", "--json"]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "No space left" in done.stderr


def test_an_equals_sign_in_a_dimension_or_in_an_option():
    assert arguments.sizes("--dim", ["n=k+1=4"]) == {"n=k+1": 4}
    assert arguments.options(["config=a=b"]) == {"config": "a=b"}


def test_a_history_file_of_brackets(tmp_path):
    (tmp_path / "run.json").write_text("[" * 100_000)
    assert History(tmp_path).runs() == []
