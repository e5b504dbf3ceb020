"""Opening a model in ONNX Runtime, with the fused kernel where it applies."""

import contextlib
import re
import sys
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import onnx_ir as ir
import onnxruntime as ort

from workbench import kernels
from workbench.errors import LoadError, ProviderStartError, RunError, WorkbenchError
from workbench.graph.provider_options import recorded
from workbench.graph.scratch import ScratchModels
from workbench.kernels.images import Variant, kernel_variants
from workbench.model import Model, ModelSource, load, stamped
from workbench.progress import Progress
from workbench.runtime import providers


@dataclass(frozen=True)
class Target:
    """A model file and a way to run it: all that a process needs to open the session."""

    path: Path
    provider: str = "cpu"
    provider_options: tuple[tuple[str, str], ...] = ()
    library: Path | None = None  # the fused kernel
    optimized: bool = True  # whether ONNX Runtime may apply its own rewrites
    in_place: tuple[tuple[str, str], ...] = ()  # inputs and outputs to bind to one buffer
    spins: bool = True  # whether idle threads wait busily: a little faster, for much more CPU time

    def with_options(self, **options: str) -> "Target":
        """These provider options too, unless it has them."""
        return replace(self, provider_options=tuple((options | dict(self.provider_options)).items()))

    def with_options_of(self, model: ir.Model) -> "Target":
        """The provider options that the model records too, unless it has them."""
        return self.with_options(**recorded(model, self.provider))

    def with_graph(self) -> "Target":
        """Its first run is captured as a CUDA graph, which later runs replay on the same buffers."""
        return self.with_options(enable_cuda_graph="1")

    @property
    def replays_graph(self) -> bool:
        return dict(self.provider_options).get("enable_cuda_graph") == "1"

    def open(self, options: ort.SessionOptions | None = None) -> ort.InferenceSession:
        options = options or ort.SessionOptions()
        if not self.spins:
            options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        if not self.optimized:
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        provider = providers.resolve(self.provider)
        shared = dict(self.provider_options)
        try:
            if self.library:
                options.register_custom_ops_library(str(self.library))
            session = providers.open_session(self.path, provider, shared, options)
        except Exception as error:  # its exceptions share no base class
            raise LoadError(f"ONNX Runtime cannot load it: {_refusal(error)}.") from error
        if providers.FULL_NAMES[provider] not in session.get_providers():
            raise ProviderStartError(
                f"The {providers.LABELS[self.provider]} provider did not start with options {shared}."
            )
        return session


def _refusal(error: Exception) -> str:
    """ONNX Runtime takes a paragraph to say that an opset is too new."""
    if found := re.search(r"Opset (\d+) is under development.* domain (\S+) is till opset (\d+)", str(error)):
        return (
            f"version {ort.__version__} runs {found[2]} up to opset {found[3]}, and the model has {found[1]}"
        )
    return providers.runtime_message(error)


def session(
    model: ModelSource,
    provider: str = "auto",
    provider_options: Mapping[str, Any] | None = None,
    *,
    session_options: ort.SessionOptions | None = None,
) -> ort.InferenceSession:
    """An `InferenceSession` in this process. On CUDA, fused calls and regions run as their kernels.

    It has the provider options that the model records, unless `provider_options` says otherwise.
    """
    with target_for(model, provider, provider_options, load(model)) as target:
        return target.open(session_options)


@contextlib.contextmanager
def target_for(
    source: ModelSource, provider: str, provider_options: Mapping[str, Any] | None, loaded: Model
) -> Iterator[Target]:
    """The best way to run `source`, which has been `loaded`, in this process. Open it inside the block."""
    chosen, options = providers.resolve(provider), as_options(provider_options)
    library = None
    if chosen == "cuda":
        try:
            library = kernel_library(kernel_variants(loaded.ir), options)
        except kernels.KernelUnavailable as error:
            warnings.warn(f"{error} The portable body runs in its place.", stacklevel=4)
    with tempfile.TemporaryDirectory(prefix="workbench-", ignore_cleanup_errors=True) as folder:
        path = loaded.origin.path
        # ONNX Runtime refuses external data behind links, which is how the hub's cache keeps it.
        if loaded is source or path is None or any(file.is_symlink() for file in loaded.origin.data_files):
            path = ScratchModels().write(stamped(loaded), Path(folder, "model.onnx"))
        try:
            yield Target(path, chosen, options, library).with_options_of(loaded.ir)
        except RunError:
            check_options(chosen, options)
            raise


def check_options(provider: str, options: tuple[tuple[str, str], ...]) -> None:
    """Try them on a model that surely runs, so that the user's model is not blamed for them."""
    if provider == "cpu" or not options:
        return
    try:
        cause = None if providers.starts(provider, dict(options)) else "it does not start"
    except Exception as error:  # its exceptions share no base class
        message = providers.runtime_message(error)
        cause = re.sub(r".*\.(h|cc):\d+ \S+ ", "", message)  # after the last C++ place
    if cause:
        listed = ", ".join(map("=".join, options))
        raise WorkbenchError(f"The {providers.LABELS[provider]} provider does not take {listed}: {cause}.")


def as_options(given: Mapping[str, Any] | None) -> tuple[tuple[str, str], ...]:
    if not isinstance(given, Mapping | None):
        raise WorkbenchError(f"Provider options are a dict of values by name, not {given!r}.")
    return tuple((str(key), str(int(v) if isinstance(v, bool) else v)) for key, v in (given or {}).items())


def kernel_library(
    variants: frozenset[Variant],
    provider_options: tuple[tuple[str, str], ...],
    progress: Progress | None = None,
) -> Path | None:
    """Without a `progress`, a build shows its own on standard error."""

    def report(done: int, count: int) -> None:
        words = f"Compiling the CUDA kernels, which is needed only once: {done} of {count}"
        if progress:
            progress.report(words, done / count)
        else:
            print(f"\r{words}", end="\n" * (done == count), file=sys.stderr, flush=True)

    if not variants:
        return None
    return kernels.library(variants=variants, device=device_id(provider_options), report=report)


def device_id(provider_options: tuple[tuple[str, str], ...]) -> int:
    given = dict(provider_options).get("device_id", "0")
    if not (given.isascii() and given.isdigit()):
        raise WorkbenchError(f"The provider option device_id must be a whole number from 0, not {given!r}.")
    return int(given)
