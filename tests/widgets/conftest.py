import numpy as np
import pytest

import workbench as wb
from tests.helpers import parse
from tests.widgets.fakes import InstantCompare

LAYER = """
layer (float[1,2,1,8] q, float[1,2,length,8] k, float[1,2,length,8] v, int64[3] rows)
    => (float[1,2,1,4] even, float[1,2,1,4] odd, float[1,2,1,3] picked) {
    [keys] kt = Transpose<perm=[0,1,3,2]>(k)
    [scores] s = MatMul(q, kt)
    [softmax] p = Softmax<axis=-1>(s)
    [mix] o = MatMul(p, v)
    [evens] even = Gather<axis=3>(o, even_rows)
    [odds] odd = Gather<axis=3>(o, odd_rows)
    [pick] picked = Gather<axis=3>(o, rows)
}
"""


@pytest.fixture(autouse=True)
def _own_folders(tmp_path, monkeypatch):
    monkeypatch.setenv("WORKBENCH_HISTORY", str(tmp_path / "history"))
    monkeypatch.delenv("WORKBENCH_MODEL", raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def layer():
    """An attention, two gathers that can be rewritten, and one that cannot."""
    return parse(LAYER, even_rows=np.arange(0, 8, 2), odd_rows=np.arange(1, 8, 2))


@pytest.fixture
def ui(layer):
    made = wb.Workbench(layer)
    made.configure(curve=False)
    made.wait(60)
    yield made
    made.cancel()
    made.wait(60)


@pytest.fixture
def instant(monkeypatch):
    """Runs that answer at once with a made-up result. Set `verdict`, or clear `gate` to hold them."""
    fake = InstantCompare()
    monkeypatch.setattr("workbench.widgets.state.runs.compare", fake)
    return fake
