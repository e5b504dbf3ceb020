"""A seeded share of ONNX's operator cases. `python -m benchmarks.soundness operators` runs them all."""

import random
from collections import Counter

import pytest

from tests.soundness.operator_cases import FORMS, MODULES, cases_of, check_case

# The operators that a pass is written for, and the pass that must take some of their cases.
AIMED = {
    "attention": "flash-decoding:splits=3",
    "cast": "cleanup",
    "dequantizelinear": "zero-point:dtype=int8",
    "gather": "gather-rewrite",
    "rmsnormalization": "fuse:target=onnx",
}
SLOW_TO_GENERATE = {"lppool", "maxpool"}


def check_share(module, count):
    cases, counts = cases_of(module), Counter()
    share = random.Random(module).sample(cases, min(count, len(cases)))
    assert [fault for case in share for fault in check_case(case, counts)] == []
    return counts


@pytest.mark.parametrize(("module", "text"), AIMED.items())
def test_the_operators_that_passes_are_written_for(module, text):
    counts = check_share(module, 5)
    assert any(counts[form, text] for form in FORMS)


def test_a_share_of_the_others():
    others = [module for module in MODULES if module not in {*AIMED, *SLOW_TO_GENERATE}]
    counts = sum((check_share(module, 1) for module in random.Random(0).sample(others, 40)), Counter())
    assert counts["constant inputs", "cleanup"] >= 25
