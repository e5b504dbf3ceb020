from pathlib import Path

import pytest

import workbench as wb
from workbench.jobs.suite.file import read_suite

USUAL = """
[[test]]
name = "net"
model = "models/a b.onnx"
batch_sizes = [1, 8]
recipe = ["fuse", "mine.toml"]
"""


def read(text):
    Path("suites").mkdir(exist_ok=True)
    Path("suites/s.toml").write_bytes(text.encode())
    return read_suite("suites/s.toml").tests


def test_paths_start_at_the_file():
    (test,) = read(USUAL)
    folder = Path("suites").absolute()
    assert (test.model, test.recipe) == (str(folder / "models/a b.onnx"), ("fuse", folder / "mine.toml"))


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + USUAL.replace("\n", "\r\n"),
        "[[Models]]\nNAME='net'\nPath='models\\a b.onnx'\nBatch-Size=[1,'8']\nPasses=['fuse','mine.toml']",
        "[defaults]\nbatches=[1,8]\npasses=['fuse','mine.toml']\n[tests.net]\nfile='models/a b.onnx'",
        "[recipes]\nx=['fuse','mine.toml']\n[model]\nname='net'\n"
        "source='models/a b.onnx'\nbatch=[1,8]\nrecipe='x'",
    ],
)
def test_other_spellings(text):
    assert read(text) == read(USUAL)


@pytest.mark.parametrize("heading", ["[[recipes]]", "[[recipe]]", "[[models.recipes]]"])
def test_recipes_as_tables_with_names(heading):
    tests = read(
        f"[[models]]\npath='a.onnx'\n{heading}\nname='half'\npasses=['fp16']\n{heading}\npass='fuse'"
    )
    assert [(test.name, test.recipe) for test in tests] == [("a, half", ("fp16",)), ("a, fuse", ("fuse",))]


def test_everything_under_one_heading():
    assert read("[suite]\nmodels=['a.onnx']\nbatch=2") == read("models=['a.onnx']\nbatch=2")


def test_a_row_for_each_recipe_and_names_from_folders():
    tests = read("""
        recipes = ["default", ["fuse", "fp16"]]
        dims = {a = 1, b = 2}
        tests = ["bert/onnx/model.onnx", {model = "Sample:detector", recipe = "cleanup", dims = {b = 3}}]
    """)
    assert [(test.name, test.recipe) for test in tests] == [
        ("bert, default", ("default",)),
        ("bert, fuse fp16", ("fuse", "fp16")),
        ("detector", ("cleanup",)),
    ]
    assert (tests[2].model, tests[2].dims) == ("sample:detector", {"a": 1, "b": 3})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "lists no models"),
        ('models = ["C:\\Users\\a.onnx"]', "not valid TOML.*single quotes"),
        ("version = 2\nnovelty = 1", "format version 2"),
        (USUAL + "batch_sises = 1", "in test 1. Did you mean 'batch_sizes'"),
        (USUAL + "batch = 1", "sets batch_sizes a second time"),
        (USUAL + "after = 'b.onnx'", "both `after` and `recipe`"),
        (USUAL + "seconds = 0", "`seconds` more than 0"),
        (USUAL + "dims = 3", "`dims` must be a table"),
        (USUAL.replace("8", "0"), "whole number from 1, not 0"),
        (USUAL.replace("fuse", "fusee"), "Test 'net': .*Did you mean 'fuse'"),
        (USUAL + USUAL, "Two tests are called 'net'"),
        ("[[test]]\nname = 'a'", "names no model"),
        ("test = 3", "table of keys in test 1"),
    ],
)
def test_mistakes_are_named(text, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        read(text)
