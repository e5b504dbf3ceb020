import numpy as np
import pytest
from matplotlib.figure import Figure

import workbench as wb
from workbench.reports.theme import save_figure


@pytest.mark.parametrize("name", ["plot.PDF", "plot.png", "plot.svg"])
def test_a_full_disk_gives_one_line_and_leaves_the_old_plot(name, tmp_path):
    resource, path = pytest.importorskip("resource"), tmp_path / name
    figure = Figure((1, 1))
    save_figure(figure, path)
    old, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    figure.subplots().plot(np.random.default_rng(0).random(3000))  # more than a file buffers
    resource.setrlimit(resource.RLIMIT_FSIZE, (50, limits[1]))
    try:
        with pytest.raises(wb.WorkbenchError, match="Cannot write"):
            save_figure(figure, path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (path.read_bytes(), list(tmp_path.glob(".*"))) == (old, [])
