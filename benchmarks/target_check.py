"""`workbench check` against ONNX Runtime itself: what really loads, and where its nodes really go.

    python -m benchmarks.target_check cuda [MODEL.onnx ...]

With no model it takes the operator cases that the installed `onnx` package generates, and the samples.
"""

import sys
import tempfile
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import onnxruntime as ort
from onnx.backend.test.case.node import collect_testcases

import workbench as wb
from workbench.runtime import environment, providers
from workbench.runtime.sessions import Target
from workbench.targets.inlined import Inlined
from workbench.targets.placement import placement

RECIPES = ((), ("flash-decoding",), ("fp16",), ("cleanup", "fuse"))


def models(paths: Sequence[str]) -> Iterator[tuple[str, wb.Model]]:
    for path in paths or ("sample:attention", "sample:decoder", "sample:detector"):
        for recipe in RECIPES:
            yield " ".join((Path(path).name, *recipe)), wb.load(path).apply(*recipe)
    with warnings.catch_warnings(action="ignore"):
        generated = [] if paths else collect_testcases()
    for case in generated:
        try:
            yield case.name, wb.load(case.model)
        except wb.WorkbenchError:
            continue


def really(model: wb.Model, provider: str, folder: Path) -> tuple[str, str]:
    options = ort.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    try:
        session = Target(model.save(folder / "model.onnx"), provider).open(options)
    except wb.RunError as error:
        return "does not load", str(error)
    # Nodes that the runtime made have other names, so sizes are told from tensors by the operators.
    inlined = Inlined(model.ir)
    on_tensors = {node.op_type for node in inlined.nodes if not inlined.is_size_arithmetic(node)}
    on_sizes = {node.op_type for node in inlined.nodes if inlined.is_size_arithmetic(node)}
    by_name = {node.name: inlined.is_size_arithmetic(node) for node in inlined.nodes}
    strays = {
        node.op_type
        for node in placement(session)
        if node.provider != provider and not by_name.get(node.name, node.op_type in on_sizes)
    }
    return ("falls back", " ".join(sorted(strays))) if strays else ("runs", " ".join(sorted(on_tensors)))


def predicted(model: wb.Model, provider: str) -> tuple[str, str]:
    reasons = [finding.reason for finding in wb.check(model, provider, mend=False).unsupported]
    if fatal := [reason for reason in reasons if "falls back" not in reason]:
        return "does not load", fatal[0]
    return ("falls back", reasons[0]) if reasons else ("runs", "")


def main(provider: str, *paths: str) -> None:
    providers.resolve(provider)
    ort.set_default_logger_severity(4)
    tally: Counter[tuple[str, str]] = Counter()
    with tempfile.TemporaryDirectory() as folder:
        for name, model in models(paths):
            (said, reason), (real, detail) = predicted(model, provider), really(model, provider, Path(folder))
            tally[said, real] += 1
            if said != real:
                print(f"{name}: said it {said} ({reason[:120]}), but it {real} ({detail[:200]})")
    for (said, real), number in sorted(tally.items()):
        print(f"said {said:14} really {real:14} {number:5}")
    print(environment.describe(provider))


if __name__ == "__main__":
    main(*sys.argv[1:])
