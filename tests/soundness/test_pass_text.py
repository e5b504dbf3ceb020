"""Fuzzing the text form of passes, presets, sweeps and recipe files."""

import random
import time

import pytest

import workbench as wb
from workbench.passes import PASSES
from workbench.recipes import PRESETS, expand_sweep

SCRAPS = [
    *':,=/"\\ \t\n\r\0\x7f\x85\u2028\ufeff\udc80²٣ßİ😀#[]-_.',
    *(
        "skip",
        "skip=",
        "SKIP",
        "auto",
        "true",
        "0",
        "-1",
        "1e3",
        "0" * 30 + "4",
        "9" * 5000,
        r"\u12",
        r"\ud800",
    ),
]


def random_text(chance):
    """Well-formed text, which is then damaged a little, since noise is refused at its first letter."""
    name = chance.choice([*(cls.name for cls in PASSES), *PRESETS])
    cls = type(chance.choice(wb.Recipe([name]).passes))
    settings = [
        f"{name}={chance.choice([option.default, *option.choices, *option.stops])}"
        for name, option in cls.options().items()
        if option.default != ""
    ]
    settings += ["skip=/a/b", 'skip="x,\\"y"', *["n=4", '"a b"=2'] * (cls is wb.FixDims)]
    text = f"{name}:{','.join(chance.sample(settings, chance.randint(0, len(settings))))}"
    return damaged(text, chance)


def damaged(text, chance):
    for _ in range(chance.choice([0, 0, 1, 1, 2, 4])):
        start = chance.randint(0, len(text))
        text = text[:start] + chance.choice(SCRAPS) + text[start + chance.choice([0, 0, 1, 3]) :]
    return text


def read_or_none(read, text):
    try:
        return read(text)
    except wb.WorkbenchError:
        return None


@pytest.mark.parametrize("count", [1000, pytest.param(10_000, marks=pytest.mark.slow)])
def test_text_is_refused_or_read_and_then_survives_a_file(count):
    chance, read = random.Random(0), 0
    for _ in range(count):
        text = random_text(chance)
        recipe, swept = read_or_none(wb.Recipe, [text]), read_or_none(expand_sweep, text)
        if recipe:
            read += 1
            assert swept == [recipe.passes], text
            assert wb.Recipe.from_text(recipe.to_text().encode().decode()) == recipe, text
            read_or_none(wb.Recipe.from_text, damaged(recipe.to_text(), chance))
    assert 0.2 < read / count < 0.8


def test_leading_zeros_do_not_change_a_number():
    assert wb.Recipe([f"flash-decoding:splits={'0' * 19}48"]).passes == (wb.FlashDecoding(splits=48),)


@pytest.mark.parametrize("run", [" ", "a ", '"', "\\", "skip=a,"])
def test_long_text_takes_no_time(run):
    start = time.process_time()
    for text in (f"cleanup:{run * 3000}x", f"cleanup:skip={run * 3000}x="):
        read_or_none(wb.Recipe, [text])
    assert time.process_time() - start < 1
