"""The widget's main jobs with nothing faked, driven from Python."""

import numpy as np
import pytest

import workbench as wb
from tests.helpers import run
from tests.widgets.fakes import words

pytestmark = pytest.mark.parametrize(
    "provider", [pytest.param("cuda", marks=pytest.mark.gpu), pytest.param("cpu", marks=pytest.mark.slow)]
)


def test_run_profile_export_and_open_the_file_as_the_headline_says(provider):
    ui = wb.Workbench("sample:decoder", provider=provider)
    ui.configure(curve=False)
    report = ui.run().result(300)
    ui.wait(60)
    said = words(ui.status.line)
    print(said, report, sep="\n")
    assert (report.provider, report.accuracy.verdict) == (provider, "pass")
    assert ("Recorded on" in said) == (provider == "cpu")  # a live GPU run needs no recording beside it
    assert "faster as a CUDA graph" in said
    assert "wb.GraphSession(path)" in said

    profile = ui.profile.profile().result(300)
    print(profile)
    assert all("layer0_softmax" in times for times in profile.by_rewrite)

    export = ui.export("tuned.onnx")
    print(export)
    assert export.verified
    original, session = wb.load("sample:decoder"), wb.GraphSession(export.path, provider, {})
    feed = wb.make_inputs(original, {"past_sequence_length": 100})
    wanted = run(original, **feed)[0]
    for _ in range(3):
        assert np.linalg.norm(session.run(None, feed)[0] - wanted) < 1e-2 * np.linalg.norm(
            wanted
        )  # with TF32
    assert session.graphs == (provider == "cuda")
    ui.close()
