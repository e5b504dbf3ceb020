"""A worker process on one provider, and the model files that it reads."""

import contextlib
import itertools
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import onnx_ir as ir

from workbench import kernels
from workbench.errors import RunError
from workbench.graph.scratch import ScratchModels
from workbench.jobs import warm
from workbench.jobs.machine_failures import FailureCountingWorker
from workbench.kernels.images import kernel_variants
from workbench.measure.inputs import InputSet
from workbench.model import Model
from workbench.progress import Progress
from workbench.runtime import host, old_releases, providers, replay
from workbench.runtime.sessions import (
    Target,
    as_options,
    check_options,
    device_id,
    kernel_library,
)
from workbench.runtime.stored import Stored


@dataclass(frozen=True)
class Staged:
    """A model as the worker can run it."""

    model: Model
    stock: Target
    fused: Target | None

    @property
    def best(self) -> Target:
        return self.fused or self.stock

    @property
    def replay_hazard(self) -> str | None:
        """Why a CUDA graph of it would be wrong, although ONNX Runtime captures one."""
        return replay.hazard(self.model.ir)


class Runner:
    def __init__(self, provider: str, provider_options: Mapping[str, Any] | None, progress: Progress) -> None:
        warm.unload()  # its memory may be needed
        self._options = as_options(provider_options)
        self._numbers = itertools.count()
        self._paths: dict[ir.Model, Path] = {}
        self._models = ScratchModels()
        self._feeds: dict[object, Stored] = {}
        self.notes: list[str] = []
        with contextlib.ExitStack() as stack:
            self._folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="workbench-")))
            self.worker = stack.enter_context(FailureCountingWorker(self._folder))
            progress.report("Starting ONNX Runtime")
            chosen = providers.short_name(provider)
            self.environment, why_cpu = self.worker.call(
                host.start, progress, chosen, device_id(self._options)
            )
            if self._options:
                self.worker.call(_check_options, progress, self.provider, self._options)
            self._cleanup = stack.pop_all()
        if self.provider == "cpu" and self._options:
            self.note(f"The CPU provider takes no options, and ignored {', '.join(dict(self._options))}.")
        if why_cpu:
            self.note(why_cpu)
        for remark in providers.remarks(self.provider):
            self.note(remark)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._cleanup.close()

    @property
    def provider(self) -> str:
        return self.environment.provider

    def note(self, sentence: str) -> None:
        if sentence not in self.notes:
            self.notes.append(sentence)

    @contextlib.contextmanager
    def noting(self) -> Iterator[list[str]]:
        """Notes made inside go to this list, and not to those of the runner."""
        lasting, self.notes = self.notes, []
        try:
            yield self.notes
        finally:
            self.notes = lasting

    def files(self) -> set[ir.Model]:
        """The models that have been written."""
        return set(self._paths)

    def file(self, model: ir.Model) -> Path:
        if model not in self._paths:
            self._paths[model] = self._models.write(model, self._folder / f"{next(self._numbers)}.onnx")
        return self._paths[model]

    def new_store(self) -> Stored:
        return Stored(self._folder / f"{next(self._numbers)}.arrays")

    def feed(self, inputs: InputSet, model: Model) -> Stored:
        key = (inputs, tuple((value.name, value.dtype, str(value.shape)) for value in model.ir.graph.inputs))
        if key not in self._feeds:
            stored = self.new_store()
            stored.write(inputs.for_model(model))
            self._feeds[key] = stored
        return self._feeds[key]

    def stage(self, model: Model, progress: Progress) -> Staged:
        cache = model.interface.cache
        in_place = tuple(cache.names.items()) if cache.static_length else ()
        stock = Target(self.file(model.ir), self.provider, self._options, in_place=in_place)
        stock = stock.with_options_of(model.ir)
        for fault in old_releases.faults_in(model.ir) if self.provider == "cpu" else ():
            if fault.effect == "wrong result":
                self.note(fault.sentence)
        library = None
        if self.provider == "cuda" and (variants := kernel_variants(model.ir)):
            try:
                progress.report("Compiling the fused kernel")
                library = self.worker.call(_build_kernel, progress, variants, self._options)
            except kernels.KernelUnavailable as error:
                self.note(f"{error} The portable body ran in its place.")
        return Staged(model, stock, replace(stock, library=library) if library else None)

    def capture_refusal(self, staged: Staged, progress: Progress) -> str | None:
        """Why the model cannot run as a CUDA graph, if it cannot."""
        return staged.replay_hazard or self.worker.call(host.capture_refusal, progress, staged.best)

    def exact(self, target: Target) -> Target:
        """The target without TF32, which alone costs about 1e-3, unless the user chose."""
        return target.with_options(**providers.exact_options(target.provider))

    @contextlib.contextmanager
    def temporarily(self, progress: Progress) -> Iterator[None]:
        """Files written inside, and their sessions, are dropped at the end."""
        kept = self.files()
        yield
        self.drop(self.files() - kept, progress)

    def drop(self, models: Iterable[ir.Model], progress: Progress) -> None:
        """Close their sessions, and remove their files."""
        dropped = [self._paths.pop(model) for model in models if model in self._paths]
        with contextlib.suppress(RunError):
            self.worker.call(host.close, progress, dropped)
        for path in dropped:
            self._models.remove(path)


def _build_kernel(progress: Progress, variants: Any, options: Any) -> Path | None:
    return kernel_library(variants, options, progress)


def _check_options(progress: Progress, *arguments: Any) -> None:
    check_options(*arguments)
