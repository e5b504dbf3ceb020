"""The workbench's own files lie where the system keeps such files, or where release 0.1.0 left them."""

import pytest

from workbench.files import folders


@pytest.mark.parametrize(("kind", "earlier"), [("data", ".local/share"), ("cache", ".cache")])
def test_a_folder_of_the_first_release_stays_in_use(tmp_path, monkeypatch, kind, earlier):
    for name in ("XDG_DATA_HOME", "XDG_CACHE_HOME", "WORKBENCH_CACHE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(f"platformdirs.user_{kind}_path", lambda name, **_: tmp_path / "Library" / name)
    folder = getattr(folders, f"{kind}_folder")
    assert folder() == tmp_path / "Library" / "onnx-workbench"
    (old := tmp_path / earlier / "onnx-workbench").mkdir(parents=True)
    assert folder() == old
