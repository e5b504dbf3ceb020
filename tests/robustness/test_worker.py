"""A runtime that hangs or runs out of memory is reported, and costs only its own run."""

from pathlib import Path

import numpy as np
import psutil
import pytest

import workbench as wb
from tests.helpers import parse
from tests.measure.test_runtime import ENDLESS
from workbench.cli import main
from workbench.measure import runs
from workbench.runtime import host, providers, sessions
from workbench.runtime.sessions import Target
from workbench.runtime.stored import Stored
from workbench.runtime.worker import Worker


def test_too_much_memory_and_then_a_hang(tmp_path, monkeypatch):
    endless = parse(ENDLESS, forever=2**62, yes=True).save(tmp_path / "endless.onnx")
    greedy = parse("g (float[2] x) => (float[] y) { y = Expand(x, shape) }", shape=[2**55, 2])
    (feed := Stored(tmp_path / "feed")).write({"x": np.ones(2, np.float32)})
    others, heard = set(psutil.Process().children()), []
    progress = wb.Progress(lambda activity, fraction: heard.append(activity))
    with Worker() as worker:
        with pytest.raises(wb.RunError, match="Failed to allocate memory"):
            worker.call(runs.errors, progress, Target(greedy.save(tmp_path / "greedy.onnx")), feed, feed, {})
        monkeypatch.setenv("WORKBENCH_TIMEOUT", "0.4")
        monkeypatch.setattr("workbench.runtime.worker.SILENCE_NOTICE_SECONDS", 0)
        progress.report("Checking")
        with pytest.raises(wb.RunError, match=r"seems to hang.* after 0\.4 s.* WORKBENCH_TIMEOUT"):
            worker.call(runs.errors, progress, Target(endless), feed, feed, {})
        assert set(psutil.Process().children()) <= others
        assert heard[-1].startswith("Checking: no word from ONNX Runtime")
        monkeypatch.setenv("WORKBENCH_TIMEOUT", "soon")
        with pytest.raises(wb.WorkbenchError, match="WORKBENCH_TIMEOUT must be a number"):
            worker.call(host.start, progress, "cpu", 0)


def test_a_full_scratch_folder_is_named():
    with pytest.raises(wb.WorkbenchError, match=r"No space left.*TMPDIR"):
        Stored(Path("/dev/full")).write({"x": np.ones(2)})


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_options_with_which_a_provider_does_not_start_are_bad_input(monkeypatch):
    monkeypatch.setattr(providers, "trouble", lambda provider: None)  # and then it is not there
    with pytest.raises(wb.WorkbenchError, match="MIGraphX provider does not take speed=high") as caught:
        sessions.session("sample:detector", "migraphx", {"speed": "high"})
    assert not isinstance(caught.value, wb.RunError)  # which would be exit status 1


@pytest.mark.gpu
@pytest.mark.parametrize("option", ["bogus=1", "device_id=99", "use_tf32=maybe"])
def test_a_bad_cuda_option_is_exit_status_2(option, capsys):
    assert (
        main(f"compare sample:detector sample:detector --provider cuda --provider-option {option}".split())
        == 2
    )
    assert capsys.readouterr().err.count("\n") == 1
