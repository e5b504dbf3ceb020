"""Cutting a fault out: the few nodes around it as models of their own, with the inputs that they had."""

import hashlib
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from workbench.errors import WorkbenchError
from workbench.files import PathLike, check_writable, staged, user_path
from workbench.files.inputs import check_not_input
from workbench.graph import pieces, writing
from workbench.graph.editing import Names, clone, remove_dead_functions, replace_tensors
from workbench.measure import probes
from workbench.measure.accuracy import difference, finite
from workbench.measure.blame import CARRYING
from workbench.measure.probes import Probe, Run, Trace
from workbench.measure.stepping import Stepper, declare
from workbench.progress import Progress
from workbench.runtime import providers, tensors
from workbench.runtime.sessions import Target

FILES = ("reproduce.py", "inputs.npz", "before.onnx", "after.onnx", "before.onnx.data", "after.onnx.data")
_SCRIPT = '''\
"""Runs before.onnx on the CPU and after.onnx on {provider}, on the same inputs."""

from pathlib import Path

import numpy as np
import onnxruntime as ort

here = Path(__file__).parent
options = ort.SessionOptions()
options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
{preload}results = []
for file, provider in [("before.onnx", "CPUExecutionProvider"), ("after.onnx", {chosen!r})]:
    session = ort.InferenceSession(here / file, options, [provider])
    result = session.run(None, dict(np.load(here / "inputs.npz")))[0].astype(np.float64)
    print(f"{{file}}: shape {{result.shape}}, {{np.isnan(result).sum()}} NaN, {{np.isinf(result).sum()}} Inf")
    results.append(result)
want, got = results
if want.shape == got.shape:
    seen = np.isfinite(want) & (want > -9e3)  # not a mask's fill
    error = np.linalg.norm(got[seen] - want[seen]) / (np.linalg.norm(want[seen]) or 1)
    print(f"relative L2 error: {{error:.1e}}")
'''


@dataclass(frozen=True)
class CutOut:
    """A folder with before.onnx, after.onnx, inputs.npz and reproduce.py."""

    folder: str
    before_nodes: int
    after_nodes: int
    rel_l2: float | None  # between the two files, in stock ONNX Runtime
    reproduces: bool  # whether the fault shows there


def usable_folder(path: PathLike) -> Path:
    """A new folder, an empty one or an earlier cut-out: a user's own model may be called before.onnx."""
    folder = user_path(path).absolute()
    check_writable(folder / FILES[0])
    found = set(os.listdir(folder)) if folder.is_dir() else set()  # noqa: PTH208
    if found and not (found <= set(FILES) and _is_unchanged_cut_out(folder)):
        raise WorkbenchError(f"{folder} holds other files. Name a new folder for the cut-out.")
    for name in found:
        check_writable(folder / name)
        check_not_input(folder / name)
    return folder


def _is_unchanged_cut_out(folder: Path) -> bool:
    try:
        *code, last = (folder / FILES[0]).read_bytes().splitlines(keepends=True) or [b""]
        return last == _signature(b"".join(code), folder)
    except OSError:
        return False


def _signature(code: bytes, folder: Path) -> bytes:
    """The script's last line: a digest of the whole cut-out."""
    digest = hashlib.sha256(code)
    for path in filter(Path.is_file, (folder / name for name in FILES[1:])):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return f"# Cut-out, version 1: {digest.hexdigest()}\n".encode()


