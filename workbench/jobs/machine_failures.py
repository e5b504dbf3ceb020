"""Telling a failure of the machine from a fault of the model."""

import re
from collections.abc import Callable
from typing import Concatenate, ParamSpec, TypeVar

from workbench.errors import Crash, ProviderStartError, RunError
from workbench.kernels import KernelUnavailable
from workbench.progress import Progress
from workbench.runtime.worker import Worker

P = ParamSpec("P")
R = TypeVar("R")
# ONNX Runtime gives these no class of their own. What cannot be captured as a graph never can.
_OF_THE_DEVICE = re.compile(
    r"(?!.*captur).*(out of memory|failed to allocate|bad_alloc|available memory"
    r"|(cuda|cublas|cudnn|hip) (failure|error))",
    re.IGNORECASE | re.DOTALL,
)


class FailureCountingWorker(Worker):
    """Counts the calls that another try, or a mended machine, might end otherwise."""

    machine_failures = 0

    def call(
        self,
        function: Callable[Concatenate[Progress, P], R],
        progress: Progress,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> R:
        try:
            return super().call(function, progress, *args, **kwargs)
        except KernelUnavailable:
            self.machine_failures += 1
            raise
        except RunError as error:
            if isinstance(error, Crash | ProviderStartError) or _OF_THE_DEVICE.match(str(error)):
                self.machine_failures += 1
                self.stop()  # a CUDA error can spoil every later call of its process
            raise
