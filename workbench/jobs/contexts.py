"""Time one decode step of two models at growing context lengths."""

import numpy as np
import onnx

from workbench.errors import RunError, WorkbenchError
from workbench.interface import Kind
from workbench.jobs.runner import Runner
from workbench.jobs.timing import measure_latency
from workbench.measure.contexts import ContextCurve, ContextPoint, cache_read, weights_read
from workbench.measure.inputs import Draw, InputMaker, InputSet
from workbench.model import Model, load
from workbench.progress import Progress

LENGTHS = (128, 512, 2048, 8192, 32768)
LONGEST_ON_CPU = 8192
SECONDS = 0.3  # of timing at each length
_ROWS = (512, 131072)  # 256 MB, beyond any cache


def time_contexts(before: Model, after: Model, provider: str, progress: Progress) -> ContextCurve:
    """With a batch of 1, up to the longest context that both models take."""
    maker = InputMaker(before)
    dimensions = maker.dimensions
    if not dimensions.has_cache:
        raise WorkbenchError("Step times by context length need a decoder with a KV cache.")
    with Runner(provider, None, progress) as runner:
        limits = (dimensions.position_table.safe, dimensions.capacity, after.interface.cache.static_length)
        longest = min(filter(None, (*limits, LONGEST_ON_CPU if runner.provider == "cpu" else LENGTHS[-1])))
        lengths = [*(length for length in LENGTHS if length < longest), longest]
        usual = dimensions.kinds_of(before.origin.dims)  # an encoder's length
        rate, points = memory_rate(runner, progress.part(0, 0.1, "Memory: ")), []
        for position, length in enumerate(lengths):
            start, end = (0.1 + 0.9 * done / len(lengths) for done in (position, position + 1))
            sizes = dimensions.solve({}, usual | {Kind.BATCH: 1, Kind.NEW: 1, Kind.PAST: length - 1})
            stage = progress.part(start, end, f"{length:,} tokens: ")
            latency, notes = measure_latency(
                runner, before, after, maker.generate(sizes, Draw()), SECONDS, stage
            )
            if latency is None:
                raise RunError(" ".join(notes))
            floor = weights_read(after.interface.plain) + cache_read(after.ir, sizes.shapes)
            points.append(ContextPoint(sizes.total, latency, floor / rate * 1e3))
        return ContextCurve(tuple(points), rate, runner.environment)


def memory_rate(runner: Runner, progress: Progress) -> float:
    """Bytes a second. A sum is the faster on a CPU, where it uses every core, and a copy on a GPU."""
    head = f'<ir_version: 8, opset_import: ["": 11]> g (float{list(_ROWS)} x) => (float[] y)'
    summing, copying = (
        load(onnx.parser.parse_model(f"{head} {{ {body} }}"))
        for body in ("y = ReduceSum<axes = [1]>(x)", "y = Identity(x)")
    )
    x = np.ones(_ROWS, np.float32)
    latency, notes = measure_latency(runner, summing, copying, InputSet({}, {"x": x}, 0), SECONDS, progress)
    if latency is None or latency.before_ms is None:
        raise RunError(" ".join(notes))
    return x.nbytes * max(1 / latency.before_ms, 2 / latency.after_ms) * 1e3
