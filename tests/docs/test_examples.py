"""The manual's examples, run as written, on small stand-ins for the reader's files."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
import typer

import workbench as wb
from tests.docs.pages import PAGES, blocks
from tests.helpers import parse
from tests.tasks import models
from workbench.cli import main
from workbench.cli.app import app
from workbench.passes import BUILT_IN, PASSES

NEEDS = {
    "docs/deploying.md": [pytest.mark.gpu],
    "docs/folders.md": [pytest.mark.slow, pytest.mark.exports],
    "docs/exporting.md": [pytest.mark.slow, pytest.mark.exports, pytest.mark.hub],
}
ELSEWHERE = {
    "lab",
    "--fix",
    "--scheduler",
    "--provider",
}  # a browser, a cluster, a GPU or pip; they have tests of their own


def commands(page):
    """The arguments of each line that starts with the command."""
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ")
    found = re.findall(r"^workbench ([^>\n]*)", lines, re.MULTILINE)
    return [shlex.split(line, comments=True) for line in found]


def marks(page):
    return NEEDS.get(page, []) + [pytest.mark.hub] * ("hf://" in str(runnable(page)))


def runnable(page):
    return [arguments for arguments in commands(page) if not ELSEWHERE & set(arguments)]


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    PASSES[:] = BUILT_IN


def write_the_readers_files(page):
    if page == "docs/tasks.md":
        models.save_tokenizer()
        before = after = wb.load(models.answerer())
        question = {"id": "1", "question": "who wrote it", "answers": [{"text": "Ada Lovelace"}]}
        paragraph = {"context": "Ada Lovelace wrote it", "qas": [question]}
        Path("dev-v1.1.json").write_text(json.dumps({"data": [{"paragraphs": [paragraph]}]}))
    else:
        before = wb.load("sample:detector" if page == "docs/targets.md" else "sample:decoder")
        after = before.apply("default")
    for name, model in {
        "model": before,
        "before": before,
        "decoder": before,
        "after": after,
        "tuned": after,
    }.items():
        model.save(f"{name}.onnx")
    if page == "docs/passes/int8.md":
        classifier = """g (float[n, 32, 4, 4] images) => (float[n, 32] logits) {
            c = Conv(images, w)  p = GlobalAveragePool(c)  logits = Flatten(p) }"""
        classes = np.eye(32, dtype=np.float32)[..., None, None]
        parse(classifier, w=classes).save("resnet.onnx")
        np.savez("images.npz", images=np.tile(classes, (1, 1, 4, 4)))
    if page == "docs/tuning.md":
        models.save_tokenizer()
        Path("sentences.txt").write_text("who wrote it Ada Lovelace wrote it\n" * 40)
    np.savez("real.npz", input_ids=[[5, 900, 17]])
    Path("atc.log").write_text("E19010: No parser is registered for Op [head, optype [ai.onnx::22::Conv]].")
    Path("suite.toml").write_text('[[test]]\nmodel = "sample:attention"\npasses = ["flash-decoding"]')


@pytest.mark.parametrize(
    "page", [pytest.param(page, marks=NEEDS.get(page, ())) for page in PAGES if blocks(page, "python")]
)
def test_python(page):
    if page == "docs/deploying.md":  # its code goes on from its command
        write_the_readers_files(page)
        assert [main(arguments) for arguments in commands(page)] == [0]
    names = {"__name__": __name__}
    for code in blocks(page, "python"):
        exec(compile(code, page, "exec"), names)
    for test in [found for name, found in names.items() if name.startswith("test_")]:
        test()


@pytest.mark.slow
@pytest.mark.parametrize("page", [pytest.param(page, marks=marks(page)) for page in PAGES if runnable(page)])
def test_commands(page, capsys):
    write_the_readers_files(page)
    for arguments in runnable(page):
        arguments += ["--time-budget", "10"] * (arguments[0] == "tune")
        may_flag_noise = "--baseline" in arguments  # this machine may be busy
        assert main(arguments) in ((0, 1) if may_flag_noise else (0,)), (arguments, capsys.readouterr())


def test_every_command_line_parses():
    group, lines = typer.main.get_command(app), [line for page in PAGES for line in commands(page)]
    for name, *arguments in lines:
        group.commands[name].make_context(name, arguments)
    assert len(lines) == sum(len(re.findall(r"^workbench ", text, re.MULTILINE)) for text in PAGES.values())
