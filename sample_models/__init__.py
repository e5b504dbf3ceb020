"""Small models built by code, with no download. `recorded/` holds their runs on a GPU."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import onnx

from workbench.sample_models import attention, decoder, detector


@dataclass(frozen=True)
class Sample:
    about: str
    build: Callable[[], onnx.ModelProto]
    dims: Mapping[str, int]  # the sizes at which it is measured, unless the user chooses others


SAMPLES = {
    "attention": Sample(
        "One long-context attention layer in fp16, 16 query heads on 2 KV heads",
        attention.build,
        {"sequence_length": 1, "total_sequence_length": 16384},
    ),
    "decoder": Sample(
        "A small LLM with a KV cache, 4-bit layers and constant gathers",
        decoder.build,
        {"past_sequence_length": 32767},
    ),
    "detector": Sample("A YOLO-like detector with strided gathers and upsampling", detector.build, {}),
}
