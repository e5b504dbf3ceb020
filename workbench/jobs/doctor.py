"""Which providers work on this machine, and whether the fused kernel does."""

from dataclasses import dataclass

import numpy as np
import onnx

from workbench.errors import RunError, WorkbenchError
from workbench.jobs.compare import compare
from workbench.model import load
from workbench.progress import Progress
from workbench.runtime import host, plugins, providers
from workbench.runtime.worker import Worker

_PROBE = """<ir_version: 8, opset_import: ["": 17]>
    probe (float[1, 1, 4, 4] x, float[1, 1, 2, 2] kernel) => (float[1, 1, 3, 3] y) {
        sums = Conv(x, kernel)  y = MatMul(sums, sums) }"""


@dataclass(frozen=True)
class ProviderStatus:
    name: str
    works: bool
    detail: str  # the device, or how to mend it


def doctor(progress: Progress) -> list[ProviderStatus]:
    findings = []
    with Worker() as worker:
        others, broken = worker.call(_find_others, progress)
        names = [*providers.PROVIDERS, *others]
        for position, name in enumerate(names):
            progress.report(f"Trying {providers.LABELS[name]}", position / (len(names) + 1))
            try:
                findings.append(ProviderStatus(name, True, worker.call(_try_provider, progress, name)))
            except WorkbenchError as error:
                findings.append(ProviderStatus(name, False, str(error)))
    cuda_works = any(finding.works for finding in findings if finding.name == "cuda")
    return [
        *findings,
        *(
            ProviderStatus(source, False, f"This plugin does not work: {why}.")
            for source, why in broken.items()
        ),
        _try_kernel(progress) if cuda_works else ProviderStatus("fused kernel", False, "It needs CUDA."),
    ]


def _find_others(progress: Progress) -> tuple[list[str], dict[str, str]]:
    """The further providers, and the plugins that do not load. Loading one may crash the process."""
    others = [
        name for name in providers.others_installed() if plugins.DEVICES.get(providers.FULL_NAMES[name]) != []
    ]
    return others, {source: providers.runtime_message(why) for source, why in plugins.FAILURES.items()}


def _try_provider(progress: Progress, name: str) -> str:
    """Run something, since a session starts even where cuDNN is missing or the card is too old."""
    where, _ = host.start(progress, name, 0)
    ones = np.ones((1, 1, 4, 4), np.float32)
    try:
        session = providers.open_session(onnx.parser.parse_model(_PROBE).SerializeToString(), name, {})
        (result,) = session.run(None, {"x": ones, "kernel": ones[..., :2, :2]})
        fault = None if np.allclose(result, 48) else "gets a convolution and a product wrong"
    except Exception as error:  # its exceptions share no base class
        fault = f"cannot run a convolution and a product ({providers.runtime_message(error)})"
    if fault:
        raise RunError(f"It starts, but {fault}. {providers.advice(name)}")
    return str(where)


def _try_kernel(progress: Progress) -> ProviderStatus:
    layer = load("sample:attention")
    try:
        report = compare(
            layer,
            layer.apply("flash-decoding"),
            provider="cuda",
            seconds=0.1,
            progress=progress.part(0.85, 1),
        )
    except WorkbenchError as error:
        return ProviderStatus("fused kernel", False, str(error))
    if not (report.latency and report.latency.fused):
        return ProviderStatus("fused kernel", False, " ".join(report.notes))
    return ProviderStatus("fused kernel", report.accuracy.verdict == "pass", report.accuracy.reason)
