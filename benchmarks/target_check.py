"""`workbench check` against ONNX Runtime itself: what really loads, and where its nodes really go.

    python -m benchmarks.target_check cuda [MODEL.onnx ...]

With no model it takes the operator cases that the installed `onnx` package generates, and the samples.
"""

import sys
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from onnx.backend.test.case.node import collect_testcases

import workbench as wb
from workbench.errors import Crash
from workbench.jobs.runner import Runner
from workbench.progress import Progress
from workbench.runtime import host
from workbench.runtime.sessions import Target
from workbench.targets.inlined import Inlined
from workbench.targets.placement import Placed, placement

RECIPES = ((), ("flash-decoding",), ("fp16",), ("cleanup", "fuse"))


def models(paths: Sequence[str]) -> Iterator[tuple[str, wb.Model]]:
    for path in paths or ("sample:attention", "sample:decoder", "sample:detector"):
        for recipe in RECIPES:
            yield " ".join((Path(path).name, *recipe)), wb.load(path).apply(*recipe)
    with warnings.catch_warnings(action="ignore"):
        generated = [] if paths else collect_testcases()
    for case in (case for case in generated if "_expanded" not in case.name):
        try:
            yield case.name, wb.load(case.model)
        except wb.WorkbenchError:
            continue


def placed(progress: Progress, target: Target) -> list[Placed]:
    try:
        return placement(host.opened(target))
    finally:
        host.close(progress, [target.path])


def really(model: wb.Model, runner: Runner) -> tuple[str, str]:
    try:
        nodes = runner.worker.call(placed, Progress(), Target(runner.file(model.ir), runner.provider))
    except wb.RunError as error:
        return "crashes" if isinstance(error, Crash) else "does not load", str(error)
    # Arithmetic on sizes is on the CPU by choice. Nodes that the runtime has made are judged by their type.
    inlined = Inlined(model.ir)
    by_name = {
        node.name: inlined.is_size_arithmetic(node) or all(map(inlined.is_constant, node.outputs))
        for node in inlined.nodes
    }
    on_sizes = {node.op_type for node in inlined.nodes if by_name[node.name]}
    strays = {
        f"{node.op_type}:{node.name}"
        for node in nodes
        if node.provider != runner.provider and not by_name.get(node.name, node.op_type in on_sizes)
    }
    return ("falls back", " ".join(sorted(strays))) if strays else ("runs", "")


def predicted(model: wb.Model, provider: str) -> tuple[str, str]:
    found = wb.check(model, provider, mend=False).unsupported
    if fatal := [finding.reason for finding in found if finding.effect != "falls back"]:
        return "does not load", fatal[0]
    return ("falls back", found[0].reason) if found else ("runs", "")


def main(provider: str, *paths: str) -> None:
    tally: Counter[tuple[str, str]] = Counter()
    with Runner(provider, None, Progress()) as runner:
        for name, model in models(paths):
            (said, reason), (real, detail) = predicted(model, provider), really(model, runner)
            tally[said, real] += 1
            if said != real:
                print(f"{name}: said it {said} ({reason[:120]}), but it {real} ({detail[:200]})")
    for (said, real), number in sorted(tally.items()):
        print(f"said {said:14} really {real:14} {number:5}")
    print(runner.environment)


if __name__ == "__main__":
    from benchmarks import target_check  # the worker finds `placed` by its module's name

    target_check.main(*sys.argv[1:])
