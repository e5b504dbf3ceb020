"""Whatever stops a save, the name holds the old model or the new one, with its own weights."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import workbench as wb
from tests.helpers import run
from tests.robustness import interrupted_saves
from tests.robustness.interrupted_saves import NEW, OLD, scaling
from workbench.graph.mapping import map_external_data

PAIR = ["model.onnx", "model.onnx.data"]
FORMS = ["inline-inline", "inline-apart", "apart-inline", "apart-apart"]


def factor(path):
    """As ONNX's own loader finds it, which is the strictest."""
    (only,) = {onnx.numpy_helper.to_array(tensor).flat[0] for tensor in onnx.load(path).graph.initializer}
    return only


def names(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.fixture(scope="module")
def attempts(tmp_path_factory):
    root = tmp_path_factory.mktemp("saves")
    subprocess.run([sys.executable, interrupted_saves.__file__, root], check=True, timeout=300)

    def of(case):
        outcomes = sorted((root / case).glob("*.outcome"), key=lambda path: int(path.stem))
        return [(path.read_text(), path.with_suffix("")) for path in outcomes]

    return of


@pytest.mark.parametrize("forms", FORMS)
def test_a_kill_at_any_step_leaves_a_whole_model(attempts, forms):
    *killed, (_, finished) = attempts(f"kill-{forms}")
    assert {outcome for outcome, _ in killed} == {"killed"}
    found = [factor(folder / "model.onnx") for _, folder in killed]
    assert found == sorted(found)
    assert set(found) == {OLD, NEW}
    assert names(finished) == (PAIR if forms.endswith("apart") else PAIR[:1])


def test_the_next_save_clears_away_what_a_kill_left(attempts, monkeypatch):
    monkeypatch.setattr("psutil.pid_exists", lambda pid: pid == os.getpid())  # numbers are used again
    folders = [folder for _, folder in attempts("kill-apart-apart")]
    assert any("interim" in name for folder in folders for name in names(folder))
    for folder in folders:
        copy = folder.with_suffix(".copy")
        shutil.copytree(folder, copy)
        assert factor(scaling(7).save(copy / "model.onnx", external_data=True)) == 7
        assert names(copy) == PAIR


@pytest.mark.parametrize("how", ["full", "quota"])
@pytest.mark.parametrize("forms", FORMS)
def test_a_save_that_reports_a_full_disk_has_changed_nothing(attempts, how, forms):
    tried = attempts(f"{how}-{forms}")
    assert sum(outcome == "refused" for outcome, _ in tried) >= 3
    for outcome, folder in tried:
        assert factor(folder / "model.onnx") == (OLD if outcome == "refused" else NEW)
        if outcome == "refused":
            assert names(folder) == (PAIR if forms.startswith("apart") else PAIR[:1])


def test_where_mapped_weights_cannot_be_replaced_the_new_ones_keep_another_name(tmp_path, monkeypatch):
    """As on Windows."""
    path = scaling(OLD).save(tmp_path / "model.onnx", external_data=True)

    def refusing(action):
        def act(*paths, **keywords):
            if Path(paths[-1]) == tmp_path / "model.onnx.data":
                raise PermissionError(13, "The file is in use")
            return action(*paths, **keywords)

        return act

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", refusing(os.replace))
        patch.setattr(os, "unlink", refusing(os.unlink))
        for number in (1, 2):
            assert factor(scaling(NEW + number).save(path, external_data=True)) == NEW + number
            assert names(tmp_path) == [*PAIR, f"model.onnx.interim-{number}.data"]
    assert factor(scaling(NEW).save(path, external_data=True)) == NEW
    assert names(tmp_path) == PAIR


def test_contents_are_on_the_disk_before_they_get_their_name(tmp_path, monkeypatch):
    synced, moves, replace = [], [], os.replace

    def checked(draft, target):
        moves.append(Path(draft).stat().st_ino in synced)
        replace(draft, target)

    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.fstat(descriptor).st_ino))
    monkeypatch.setattr(os, "replace", checked)
    for _ in range(2):
        scaling(OLD).save(tmp_path / "model.onnx", external_data=True)
    wb.Recipe(["cleanup"]).save(tmp_path / "recipe.toml")
    assert moves == [True] * 7
    assert synced.count(tmp_path.stat().st_ino) == 7


def test_an_inline_save_leaves_a_data_file_that_is_not_the_old_models(tmp_path):
    path = scaling(OLD).save(tmp_path / "model.onnx", external_data=True)
    other = path.rename(tmp_path / "other.onnx")
    for _ in range(2):
        scaling(NEW).save(path)
    assert factor(other) == OLD
    path.write_bytes(other.read_bytes())  # now both read model.onnx.data
    wb.load(other).save(path, external_data=False)
    assert factor(other) == factor(path) == OLD


def test_weights_that_another_program_writes_into_are_not_read(tmp_path):
    model = wb.load(scaling(OLD).save(tmp_path / "model.onnx", external_data=True))
    (tmp_path / "model.onnx.data").write_bytes(b"")  # reading the mapping would now end the process
    for use in (lambda: model.apply("fp16"), lambda: model.save(tmp_path / "out.onnx"), model.to_proto):
        with pytest.raises(wb.WorkbenchError, match="written to since it was loaded"):
            use()
    with pytest.raises(wb.WorkbenchError, match="written to since it was loaded"):
        wb.compare(model, model)


def test_a_snapshot_outlives_the_removal_of_its_data_file(tmp_path):
    model = wb.load(path := scaling(OLD).save(tmp_path / "model.onnx", external_data=True))
    model.save(path, external_data=False)
    assert names(tmp_path) == PAIR[:1]
    assert run(model, x=np.ones(4096, np.float32))[0][0] == OLD**2


def test_a_load_that_a_save_overtakes_does_not_mix_the_two(tmp_path, monkeypatch):
    path, new = scaling(OLD).save(tmp_path / "model.onnx", external_data=True), scaling(NEW)

    def overtaken(model, source):
        new.save(path, external_data=True)
        return map_external_data(model, source)

    monkeypatch.setattr("workbench.graph.reading.map_external_data", overtaken)
    with pytest.raises(wb.WorkbenchError, match="replaced while it was being read"):
        wb.load(path)