class _Region:
    """The nodes of one model that compute a tensor from tensors which are still right."""

    def __init__(self, stepper: Stepper, result: str, right: set[str]) -> None:
        self.model = stepper.model
        self.result = next(v for node in stepper.order for v in node.outputs if v.name == result)
        inside = pieces.ancestors([self.result], lambda value: value.name in right)
        self.nodes = [node for node in stepper.order if node in inside]
        read = (v for node in self.nodes for v in pieces.computed_reads(node) if v.producer() not in inside)
        wanted = list(dict.fromkeys(read))
        found = stepper.values([*wanted, self.result])
        self.arrays = {value: found[value] for value in wanted}
        declare(self.result, found[self.result])
        if not all(map(tensors.is_plain_tensor, found.values())):
            raise WorkbenchError(
                "The region reads or gives a sequence or text, which an .npz file cannot hold."
            )

    def inner_names(self) -> list[str | None]:
        values = (value for node in self.nodes for value in (*pieces.reads(node), *node.outputs))
        return [value.name for value in values if value not in self.arrays]

    def save(self, path: Path, feed: dict[str, Any]) -> None:
        """Both models declare all of the feed, so that `workbench compare` takes them."""
        own = {value.name: value for value in self.arrays}
        inputs = [own.get(name) or ir.Value(name=name) for name in feed]
        for value, array in zip(inputs, feed.values(), strict=True):
            declare(value, array)
        part = clone(pieces.piece(self.model, self.nodes, inputs, [self.result]))
        replace_tensors(part, _held)
        remove_dead_functions(part)
        writing.write_file(part, path, external_data=False)


def write(
    progress: Progress, run: Run, original: Run, trace: Trace, fault: Probe, tolerance: float, folder: Path
) -> CutOut:
    """This runs in the worker."""
    progress.report("Cutting the region out")
    pairs = {
        probe.name: probe.counterpart.name if probe.counterpart else probe.name
        for probe in trace.probes.values()
        if probe is fault or probe.counterpart or run[0].path == original[0].path
    }
    right = {
        name: other
        for name, other in pairs.items()
        if name != fault.name
        and trace.probes[name].dtype != "sequence"
        and trace.probes[name].severity <= CARRYING * tolerance
    }
    after = _Region(probes.stepper(run), fault.name, set(right))
    before = _Region(probes.stepper(original), pairs[fault.name], set(right.values()))
    feed = _shared_feed(before, after, right)
    target = replace(run[0], library=None, optimized=False)
    with staged(folder / FILES[0]) as script:
        before.save(before_path := script.with_name("before.onnx"), feed)
        after.save(after_path := script.with_name("after.onnx"), feed)
        np.savez(script.with_name("inputs.npz"), **feed)
        code = _script(target).encode()
        script.write_bytes(code + _signature(code, script.parent))
        (want,) = tensors.run(Target(before_path, optimized=False).open(), feed).values()
        (got,) = tensors.run(replace(target, path=after_path).open(), feed).values()
    error = difference(probes.common_part(got, want) if fault.is_comparable else got, want)
    is_spoilt = not (fault.contents.is_finite or probes.contents(got).is_finite)
    return CutOut(
        str(folder),
        len(before.nodes),
        len(after.nodes),
        finite(error.rel_l2),
        reproduces=error.severity > tolerance or is_spoilt,
    )


def _shared_feed(before: _Region, after: _Region, right: dict[str, str]) -> dict[str, Any]:
    """One set of inputs, from the original's run wherever it has them. The regions are renamed to suit."""
    names = Names([*before.inner_names(), *after.inner_names(), "file", "allow_pickle"])  # as np.savez has it
    feed, renamed = {}, {}
    for value, array in before.arrays.items():
        renamed[value.name] = name = names.fresh(value.name or "")
        value.name, feed[name] = name, array
    for value, array in after.arrays.items():
        theirs = renamed.get(right.get(value.name or "", None if value.producer() else value.name))
        if theirs and feed[theirs].shape == array.shape:
            if feed[theirs].dtype == array.dtype:
                value.name = theirs
                continue
            array = feed[theirs].astype(array.dtype)
        value.name = names.fresh(value.name or "")
        feed[value.name] = array
    if before.result.name != after.result.name:
        before.result.name = after.result.name = names.fresh("result")
    return feed


def _held(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
    """Free of the file that it came from, which will be gone."""
    is_external = isinstance(tensor, ir.ExternalTensor)
    return ir.Tensor(tensor.numpy(), tensor.dtype, name=tensor.name) if is_external else tensor


def _script(target: Target) -> str:
    name = providers.FULL_NAMES[target.provider]
    return _SCRIPT.format(
        provider=name,
        chosen=name if target.provider == "cpu" else (name, dict(target.provider_options)),
        preload="ort.preload_dlls()\n" * (target.provider in ("cuda", "tensorrt")),
    )
