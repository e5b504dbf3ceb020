"""Small models built by code, with no download, and their recorded GPU runs."""

from collections.abc import Callable
from dataclasses import dataclass

import onnx


@dataclass(frozen=True)
class Sample:
    about: str
    build: Callable[[], onnx.ModelProto]


SAMPLES: dict[str, Sample] = {}
