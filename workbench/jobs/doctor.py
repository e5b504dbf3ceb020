"""Which providers work on this machine, and whether the fused kernel does."""

from dataclasses import dataclass

from workbench.errors import WorkbenchError
from workbench.jobs.compare import compare
from workbench.model import load
from workbench.progress import Progress
from workbench.runtime import host, providers
from workbench.runtime.worker import Worker


@dataclass(frozen=True)
class Finding:
    name: str
    works: bool
    detail: str  # the device, or how to mend it


def doctor(progress: Progress) -> list[Finding]:
    findings = []
    with Worker() as worker:
        for position, name in enumerate(providers.PROVIDERS):
            progress.report(f"Trying {providers.LABELS[name]}", position / (len(providers.PROVIDERS) + 1))
            try:
                findings.append(Finding(name, True, str(worker.call(host.start, progress, name, 0)[0])))
            except WorkbenchError as error:
                findings.append(Finding(name, False, str(error)))
    cuda_works = any(finding.works for finding in findings if finding.name == "cuda")
    return [
        *findings,
        _try_kernel(progress) if cuda_works else Finding("fused kernel", False, "It needs CUDA."),
    ]


def _try_kernel(progress: Progress) -> Finding:
    layer = load("sample:attention")
    report = compare(
        layer, layer.apply("flash-decoding"), provider="cuda", seconds=0.1, progress=progress.part(0.85, 1)
    )
    if not (report.latency and report.latency.fused):
        return Finding("fused kernel", False, " ".join(report.notes))
    return Finding("fused kernel", report.accuracy.verdict == "pass", report.accuracy.reason)
