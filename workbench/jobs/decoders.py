"""A decoder that is loaded in a worker process, and stays there between calls."""

import contextlib
import weakref
from collections.abc import Iterator, Mapping
from typing import Any

from workbench import model as models
from workbench.jobs import warm
from workbench.jobs.bench import Bench
from workbench.jobs.decoder_graph import for_generation
from workbench.model import Model, ModelSource
from workbench.progress import Progress
from workbench.runtime import providers
from workbench.runtime.sessions import Target, as_options

_by_files: weakref.WeakValueDictionary[object, Model] = weakref.WeakValueDictionary()
_targets: weakref.WeakKeyDictionary[Bench, dict[Model, Target]] = weakref.WeakKeyDictionary()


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
def warm_bench(
    model: Model, provider: str, provider_options: Mapping[str, Any] | None, progress: Progress
) -> Iterator[Bench]:
    """The bench of the last call, if that had the same arguments and ended well, or else a new one."""
    key = model, providers.short_name(provider), as_options(provider_options)
    bench = warm.take(key) or Bench(provider, provider_options, progress)
    try:
        yield bench
    except BaseException:
        bench.close()
        raise
    warm.keep(key, bench)


def target(bench: Bench, model: Model, progress: Progress) -> Target:
    """The fastest way to generate with the model on this bench."""
    known = _targets.setdefault(bench, {})
    if model not in known:
        staged = bench.stage(for_generation(model, bench.provider), progress)
        is_static = model.interface.cache.static_length is not None
        replays = is_static and bench.provider == "cuda" and not bench.capture_refusal(staged, progress)
        known[model] = staged.best.with_graph() if replays else staged.best
    return known[model]
