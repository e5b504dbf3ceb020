"""ONNX Runtime's kernels: for each operator, the opsets and types that a provider has one for.

A CPU build is asked. A GPU build ends the process when asked, unless TensorRT is installed too, and a CPU
build knows nothing of CUDA. For those, `benchmarks.record_kernels` has stored the answers of some releases.
"""

import functools
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
import onnxruntime as ort

from workbench.graph import runtime_tables
from workbench.runtime import providers
from workbench.runtime.builds import release

FOLDER = Path(__file__).parent
OPEN_END = 2**31 - 1
_OF_THE_PLAIN_BUILD = {"CPUExecutionProvider", "AzureExecutionProvider"}


@dataclass(frozen=True)
class RegisteredKernel:
    first: int
    last: int
    types: Mapping[str, frozenset[str]]  # by the schema's type parameter, or by an input's name

    def covers(self, since_version: int) -> bool:
        """A kernel with no last opset serves the one version of its operator that it was written for."""
        return self.first == since_version or self.first < since_version <= self.last < OPEN_END


@dataclass(frozen=True)
class Registry:
    version: str
    newest_opset: int
    newest_ir_version: int
    # By provider, then by operator with its domain.
    kernels: Mapping[str, Mapping[str, list[RegisteredKernel]]]


@functools.cache
def registry(provider: str) -> Registry:
    """The installed runtime's, or that of the newest stored release which is no newer.

    Only the plain build is asked. Listing the kernels of a vendor's build can crash the process.
    """
    if provider == "cpu" and set(ort.get_available_providers()) <= _OF_THE_PLAIN_BUILD:
        return _decoded(ask_runtime())
    stored = sorted((release(path.stem), path) for path in FOLDER.glob("kernels-*.json"))
    fitting = [path for stored_for, path in stored if stored_for <= release(ort.__version__)]
    return _decoded(json.loads((fitting[-1] if fitting else stored[0][1]).read_text()))


def schema(domain: str, op_type: str, opset: int) -> Any:
    """The installed runtime's, which has its own operators too. None where it has none."""
    versions = _schemas().get((domain, op_type), ())
    return next((found for found in versions if found.since_version <= opset), None)


def first_opset(domain: str, op_type: str) -> int | None:
    return min((found.since_version for found in _schemas().get((domain, op_type), ())), default=None)


def ask_runtime() -> dict[str, Any]:
    """The stored form. A kernel is [first opset, last opset or 0, {parameter: its place in "types"}]."""
    places: dict[str, int] = {}
    content: dict[str, Any] = {"onnxruntime": ort.__version__, **_newest()}
    for provider in ("cpu", "cuda"):
        merged: dict[str, list[tuple[int, int, dict[str, set[str]]]]] = {}
        for kernel in runtime_tables.all_kernels():
            if kernel.provider == providers.PROVIDERS[provider] and "nhwc" not in kernel.domain:
                _add(merged.setdefault(".".join(filter(None, (kernel.domain, kernel.op_name))), []), kernel)
        content[provider] = {
            operator: [
                [
                    first,
                    last,
                    {k: places.setdefault(" ".join(sorted(v)), len(places)) for k, v in types.items()},
                ]
                for first, last, types in rows
            ]
            for operator, rows in sorted(merged.items())
        }
    return content | {"types": list(places)}


def _add(rows: list[tuple[int, int, dict[str, set[str]]]], kernel: Any) -> None:
    """Kernels that differ in one parameter become one row."""
    first, last = kernel.version_range[0], kernel.version_range[1] % OPEN_END
    types = {
        parameter: {name[7:-1] for name in names if name.startswith("tensor(")}
        for parameter, names in sorted(kernel.type_constraints.items())
    }
    for *opsets, known in rows:
        if opsets == [first, last] and known.keys() == types.keys():
            differing = [parameter for parameter in types if types[parameter] != known[parameter]]
            if len(differing) <= 1:
                for parameter in differing:
                    known[parameter] |= types[parameter]
                return
    rows.append((first, last, types))


def _decoded(content: dict[str, Any]) -> Registry:
    sets = [frozenset(names.split()) for names in content["types"]]
    kernels = {
        provider: {
            operator: [
                RegisteredKernel(
                    first, last or OPEN_END, {parameter: sets[at] for parameter, at in types.items()}
                )
                for first, last, types in rows
            ]
            for operator, rows in content[provider].items()
        }
        for provider in ("cpu", "cuda")
    }
    return Registry(content["onnxruntime"], content["opset"], content["ir_version"], kernels)


def _newest() -> dict[str, int]:
    """The runtime names its limits only when it refuses a model."""
    found = {}
    for key, ir_version, opset, phrase in (
        ("opset", 8, 9999, r"till opset (\d+)"),
        ("ir_version", 9999, 17, r"max supported IR version: (\d+)"),
    ):
        header = f'<ir_version: {ir_version}, opset_import: ["": {opset}]>'
        probe = onnx.parser.parse_model(f"{header} probe (float[1] x) => (float[1] y) {{ y = Relu(x) }}")
        found[key] = OPEN_END
        try:
            ort.InferenceSession(
                probe.SerializeToString(), providers=providers.chain("cpu"), enable_fallback=0
            )
        except Exception as error:  # its exceptions share no base class
            if named := re.search(phrase, str(error)):
                found[key] = int(named[1])
    return found


@functools.cache
def _schemas() -> dict[tuple[str, str], list[Any]]:
    """Newest first."""
    found: dict[tuple[str, str], list[Any]] = {}
    for one in runtime_tables.all_schemas():
        found.setdefault((one.domain, one.name), []).append(one)
    return found
