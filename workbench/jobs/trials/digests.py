"""Names for things by their content."""

import functools
import hashlib
import json
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from workbench.graph import streaming, walk, writing
from workbench.model import Model

_DECISIVE_CODE = ("graph", "ops", "interface", "passes", "kernels", "runtime", "measure", "jobs")
_of_models: weakref.WeakKeyDictionary[Model, str] = weakref.WeakKeyDictionary()


def of_json(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def of_model(model: Model) -> str:
    """The graph, every weight, and the sizes at which a sample is measured by default."""
    if model not in _of_models:
        digest = hashlib.sha256(writing.without_weights(model.ir).SerializeToString(deterministic=True))
        for tensor in walk.tensors(model.ir):
            if tensor.dtype.is_string():
                digest.update(repr(tensor.numpy().tolist()).encode())
            elif tensor.nbytes >= writing.SMALL_TENSOR_BYTES:  # the others are in the graph
                for piece in streaming.contents(tensor):
                    digest.update(piece)
        _of_models[model] = of_json(digest.hexdigest(), dict(model.origin.dims))
    return _of_models[model]


def of_arrays(arrays: Mapping[str, Any]) -> str:
    return of_json({name: _of_value(value) for name, value in arrays.items()})


def _of_value(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_of_value, value))
    array = np.asarray(value)
    content = repr(array.tolist()).encode() if array.dtype == object else array.tobytes()
    return str(array.dtype), array.shape, hashlib.sha256(content).hexdigest()


@functools.cache
def of_code() -> str:
    """A version number stays the same while a checkout's passes and kernels change."""
    root, digest = Path(__file__).parents[2], hashlib.sha256()
    for path in sorted(
        (path for folder in _DECISIVE_CODE for path in (root / folder).rglob("*")), key=Path.as_posix
    ):
        if path.suffix in (".py", ".c", ".h", ".cu", ".cuh"):
            digest.update(path.read_text(encoding="utf-8").encode())  # with any line ends
    return digest.hexdigest()[:16]
