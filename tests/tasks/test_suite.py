import csv
import json
import platform
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from tests.helpers import parse
from tests.tasks.models import scaled
from workbench.cli import main
from workbench.jobs.suite.judging import against_baseline, measured_row
from workbench.measure.accuracy import Accuracy
from workbench.measure.latency import summarize
from workbench.reports.theme import to_png
from workbench.runtime.environment import Environment
from workbench.runtime.host import Timing

HOSTILE = '=1+1 <b>|"$^$"'


def turning(times):
    """The same result whatever `times` is, which only costs time."""
    body = " ".join(f"x{at + 1} = MatMul(x{at}, same)" for at in range(times))
    text = f"t (float[b,32,128] x0) => (float[b,32,128] y) {{ {body} y = Relu(x{times}) }}"
    return parse(text, same=np.eye(128, dtype=np.float32))


def test_a_planted_slowdown_is_named(capsys):
    turning(0).save("net.onnx")
    Path("s.toml").write_text("seconds = 0.1\n[[test]]\nmodel = 'net.onnx'\nbatch = 2")
    first = wb.suite("s.toml", provider="cpu")
    (row,) = wb.Suite.load(first.save("old.json")).rows
    assert row.new_rate == pytest.approx(2e3 / row.comparison.latency.after_ms)
    assert row.comparison.dims == {"b": 2}

    turning(300).save("net.onnx")
    assert main(["suite", "s.toml", "--baseline", "old.json", "--provider", "cpu", "-o", "new.json"]) == 1
    printed, (new,) = capsys.readouterr().out, json.loads(Path("new.json").read_text())["rows"]
    assert "| SLOWER | PASS |" in printed
    assert "**net, batch 2:**" in printed
    assert (new["name"], new["verdict"], new["flag"], new["old_rate"]) == (
        "net",
        "pass",
        "slower",
        row.new_rate,
    )


@pytest.mark.usefixtures("in_process")
def test_a_bad_model_costs_only_its_own_rows(capsys):
    models = {
        "quick": turning(0),
        "slow": turning(300),
        "one": scaled([1, 1, 1], 4),
        "two": scaled([1, 1, 2], 4),
    }
    text = "f (float[4,3] x) => (float[4,3] logits) { logits = Gather(x, beyond) }"
    models["failing"] = parse(text, beyond=[9, 9, 9, 9])
    for name, model in models.items():
        model.save(f"{name}.onnx")
    Path("cut.onnx").write_bytes(Path("quick.onnx").read_bytes()[:99])
    Path("s.toml").write_text(f"""
        seconds = 0.05
        tests = [
            {{name = '{HOSTILE}', model = "gone.onnx", batch = [1, 2]}},
            "cut.onnx",
            "failing.onnx",
            {{name = "breaks", model = "one.onnx", after = "failing.onnx"}},
            {{name = "fixed", model = "one.onnx", batch = 2}},
            {{name = "wrong", model = "one.onnx", after = "two.onnx"}},
            {{name = "slowed", model = "quick.onnx", after = "slow.onnx"}},
        ]""")
    assert main(["suite", "s.toml", "--provider", "cpu", "--json", "-o", "t.csv", "-o", "t.md"]) == 1
    result = wb.Suite.from_dict(json.loads(capsys.readouterr().out))
    assert [row.verdict for row in result.rows] == [*["error"] * 6, "fail", "pass"]
    assert all(row.reason for row in result.rows[:-1])
    assert (result.rows[-2].batch, result.rows[-1].flag) == (4, "slower")

    first, *_, last = csv.DictReader(Path("t.csv").read_text().splitlines())
    assert (first["test"], first["accuracy"]) == (f"'{HOSTILE}", "ERROR")
    assert float(last["difference_percent"]) < -50
    assert "<b>" not in Path("t.md").read_text()
    assert "<b>|" not in result._repr_html_()
    assert to_png(result.plot(), dpi=20)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only there does the division trap")
def test_a_model_that_kills_its_process_costs_only_its_own_row():
    text = """t (float[b,32,128] x0) => (float[b,32,128] y) {
        rank = Size(x0)  one = Div(rank, rank)  minus = Neg(one)  trap = Div(lowest, minus)
        factor = Cast<to=1>(trap)  y = Mul(x0, factor) }"""
    parse(text, lowest=np.int64(-(2**63))).save("fatal.onnx"), turning(0).save("net.onnx")
    Path("s.toml").write_text(
        "tests = [{name = 'fatal', model = 'net.onnx', after = 'fatal.onnx'}, 'net.onnx']"
    )
    fatal, net = wb.suite("s.toml", provider="cpu", seconds=0.01).rows
    assert (fatal.verdict, net.verdict) == ("error", "pass")
    assert "SIGFPE" in fatal.reason


