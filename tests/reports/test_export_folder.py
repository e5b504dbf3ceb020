import subprocess
import zipfile

import numpy as np
import pytest

import workbench as wb
from tests.helpers import parse
from tests.widgets.fakes import comparison
from workbench.cli import main
from workbench.reports.export_folder import ExportDraft


@pytest.fixture
def tuned():
    model = parse("g (float[n,8] x) => (float[n,4] y) { y = Gather<axis=1>(x, i) }", i=np.arange(0, 8, 2))
    return model.apply("gather-rewrite")


def test_a_downloaded_script_runs_by_itself_for_a_model_that_came_from_python(tuned, tmp_path):
    archive = ExportDraft(tuned, {"dims": {"n": 3}}).archive("out.onnx", tmp_path)
    assert zipfile.ZipFile(archive).getinfo("out-export/reproduce.sh").external_attr >> 16 & 0o100
    saved = tmp_path / "contents" / "out.onnx"
    wanted = saved.read_bytes()
    saved.unlink()
    subprocess.run(
        ["./reproduce.sh"], cwd=saved.with_name("out-export"), env={"PATH": "/usr/bin:/bin"}, check=True
    )
    assert saved.read_bytes() == wanted


def test_only_a_comparison_of_this_model_verifies_it(tuned, tmp_path):
    with pytest.raises(wb.WorkbenchError, match="of another model or of other passes"):
        wb.export_folder(tuned, tmp_path / "out.onnx", comparison(tuned.original))
    assert not list(tmp_path.iterdir())
    assert wb.export_folder(tuned, tmp_path / "out.onnx", comparison(tuned)).verified


def test_the_command_writes_the_folder(tmp_path):
    output = tmp_path / "out.onnx"
    assert main(["optimize", "sample:detector", "-o", str(output), "--no-verify", "--export-folder"]) == 0
    assert wb.Recipe.load(tmp_path / "out-export" / "recipe.toml") == wb.Recipe.load(output)
    assert "Not verified" in (tmp_path / "out-export" / "summary.txt").read_text()
