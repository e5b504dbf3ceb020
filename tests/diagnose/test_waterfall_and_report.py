import json
import re
from dataclasses import dataclass
from html.parser import HTMLParser

import pytest

import workbench as wb
from tests.diagnose.planting import diagnose, stack
from tests.helpers import parse
from workbench.cli import main
from workbench.jobs import waterfall
from workbench.jobs.parity import Parity
from workbench.passes.base import NodePass

NASTY = "<script>$x^$</script>"


@dataclass(frozen=True)
class Spoil(NodePass):
    """Put a Sigmoid in the place of one Tanh."""

    name = "spoil"

    def match(self, node, facts):
        return node if node.name == "h_tanh1" else None

    def rewrite(self, node, edit):
        edit.replace(node.outputs[0], edit.before(node).op("Sigmoid", node.inputs[0]))
        return "spoilt"


@dataclass(frozen=True)
class Dawdle(NodePass):
    """Give the same result, after much work for nothing."""

    name = "dawdle"

    def match(self, node, facts):
        return node if node.name == "h_tanh0" else None

    def rewrite(self, node, edit):
        build, x = edit.before(node), node.inputs[0]
        copies = build.op("Expand", x, build.ints([4000, 1, 1]))
        edit.replace(
            node.outputs[0], build.op("ReduceMax", build.op("Tanh", copies), build.ints([0]), keepdims=0)
        )
        return "slowed"


@pytest.mark.usefixtures("in_process")
@pytest.mark.parametrize("together", [True, False])
def test_the_slow_pass_and_the_wrong_pass_are_each_named(together, monkeypatch):
    monkeypatch.setattr(waterfall, "TOGETHER_BYTES", 1e9 * together)
    passes = ["gather-rewrite", Dawdle(), Spoil(), "fix-dims:rows=24"]
    found = wb.waterfall(stack(3), passes, provider="cpu", seconds=0.05)
    idle, slow, wrong, _ = found.stages
    assert (idle.change_ms, slow.speed, slow.accuracy.verdict, found.dims) == (
        0,
        "slower",
        "pass",
        {"rows": 24},
    )
    assert found.first_failure is wrong
    assert found.original_ms + sum(s.change_ms for s in found.stages) == pytest.approx(
        found.stages[-1].latency_ms
    )
    assert json.loads(json.dumps(found.to_dict(), allow_nan=False))["first_failure"] == "spoil"
    if together:
        assert "Accuracy: fail after spoil" in wb.report(found).html


@pytest.mark.usefixtures("in_process")
def test_a_model_that_does_not_run_does_not_pass_because_nothing_was_rewritten():
    unloadable = parse("g (bfloat16[8] x) => (bfloat16[8] y) { y = Add(x, x) }")
    found = wb.waterfall(unloadable, "gather-rewrite", provider="cpu", seconds=0.01)
    assert found.first_failure.accuracy.verdict == "error"
    assert "cannot load it" in repr(found).splitlines()[0]


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.addresses, self.words = set(), [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for key, value in attributes if key in ("src", "href")]

    def handle_data(self, data):
        self.words += data


@pytest.mark.usefixtures("in_process")
def test_a_report_is_one_file_in_which_names_stay_text(tmp_path):
    def model(op):
        proto = parse(f"g (float[4] x) => (float[4] y) {{ y = {op}(x) }}").to_proto()
        proto.graph.name = proto.graph.node[0].name = NASTY
        return wb.load(proto)

    class Foreign:
        def _repr_html_(self):
            return "<em>my own result</em>"

    before, after = model("Abs"), model("Neg")
    results = after, diagnose(before, after), wb.profile(before, after, provider="cpu", seconds=0.01)
    page = Page(wb.report(*results, NASTY, (NASTY, Foreign())).save(tmp_path / "report.html").read_text())
    assert not page.tags & {"script", "link", "iframe"}
    assert [address[:11] for address in page.addresses if address[0] != "#"] == ["data:image/"] * 2
    assert f"First divergence: {NASTY}." in page.words
    assert re.search(r"my own result\s*Environment.*onnxruntime", page.words, re.DOTALL)
    with pytest.raises(wb.WorkbenchError, match="cannot show a int"):
        wb.report(3)


def test_the_commands_in_a_real_worker(tmp_path, capsys):
    """The Expand makes 64 MB from next to nothing, and the profile must see that."""
    text = (
        "g (float[1, 4] x) => (float[1, 4] y) {{ e = Expand(x, n)  [act] a = {}(e)  y = ReduceMax(a, zero) }}"
    )
    before, after = (
        str(parse(text.format(op), n=[rows, 4], zero=[0]).save(tmp_path / f"{op}.onnx"))
        for op, rows in (("Abs", 4), ("Neg", 4_000_000))
    )
    cpu = ["--provider", "cpu"]
    assert main(["profile", before, after, *cpu, "--seconds", "0.01", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["before"]["host_bytes"] < 60e6 < result["after"]["host_bytes"]
    assert main(["diagnose", before, after, "--pass", "fp16"]) == 2
    assert main(["report", before, "-o", before]) == 2


@pytest.mark.usefixtures("in_process")
def test_the_commands_say_what_they_found(tmp_path, capsys):
    before, after = (str(stack(3, wrong).save(tmp_path / f"{wrong}.onnx")) for wrong in (None, 1))
    cpu, brief = ["--provider", "cpu"], ["--seconds", "0.01"]
    assert main(["diagnose", before, after, *cpu, "--cut-out", str(tmp_path / "cut")]) == 1
    assert "First divergence: h_product1." in capsys.readouterr().out
    assert main(["waterfall", before, "--pass", "fp16", *cpu, *brief]) == 0
    assert "Accuracy: pass." in capsys.readouterr().out
    assert main(["report", before, after, "-o", str(tmp_path / "r.html"), *cpu, *brief]) == 1
    assert Page((tmp_path / "r.html").read_text()).words.count("First divergence: h_product1") == 2


def test_a_report_takes_a_result_that_has_nothing_to_plot():
    page = wb.report(Parity("cann", None, (), ("It is not installed.",))).html
    assert ("It is not installed." in page, "<img" in page) == (True, False)
