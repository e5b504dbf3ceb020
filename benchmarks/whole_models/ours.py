"""Our side: apply the passes to an export, and time the result."""

import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import onnxruntime as ort

import workbench as wb
from benchmarks.whole_models.catalog import CAPACITY, PAST
from benchmarks.whole_models.jobs import Job
from workbench.runtime import cupti, host, replay
from workbench.runtime.binding import Binding
from workbench.runtime.replay import GraphSession, Replay
from workbench.runtime.sessions import Target

PROMPT_PIECE = 120  # tokens; the logits of a whole prompt would take gigabytes
PROFILED_RUNS, WARM_CALLS = 10, 5


def measure(job: Job) -> None:
    began = time.perf_counter()
    model = wb.load(job.exported).apply(*job.passes)
    path = model.save(Path(job.scratch, f"{job.model} {job.side}.onnx"), external_data=True)
    model, applied = wb.load(path), time.perf_counter()
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    session = GraphSession(path, job.device, session_options=options)
    facts = {
        "nodes": len(model.ir.graph),
        "passes_s": applied - began,
        "start_s": time.perf_counter() - applied,
        "no_graph": session.refusal,
        "onnxruntime": ort.__version__,
    }
    target = Target(path, job.device, in_place=tuple(model.interface.cache.names.items()))
    for number, batch in enumerate(job.batches):
        graph = replay.NO_GRAPH if session.refusal else number
        if job.is_encoder:
            bound = Replay(session.session, target, job.inputs(batch), graph)
            binding, run, figures = bound.binding, bound.launch, {}
        else:
            binding, run, figures = _after_prompt(job, model, session.session, target, batch, graph)
        run()
        with job.alone():
            figures["ms"] = job.median_ms(run)
            if job.kernels:
                figures["kernels"] = _kernels(run)
        job.report(batch, binding.output(model.ir.graph.outputs[0].name), **figures, **facts)
    del session, binding, run
    if job.generate and not job.is_encoder:
        for batch in job.batches:
            _generate(job, model, batch)


def _after_prompt(
    job: Job, model: wb.Model, session: Any, target: Target, batch: int, graph: int
) -> tuple[Binding, Callable[[], None], dict[str, Any]]:
    """Fill the cache, and bind the step after that. Running it again writes the same position again."""
    ids, figures = job.inputs(batch)["input_ids"], {}
    pasts = model.interface.cache.presents
    empty = {past.name: np.zeros((batch, *past.shape[1:]), past.dtype.numpy()) for past in pasts}
    binding, plain = Binding(session, target, empty), replay.run_options(replay.NO_GRAPH)

    def bind(start: int, end: int) -> None:
        feed = {
            "input_ids": ids[:, start:end],
            "position_ids": np.tile(np.arange(start, end), (batch, 1)),
            "attention_mask": np.tile(np.arange(CAPACITY) < end, (batch, 1)),
        }
        binding.release_outputs()
        for name, array in feed.items():
            binding.set_input(name, np.ascontiguousarray(array, np.int64), resident=True)

    def first_run(length: int) -> float:
        bind(0, length)
        return host.wall_ms(lambda: binding.run(plain))

    piece = PAST if batch == 1 else PROMPT_PIECE
    for start in range(0, PAST, piece):
        bind(start, start + piece)
        binding.run(plain)
    if piece == PAST:
        with job.alone():
            figures["prompt_ms"] = job.median_ms(lambda: binding.run(plain))
            figures["prompt_of_new_length_ms"] = median(first_run(PAST - n) for n in range(1, WARM_CALLS + 1))
    bind(PAST, PAST + 1)
    options = replay.run_options(graph)
    return binding, lambda: binding.run(options), figures


def _generate(job: Job, model: wb.Model, batch: int) -> None:
    """The first call loads the model, and the median of the later ones counts."""
    prompt, count = job.inputs(batch)["input_ids"][:, :PAST], CAPACITY - PAST if job.device == "cuda" else 4
    cold = wb.generate(model, prompt, count, provider=job.device)
    with job.alone():
        calls = [wb.generate(model, prompt, count, provider=job.device) for _ in range(WARM_CALLS)]
        shorter = [
            wb.generate(model, prompt[:, n:], 1, provider=job.device) for n in range(1, WARM_CALLS + 1)
        ]
    job.report(
        batch,
        side=f"{job.side}, generate",
        ms=1e3 / median(call.tokens_per_second for call in calls),
        first_token_ms=median(call.first_token_ms for call in calls),
        first_token_of_new_length_ms=median(call.first_token_ms for call in shorter),
        load_ms=median(call.load_ms for call in calls),
        cold_first_token_ms=cold.first_token_ms,
        start_s=cold.load_ms / 1e3,
        no_graph=None if cold.cuda_graph else "generate used none",
    )


def _kernels(run: Callable[[], None]) -> list[dict[str, Any]]:
    """Each kernel's launches and microseconds in one run, the costliest first."""
    try:
        with cupti.recording() as work:
            for _ in range(PROFILED_RUNS):
                run()
    except cupti.CuptiUnavailable as error:
        print(f"No kernel times: {error}")
        return []
    by_name = defaultdict(list)
    for item in work:
        by_name[item.name].append((item.end - item.start) / 1e3)
    return [
        {"name": name, "launches": len(times) / PROFILED_RUNS, "us": sum(times) / PROFILED_RUNS}
        for name, times in sorted(by_name.items(), key=lambda entry: -sum(entry[1]))
    ]
