"""Piper, a speech model for which nothing here was designed: `fast` against `cleanup` and `fuse` alone.

python -m benchmarks.piper [MODEL]
"""

import sys

import numpy as np

import workbench as wb
from benchmarks.real_models import PUBLISHED

PHONEMES = 60


def main() -> None:
    model = wb.load(sys.argv[1] if sys.argv[1:] else PUBLISHED["Piper"])
    inputs = {
        "input": np.random.default_rng(0).integers(1, 100, (1, PHONEMES)),
        "input_lengths": np.array([PHONEMES]),
        "scales": np.array([0, 1, 0], np.float32),  # no noise, so that two runs can be compared
    }
    print(wb.compare(model.apply("cleanup", "fuse"), model.apply("fast"), inputs=inputs))


if __name__ == "__main__":
    main()