@pytest.mark.usefixtures("in_process")
def test_a_fault_in_a_pass_costs_only_its_own_row(monkeypatch):
    monkeypatch.setattr(wb.Fuse, "run", lambda *_: 1 / 0)
    turning(0).save("net.onnx")
    Path("s.toml").write_text("model = 'net.onnx'\nrecipes = ['cleanup', 'fuse', []]")
    rows = wb.suite("s.toml", provider="cpu", seconds=0.01).rows
    assert [row.verdict for row in rows] == ["pass", "error", "pass"]
    assert "ZeroDivisionError" in rows[1].reason


@pytest.mark.usefixtures("in_process")
def test_a_model_is_never_flagged_against_itself(monkeypatch):
    monkeypatch.setattr("workbench.jobs.suite.measured_row", lambda *_: row(1, 2))
    turning(0).save("net.onnx")
    Path("s.toml").write_text("model = 'net.onnx'\nrecipes = [[], 'cleanup']")
    assert [one.flag for one in wb.suite("s.toml", provider="cpu", seconds=0.01).rows] == [None, "slower"]


@pytest.mark.usefixtures("in_process")
def test_a_gain_is_no_regression():
    turning(300).save("slow.onnx"), turning(0).save("quick.onnx")
    Path("s.toml").write_text("[[test]]\nmodel = 'slow.onnx'\nafter = 'quick.onnx'")
    assert main(["suite", "s.toml", "--provider", "cpu", "--seconds", "0.05"]) == 0
    earlier = wb.Suite("s", (row(1, 1),))
    result = wb.suite("s.toml", earlier, provider="cpu", seconds=0.01)
    assert (result.verdict, result.rows[0].flag) == ("pass", "new")
    assert "In the baseline, but not in this run: m, batch 4." in result.notes


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["gone.toml"], "Cannot read gone.toml"),
        (["s.toml", "--baseline", "s.toml"], "not the JSON file of a suite's run"),
        (["s.toml", "-o", "table.xlsx"], ".md, .csv or .json"),
        (["s.toml", "--seconds", "0"], "more than 0"),
        (["s.toml", "--provider", "cudo"], "cuda"),
    ],
)
def test_bad_requests(arguments, message, capsys):
    Path("s.toml").write_text("models = ['sample:detector']")
    assert main(["suite", *arguments]) == 2
    assert message in capsys.readouterr().err


def row(before_ms, after_ms, spread=0.0, **changes):
    """As if measured. With a `spread`, the second model's rounds lie that far to either side."""
    rounds = [(before_ms,) * 9, tuple(after_ms * (1 + spread * np.linspace(-1, 1, 9)))]
    before, after = (Timing(times, 1, 0) for times in rounds)
    where = Environment("cpu", "a processor", {"onnxruntime": "1.30"}, "2026-01-01")
    latency = summarize(before, after, None, "wall time")
    comparison = wb.Comparison("m", "print", ("fuse",), {"n": 8}, where, Accuracy("pass", ""), latency)
    return measured_row("m", 4, replace(comparison, **changes))


@pytest.mark.parametrize(
    ("after_ms", "spread", "flag"),
    [
        (10.25, 0, None),
        (10.4, 0, "slower"),
        (9.75, 0, None),
        (9.6, 0, "faster"),
        (11, 0.3, None),
        (20, 0.3, "slower"),
    ],
)
def test_a_flag_needs_three_percent_and_more_than_the_noise(after_ms, spread, flag):
    measured = row(10, after_ms, spread)
    assert (measured.new_rate, measured.old_rate, measured.flag) == (4e3 / after_ms, 400, flag)
    assert against_baseline(measured, row(10, 10)).flag == flag
    assert against_baseline(row(10, 10), measured).flag == {"slower": "faster", "faster": "slower"}.get(flag)


def test_an_unchanged_original_tells_how_the_machine_has_drifted():
    old = row(20, 10)
    newer = replace(old.comparison.environment, versions={"onnxruntime": "1.31"})
    assert against_baseline(row(22, 11), old).flag is None
    assert against_baseline(row(22, 12), old).flag == "slower"
    assert "is the machine busy?" in against_baseline(row(40, 20), old).reason
    assert against_baseline(row(40, 20), old).flag == "slower"
    for change in ({"fingerprint": "another"}, {"environment": newer}, {"passes": ()}):
        assert against_baseline(row(22, 11, **change), old).flag == "slower"


def test_unlike_runs_are_not_compared():
    old = row(10, 10)
    elsewhere = replace(old.comparison.environment, device="another")
    for change, words in (({"environment": elsewhere}, "on a processor"), ({"dims": {"n": 9}}, "n was 8")):
        judged = against_baseline(row(1, 1, **change), old)
        assert (judged.flag, judged.old_rate, judged.is_regression) == ("unlike", None, True)
        assert words in judged.reason
    unseen = against_baseline(row(10, 20), None)
    assert (unseen.flag, unseen.old_rate, unseen.is_regression) == ("new", None, False)
