"""A decoder that is loaded in a worker process, and stays there between calls."""

import contextlib
import weakref
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from workbench import model as models
from workbench.jobs import warm
from workbench.jobs.decoder_graph import for_generation
from workbench.jobs.runner import Runner, Staged
from workbench.measure.decoding import takes_buffers
from workbench.model import Model, ModelSource
from workbench.progress import Progress
from workbench.runtime import providers
from workbench.runtime.sessions import Target, as_options

# For ONNX Runtime's own attention: flash, memory-efficient and plain. cuDNN's plans anew for each length,
# which takes far longer than a step.
_ATTENTION_WITHOUT_CUDNN = str(1 | 2 | 16)

_by_files: weakref.WeakValueDictionary[object, Model] = weakref.WeakValueDictionary()
_targets: weakref.WeakKeyDictionary[Runner, dict[Model, Target]] = weakref.WeakKeyDictionary()


def load(source: ModelSource, progress: Progress | None = None) -> Model:
    """As `workbench.load`. Unchanged files give the same `Model` again, for as long as that is in use."""
    model = models.load(source, progress=progress)
    if model is source or model.origin.path is None:
        return model
    folder = model.origin.folder
    graphs = [folder.root / name for name in folder.graphs] if folder else [model.origin.path]
    states = [(file, file.stat()) for file in (*graphs, *model.origin.data_files)]
    files = tuple((file, state.st_ino, state.st_size, state.st_ctime_ns) for file, state in states)
    return _by_files.setdefault((model.origin.source, folder, files), model)


@contextlib.contextmanager
def warm_runner(
    model: Model, provider: str, provider_options: Mapping[str, Any] | None, progress: Progress
) -> Iterator[Runner]:
    """The runner of the last call, if that had the same arguments and ended well, or else a new one."""
    key = model, providers.short_name(provider), as_options(provider_options)
    runner = warm.take(key) or Runner(provider, provider_options, progress)
    try:
        yield runner
    except BaseException:
        runner.close()
        raise
    warm.keep(key, runner)


def target(runner: Runner, model: Model, progress: Progress) -> Target:
    """The fastest way to generate with the model on this runner."""
    known = _targets.setdefault(runner, {})
    if model not in known:
        staged = runner.stage(for_generation(model, runner.provider), progress)
        best = staged.best
        if takes_buffers(model.interface, runner.provider):
            best = replace(best, in_place=tuple(model.interface.cache.names.items()))
        if runner.provider == "cuda":
            best = best.with_options(sdpa_kernel=_ATTENTION_WITHOUT_CUDNN)
            if best.in_place and not runner.capture_refusal(Staged(staged.model, best, None), progress):
                best = best.with_graph()
        known[model] = best
    return known[model]
