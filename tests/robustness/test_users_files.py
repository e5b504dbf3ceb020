"""Nothing of the user's is replaced unasked."""

import os
import shutil
import subprocess
import sys
import threading

import numpy as np
import onnx
import pytest

import workbench as wb
from tests.robustness.interrupted_saves import NEW, OLD, scaling
from tests.robustness.test_saving import PAIR, factor, names
from workbench import files
from workbench.cli import main
from workbench.files import external_data


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("apart", [False, True])
@pytest.mark.parametrize("keep", [shutil.move, shutil.copy, os.link])
@pytest.mark.parametrize("kept", ["best.onnx", "model.onnx.bak"])
def test_a_model_that_was_put_aside_keeps_its_weights(tmp_path, keep, kept, apart):
    keep(scaling(OLD).save("model.onnx", external_data=True), kept)
    for _ in range(2):
        scaling(NEW).save("model.onnx", external_data=apart)
    assert (factor(kept), factor("model.onnx")) == (OLD, NEW)
    assert names(tmp_path) == sorted([kept, *PAIR, *["model.onnx.2.data"] * apart])


def test_a_save_in_place_spares_a_backup():
    shutil.copy(scaling(OLD).save("model.onnx", external_data=True), "backup.onnx")
    wb.load("model.onnx").apply("fp16").save("model.onnx")
    assert factor("backup.onnx") == factor("model.onnx") == OLD


def test_the_model_behind_a_link_stays_whole(tmp_path):
    scaling(OLD).save("model.onnx", external_data=True).rename("v1.onnx")
    (tmp_path / "model.onnx").symlink_to("v1.onnx")
    before = contents(tmp_path)
    with pytest.raises(wb.WorkbenchError, match="holds the weights of"):
        wb.load("v1.onnx").apply("fp16").save("model.onnx")
    wb.load("model.onnx").apply("fp16").save("model.onnx")
    assert {path.name for path, old in before.items() if path.read_bytes() != old} == {"model.onnx"}
    assert factor("v1.onnx") == factor("model.onnx") == OLD


def test_a_link_to_the_replaced_model_is_no_other_model(tmp_path):
    (tmp_path / "latest.onnx").symlink_to(scaling(OLD).save("model.onnx", external_data=True))
    scaling(NEW).save("model.onnx", external_data=True)
    assert names(tmp_path) == ["latest.onnx", *PAIR]


@pytest.mark.parametrize("why", ["read-only", "no model reads it"])
def test_a_data_file_that_may_not_be_replaced(tmp_path, why):
    path, data = scaling(OLD).save("model.onnx", external_data=True), tmp_path / "model.onnx.data"
    data.chmod(0o444) if why == "read-only" else path.unlink()
    old = data.read_bytes()
    assert factor(scaling(NEW).save(path, external_data=True)) == NEW
    assert data.read_bytes() == old


def test_the_weights_of_a_model_are_no_place_to_write(tmp_path):
    proto = scaling(OLD).to_proto()
    onnx.save(proto, "theirs.onnx", save_as_external_data=True, location=(name := "w" * 200 + ".bin"))
    assert external_data.locations(tmp_path / "theirs.onnx") == {name}
    with pytest.raises(wb.WorkbenchError, match=r"holds the weights of theirs\.onnx"):
        scaling(NEW).save(name)
    with (
        pytest.raises(wb.WorkbenchError, match="holds the weights of"),
        files.staged(tmp_path / "a") as draft,
    ):
        draft.with_name(name).touch()
    assert factor("theirs.onnx") == OLD


def test_metadata_called_location_names_no_data_file(tmp_path):
    proto = scaling(OLD).to_proto()
    proto.metadata_props.add(key="location", value="Lisbon")
    assert external_data.locations(wb.load(proto).save(tmp_path / "model.onnx")) == set()


