"""The launcher and the kernels stay inside their buffers."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.kernels.bounds import CLEAN
from tests.kernels.emulated import sanitizer_environment

EVERY_TYPE = ("float16", "bfloat16", "float32")


def errors_after_a_clean_run(*arguments, **environment):
    done = subprocess.run(
        [sys.executable, "-m", "tests.kernels.bounds", *arguments],
        cwd=Path(__file__).parents[2],
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    assert CLEAN in done.stdout, done.stderr
    return done.stderr


@pytest.mark.slow
def test_under_address_sanitizer(tmp_path):
    arguments = "48", *EVERY_TYPE
    errors = errors_after_a_clean_run("emulator", *arguments, **sanitizer_environment(), TMPDIR=str(tmp_path))
    assert "AddressSanitizer: heap-buffer-overflow" in errors


@pytest.mark.gpu
def test_between_unmapped_pages():
    errors = errors_after_a_clean_run("gpu", "40", *EVERY_TYPE)
    assert "illegal memory access" in errors or "ILLEGAL_ADDRESS" in errors
