import re
from pathlib import Path

import pytest

from workbench.passes import BUILT_IN, PASSES

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
RUNNABLE = ["README.md", "docs/own-passes.md", "docs/measuring.md", "docs/reference.md"]


@pytest.fixture(autouse=True)
def _forget_registered_passes():
    yield
    PASSES[:] = BUILT_IN


def test_links_lead_somewhere():
    links = [
        (page, link) for page in PAGES for link in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    ]
    assert links
    assert [f"{page.name}: {link}" for page, link in links if not (page.parent / link).exists()] == []


@pytest.mark.parametrize("page", RUNNABLE)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    exec(example, {"__name__": __name__})
