"""The jobs that need PyTorch: the export, the float32 reference, and torch.compile as the peer."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch._inductor.config
import transformers

from benchmarks.whole_models import building
from benchmarks.whole_models.catalog import CAPACITY, PAST
from benchmarks.whole_models.jobs import Job

torch.set_grad_enabled(False)
transformers.logging.set_verbosity_error()


def export(job: Job) -> None:
    building.export(building.build(job.model, job.layers, job.small_vocabulary), job.exported)


def reference(job: Job) -> None:
    torch.backends.cudnn.allow_tf32 = False
    model = building.build(job.model, job.layers, job.small_vocabulary).to(job.device)
    last_only = {} if job.is_encoder else {"logits_to_keep": 1, "use_cache": False}
    for batch in job.batches:
        feed = _feed(job, batch, torch.float32)
        parts = [
            model(**{name: tensor[row : row + 4] for name, tensor in feed.items()}, **last_only)[0]
            for row in range(0, batch, 4)  # the card's memory is shared with the other jobs
        ]
        draft = job.reference(batch).with_suffix(".draft.npy")
        np.save(draft, torch.cat(parts).cpu().numpy())
        draft.rename(job.reference(batch))


def peer(job: Job) -> None:
    (batch,) = job.batches
    dtype = torch.float16 if job.device == "cuda" else torch.float32
    model = building.build(job.model, job.layers, job.small_vocabulary).to(job.device)
    for parameter in model.parameters():  # as when it is loaded in float16: rotary frequencies stay float32
        parameter.data = parameter.data.to(dtype)
    for name, buffer in model.named_buffers():
        if "running_" in name:
            buffer.data = buffer.data.to(dtype)
    feed, began = _feed(job, batch, dtype), time.perf_counter()
    step, rewind = _encoder_step(model, feed) if job.is_encoder else _decoder_step(model, feed["input_ids"])
    # Not as options of torch.compile: the tracer would not see them, and would leave the weights unfrozen.
    torch._inductor.config.freezing = job.is_encoder
    torch._inductor.config.coordinate_descent_tuning = not job.is_encoder
    if job.device == "cuda":
        run, outputs = _captured(torch.compile(step, dynamic=False), rewind)
    else:  # only to try the benchmark itself
        run = torch.compile(step, backend="eager", dynamic=False, fullgraph=True)
        outputs = run()
    seconds = time.perf_counter() - began
    with job.alone():
        ms = job.median_ms(run, rewind)
    job.report(batch, outputs[0].cpu().numpy(), ms=ms, start_s=seconds, torch=str(torch.__version__))


def _feed(job: Job, batch: int, dtype: Any) -> dict[str, Any]:
    tensors = {name: torch.from_numpy(array).to(job.device) for name, array in job.inputs(batch).items()}
    return {name: one.to(dtype) if one.is_floating_point() else one for name, one in tensors.items()}


def _encoder_step(model: Any, feed: dict[str, Any]) -> tuple[Callable[[], Any], Callable[[], None]]:
    def step() -> Any:
        return tuple(value for value in model(**feed).values() if isinstance(value, torch.Tensor))

    return step, lambda: None


def _decoder_step(model: Any, ids: Any) -> tuple[Callable[[], Any], Callable[[], None]]:
    """The step after the prompt, and a function that takes that step back."""
    cache = transformers.StaticCache(model.config, max_cache_len=CAPACITY)
    cache.layers = [transformers.StaticLayer(CAPACITY) for _ in cache.layers]  # a window is left to the mask
    mask = (torch.arange(CAPACITY, device=ids.device) < PAST).long().repeat(len(ids), 1)
    model(input_ids=ids[:, :PAST], attention_mask=mask, past_key_values=cache, logits_to_keep=1)
    mask[:, PAST] = 1
    token = ids[:, PAST:].contiguous()
    feed = {"input_ids": token, "attention_mask": mask, "position_ids": torch.full_like(token, PAST)}

    def rewind() -> None:
        for layer in cache.layers:
            layer.cumulative_length.fill_(PAST)
        if ids.is_cuda:
            torch.cuda.synchronize()

    return lambda: (model(**feed, past_key_values=cache, use_cache=True).logits,), rewind


def _captured(step: Callable[[], Any], rewind: Callable[[], None]) -> tuple[Callable[[], None], Any]:
    """A function that replays `step` as one CUDA graph and waits for it, and the outputs that it writes."""
    stream = torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        for _ in range(3):
            step()
            rewind()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        outputs = step()

    def replay() -> None:
        graph.replay()
        torch.cuda.synchronize()

    return replay, outputs