@pytest.mark.parametrize(
    "command",
    [
        "optimize m.onnx --inputs real.npz -o real.npz",
        "optimize m.onnx --inputs real.npz -o real.npz --no-verify",
        "optimize m.onnx --inputs link.npz -o sub/../real.npz",
        "optimize m.onnx --recipe recipe.toml -o recipe.toml",
        "optimize m.onnx --recipe tuned.onnx -o tuned.onnx",
        "optimize m.onnx -o m.onnx.data",
        "tune m.onnx --inputs real.npz -o real.npz",
        "suite suite.toml --baseline old.json -o old.json",
        "compare m.onnx m.onnx --inputs real.svg --plot real.svg",
    ],
)
def test_a_command_does_not_overwrite_what_it_reads(tmp_path, capsys, command):
    scaling(OLD).save("m.onnx", external_data=True)
    scaling(OLD).apply("cleanup").save("tuned.onnx")
    wb.Recipe(["cleanup"]).save("recipe.toml")
    np.savez("real.npz", x=np.ones(4096, np.float32))
    shutil.copy("real.npz", "real.svg")
    (tmp_path / "link.npz").symlink_to("real.npz")
    (tmp_path / "sub").mkdir()
    (tmp_path / "suite.toml").write_text('[[models]]\nmodel = "m.onnx"\n')
    (tmp_path / "old.json").write_text("{}")
    before = contents(tmp_path)
    assert main(command.split()) == 2
    assert "Choose another name" in capsys.readouterr().err
    assert contents(tmp_path) == before


def test_a_job_called_from_python_has_the_same_rule():
    np.savez("real.npz", x=np.ones(4096, np.float32))
    with pytest.raises(wb.WorkbenchError, match="is also an input"):
        wb.optimize(scaling(OLD), "real.npz", inputs="real.npz")
    scaling(OLD).save("real.npz")  # the job has ended


def test_a_command_may_save_a_model_in_place(tmp_path, capsys):
    scaling(OLD).save("model.onnx", external_data=True)
    assert main(["optimize", "model.onnx", "-o", "model.onnx", "--pass", "cleanup", "--no-verify"]) == 0
    assert (names(tmp_path), factor("model.onnx")) == (PAIR, OLD)
    assert "Its weights are in model.onnx.data." in capsys.readouterr().out
    assert wb.Recipe.load("model.onnx").passes == (wb.Cleanup(),)


def test_a_folder_of_the_users_is_not_taken_for_a_cut_out(tmp_path):
    scaling(OLD).save("before.onnx"), scaling(NEW).save("after.onnx")
    np.savez("inputs.npz", x=np.ones(4096, np.float32))
    (tmp_path / "reproduce.py").write_text("print('mine')\n")
    before = contents(tmp_path)
    with pytest.raises(wb.WorkbenchError, match="holds other files"):
        wb.diagnose(scaling(OLD), scaling(NEW), cut_out=".")
    assert contents(tmp_path) == before


def test_a_cut_out_is_replaced_unless_it_is_read_or_was_changed(tmp_path):
    for _ in range(2):
        assert wb.diagnose(scaling(OLD), scaling(NEW), cut_out="cut", provider="cpu").cut_out
    with pytest.raises(wb.WorkbenchError, match="is also an input"):
        wb.diagnose("cut/before.onnx", "cut/after.onnx", cut_out="cut")
    scaling(7).save("cut/after.onnx")
    with pytest.raises(wb.WorkbenchError, match="holds other files"):
        wb.diagnose(scaling(OLD), scaling(NEW), cut_out="cut")


def test_a_save_waits_for_another_process_that_is_moving_its_files_in(tmp_path):
    holder = (
        "import pathlib; from workbench.files.staging import one_at_a_time\n"
        "with one_at_a_time(pathlib.Path()): print(flush=True); input()"
    )
    model = scaling(NEW)
    saver = threading.Thread(target=lambda: model.save("model.onnx", external_data=True))
    with subprocess.Popen(
        [sys.executable, "-c", holder], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as other:
        other.stdout.readline()
        saver.start()
        saver.join(0.5)
        assert not (tmp_path / "model.onnx").exists()
        other.communicate(b"\n")
    saver.join()
    assert factor("model.onnx") == NEW


def test_a_name_that_is_not_utf8(tmp_path):
    path = scaling(OLD).save(os.fsdecode(b"caf\xe9.onnx"), external_data=True)
    scaling(NEW).save(path, external_data=True)
    assert wb.load(path).origin.data_files == (tmp_path / "caf_.onnx.data",)
    assert factor(path.rename("cafe.onnx")) == NEW
