"""What release 0.1.0 stored still opens whole, and programs written against it still work.

`record.py` made the folder with that release. Never edit its files: mend the code, or add a migration.
The commands' JSON keys take a minute, so `.ci/use_installed.py` checks those.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from tests.compatibility import surface
from workbench.jobs.history import History
from workbench.jobs.trials.store import Store

STORED = Path(__file__).with_name("0.1.0")
CALLS = {
    "layer": {"AppendHeads", "FlashDecode", "SwiGLU"},
    "portable": {"FlashDecodePortable", "FlashDecodePortable_2"},
    "two-signatures": {"FlashDecode", "FlashDecode_2"},
    "four-bits": set(),
}


def stored(name):
    return json.loads((STORED / name).read_text(encoding="utf-8"))


def lost(old, new, path=""):
    """The places at which `new` lacks something of `old`. It may have more, and a later version."""
    if isinstance(old, dict) and isinstance(new, dict):
        keys = old.keys() - {"version"}
        return [place for key in keys for place in lost(old[key], new.get(key, ...), f"{path}.{key}")]
    if isinstance(old, list) and isinstance(new, list | tuple) and len(old) == len(new):
        return [place for pair in zip(old, new, strict=True) for place in lost(*pair, path)]
    return [] if old == new else [path]


@pytest.mark.parametrize("provider", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("passes", [(), ("default", "cleanup", "fuse")], ids=["as stored", "tuned again"])
@pytest.mark.parametrize("name", CALLS)
def test_a_tuned_model_gives_the_same_results(tmp_path, name, passes, provider):
    model, feed = wb.load(STORED / f"{name}.onnx"), dict(np.load(STORED / f"{name}.npz"))
    assert {node.op_type for node in model.ir.graph if node.domain == "workbench"} == CALLS[name]
    assert wb.Recipe.load(STORED / f"{name}.onnx").passes
    expected = [feed.pop(f"arr_{place}") for place in range(len(model.ir.graph.outputs))]
    session = wb.session(model.apply(*passes).save(tmp_path / "again.onnx"), provider, {"use_tf32": 0})
    for got, want in zip(session.run(None, feed), expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-5)


def test_a_recipe():
    assert wb.Recipe.load(STORED / "recipe.toml").passes == (
        wb.FlashDecoding(splits=8),
        wb.GatherRewrite(),
        wb.ZeroPoint(dtype="int8", lossy=True, skip=("a", "b")),
        wb.Cleanup(),
        wb.StaticCache(max_length=64),
        wb.FixDims({"batch_size": 1}),
        wb.Fuse(target="onnx"),
        wb.Float16(keep_io_types=False),
        wb.Quantize(bits=8, block_size=64, accuracy_level=0, embeddings=False),
    )


def test_a_result():
    comparison = wb.Comparison.from_dict(stored("comparison.json"))
    assert lost(stored("comparison.json"), comparison.to_dict()) == []
    assert "pass" in repr(comparison)
    assert comparison.plot().axes


def test_a_history_entry(tmp_path):
    (run,) = History(shutil.copytree(STORED / "history", tmp_path / "history")).runs()
    old = stored(f"history/{run.id}.json")
    assert (run.source, list(run.weight_bytes)) == (old["source"], old["weight_bytes"])
    assert lost(old["settings"], run.settings) + lost(old["comparison"], run.comparison.to_dict()) == []


def test_a_stored_trial(trial_store):
    (file,) = shutil.copytree(STORED / "trials", trial_store).glob("*/*.json")
    (found,) = Store().on_every_device(file.parent.name).values()
    assert lost(json.loads(file.read_text())["comparison"], found.to_dict()) in ([], [".stored"])


def test_a_suite_and_its_result_as_the_baseline():
    old = stored("suite.json")
    assert lost(old, wb.Suite.from_dict(old).to_dict()) == []
    new = wb.suite(STORED / "suite.toml", STORED / "suite.json", provider="cpu").to_dict()
    assert new["rows"][0]["name"] == old["rows"][0]["name"]
    assert surface.lost_keys(surface.key_paths(old), surface.key_paths(new)) == []


def test_the_public_names_take_the_same_arguments():
    broken = {}
    for name, old in stored("names.json").items():
        found = surface.resolve(name)
        new = surface.parameters(found) if old else []
        in_order = [one for one in old if not one.startswith(("*", "..."))]
        gone = {one for one in old if not any(_still_takes(other, one) for other in new)}
        required = {one for one in new if "=" not in one and not one.startswith("...")} - set(old)
        if gone or required or not all(map(_still_takes, new, in_order)):
            broken[name] = old, new
    assert broken == {}


def _still_takes(new, old):
    return old in (new, f"*{new}", new.partition("=")[0])


def test_the_commands_take_the_same_flags():
    now = surface.flags()
    for command, old in stored("flags.json").items():
        assert {flag.rstrip("!") for flag in old} <= {flag.rstrip("!") for flag in now[command]}, command
        assert {flag for flag in now[command] if flag.endswith("!")} <= set(old), command
