"""Runs whose outputs stay in the worker: only the errors come back."""

from collections.abc import Mapping
from typing import Any

import onnx
from onnx.reference import ReferenceEvaluator

from workbench.errors import RunError
from workbench.measure.accuracy import Difference, difference, is_all_nan
from workbench.progress import Progress
from workbench.runtime import host, providers, tensors
from workbench.runtime.sessions import Target
from workbench.runtime.stored import Stored


def make_reference(progress: Progress, target: Target, feed: Stored, into: Stored, in_numpy: bool) -> bool:
    """Store the outputs, and say whether they are of any use.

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
    return not any(map(is_all_nan, outputs.values()))


def errors(
    progress: Progress, target: Target, feed: Stored, reference: Stored, used: Mapping[str, int]
) -> dict[str, Difference]:
    """`used` gives, for the presents of a static cache, how many positions count."""
    got = tensors.run(host.opened(target), feed.read())

    def part(name: str, output: Any) -> Any:
        return output[:, :, : used[name]] if name in used and output is not None else output

    return {
        name: difference(part(name, got.get(name)), part(name, want))
        for name, want in reference.read().items()
    }
