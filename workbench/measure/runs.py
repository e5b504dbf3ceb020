"""Runs whose outputs stay in the worker: only the errors come back."""

import enum
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from workbench.errors import RunError
from workbench.measure.accuracy import Difference, output_difference
from workbench.ops.flash_decode.quantized import dequantize
from workbench.progress import Progress
from workbench.runtime import host, providers, tensors
from workbench.runtime.sessions import Target
from workbench.runtime.stored import Stored

_ROWS_AT_ONCE = 4096
_RUINED = 0.75  # a relative error that no quantisation of a row reaches


class Content(enum.Enum):
    """How much a reference's outputs can show."""

    NAN = enum.auto()  # one is all NaN
    BLANK = enum.auto()  # all are empty, zero or infinite
    VALUES = enum.auto()


def make_reference(progress: Progress, target: Target, feed: Stored, into: Stored, in_numpy: bool) -> Content:
    """Store the outputs.

    `in_numpy` takes ONNX's own evaluator, which is slow but has every standard operator in every type.
    """
    if in_numpy:
        try:
            evaluator = ReferenceEvaluator(onnx.load(target.path))
            outputs = dict(zip(evaluator.output_names, evaluator.run(None, feed.read()), strict=True))
        except Exception as error:
            raise RunError(providers.runtime_message(error)) from error
    else:
        outputs = tensors.run(host.opened(target), feed.read())
    into.write(outputs)
    if any(_is_float(output) and output.size and np.isnan(output).all() for output in outputs.values()):
        return Content.NAN
    return Content.BLANK if all(map(_is_blank, outputs.values())) else Content.VALUES


def _is_float(output: Any) -> bool:
    return isinstance(output, np.ndarray) and output.dtype.kind in "fV"


def _is_blank(output: Any) -> bool:
    return (
        not (np.isfinite(output) & (output != 0)).any()
        if _is_float(output)
        else 0 in getattr(output, "shape", ())
    )


def errors(
    progress: Progress,
    target: Target,
    feed: Stored,
    reference: Stored,
    used: Mapping[str, int],
    scores: Collection[str] = (),
    presents: Collection[str] = (),
    quantized: Collection[str] = (),
    ragged: Collection[str] = (),
) -> dict[str, Difference]:
    """`used` gives, for the presents of a static cache, how many positions count.

    The `quantized` ones have 8 bits in one model or in both, and are judged by what they stand for.
    In the `ragged` ones each row has its own length, after which the reference has zeros that nothing reads.
    """
    got = tensors.run(host.opened(target), feed.read())

    def part(name: str, output: Any) -> Any:
        if name not in used or output is None:
            return output
        output = output[:, :, : used[name]]
        return dequantize(output) if name in quantized and output.dtype == np.int8 else output

    def judged(name: str, mine: Any, want: Any) -> Difference:
        if name in ragged and np.shape(mine) == want.shape and want.ndim == 4:
            mine = np.where(want.any(axis=(1, 3), keepdims=True), mine, np.zeros_like(mine))
        return output_difference(mine, want, name in scores, name not in presents)

    return {
        name: judged(name, part(name, got.get(name)), part(name, want))
        for name, want in reference.read().items()
    }


def outputs(progress: Progress, target: Target, feed: Stored) -> list[Any]:
    """Only for small ones."""
    return list(tensors.run(host.opened(target), feed.read()).values())


def ruined_rows(progress: Progress, lookups: Sequence[Target], rows: int) -> list[int]:
    """The rows of a table in which the second lookup gives nothing like the first one's."""
    found, sessions = list[int](), [host.opened(target) for target in lookups]
    dtype = np.int32 if "int32" in sessions[0].get_inputs()[0].type else np.int64
    for start in range(0, rows, _ROWS_AT_ONCE):
        indices = np.arange(start, min(rows, start + _ROWS_AT_ONCE)).astype(dtype)
        runs = (tensors.run(one, {one.get_inputs()[0].name: indices[None]}) for one in sessions)
        want, got = (next(iter(run.values())).astype(np.float32).reshape(len(indices), -1) for run in runs)
        if got.shape != want.shape:
            return []
        errors, sizes = (np.linalg.norm(side, axis=1) for side in (got - want, want))
        found += (start + np.flatnonzero(~(errors <= _RUINED * np.maximum(sizes, sizes.mean() / 4)))).tolist()
    return found


def selected(progress: Progress, outputs: Stored, names: Sequence[str]) -> dict[str, Any]:
    return {name: outputs.read()[name] for name in names}
