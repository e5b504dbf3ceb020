import importlib.util
import re

import typer

import workbench as wb
from tests.docs.pages import PAGES, ROOT
from workbench.cli.app import app


def anchors(text):
    titles = re.findall(r"^#+ (.*)", text, re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def test_links_lead_somewhere():
    broken = []
    links = [
        (page, link) for page, text in PAGES.items() for link in re.findall(r"\]\((?!http)(.+?)\)", text)
    ]
    for page, link in links:
        file, _, anchor = link.partition("#")
        target = (ROOT / page).parent / file if file else ROOT / page
        if not target.exists() or (anchor and anchor not in anchors(target.read_text(encoding="utf-8"))):
            broken.append(f"{page}: {link}")
    assert links
    assert broken == []


def test_the_index_lists_every_page():
    listed = {f"docs/{link}" for link in re.findall(r"\]\(([^)#]+)", PAGES["docs/README.md"])}
    assert PAGES.keys() - listed == {"README.md", "docs/README.md"}
    assert "(docs/README.md)" in PAGES["README.md"]


def test_the_reference_has_every_command_and_public_name():
    reference = PAGES["docs/reference.md"]
    commands = typer.main.get_command(app).commands
    assert [name for name in commands if f"`workbench {name}" not in reference] == []
    described = reference + PAGES["docs/passes.md"]
    assert [name for name in wb.__all__ if not re.search(rf"(`|wb\.){name}\b", described)] == []


def test_the_benchmarks_that_are_named_exist():
    named = {module for text in PAGES.values() for module in re.findall(r"-m (benchmarks\.\w+)", text)}
    assert named
    assert [module for module in named if not importlib.util.find_spec(module)] == []
