"""Whether a provider computes GELU, LayerNorm and attention as float64 NumPy does."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

import numpy as np

from workbench.display import PlottedResult
from workbench.errors import RunError
from workbench.jobs.check import COMPILERS
from workbench.jobs.runner import Runner
from workbench.measure.results import FORMAT_VERSION
from workbench.progress import Progress
from workbench.runtime import host, old_releases, providers, tensors
from workbench.runtime.environment import Environment
from workbench.runtime.sessions import Target
from workbench.targets.findings import judge_model
from workbench.targets.parity_cases import TOLERANCES, Arrays, ParityCase, cases
from workbench.targets.placement import Placed, placement

BODY, KERNEL = "FlashDecode, portable", "FlashDecode, our kernel"


@dataclass(frozen=True)
class ParityRow:
    operation: str
    form: str  # "unfused", or the operator that does it all
    dtype: str
    status: Literal["ran", "fell back", "missing", "did not run"]
    error: float | None = None  # the largest |got - wanted| / (1 + |wanted|); None unless finite
    max_abs: float | None = None
    reason: str = ""

    @property
    def name(self) -> str:
        return f"{self.operation}; {self.form}; {self.dtype}"

    @property
    def tolerance(self) -> float:
        return TOLERANCES[self.dtype]

    @property
    def verdict(self) -> Literal["pass", "fail", "error"]:
        """A right answer from another provider says nothing of this one, so it is an error."""
        if self.status != "ran":
            return "error"
        return "pass" if self.error is not None and self.error <= self.tolerance else "fail"


@dataclass(frozen=True, repr=False)
class Parity(PlottedResult):
    provider: str
    environment: Environment | None  # None where the provider is missing
    rows: tuple[ParityRow, ...]
    notes: tuple[str, ...] = ()

    @property
    def passed(self) -> bool:
        return all(row.verdict == "pass" for row in self.rows)

    def to_dict(self) -> dict[str, Any]:
        return {
            "version": FORMAT_VERSION,
            "provider": self.provider,
            "environment": self.environment and asdict(self.environment),
            "rows": [
                {"name": row.name, "verdict": row.verdict, **asdict(row), "tolerance": row.tolerance}
                for row in self.rows
            ],
            "notes": list(self.notes),
        }


def parity(
    provider: str = "auto",
    provider_options: Mapping[str, Any] | None = None,
    *,
    progress: Progress | None = None,
) -> Parity:
    """Test a provider's GELU, LayerNorm and attention against NumPy in float64.

    Each case runs unfused and fused, in float32 and float16. The result also says where its nodes ran.
    """
    progress, named = progress or Progress(), providers.short_name(provider)
    try:
        runner = Runner(named, provider_options, progress)
    except providers.Unavailable as error:
        rows = (ParityRow(c.operation, c.form, c.dtype, "missing", reason=str(error)) for c in cases())
        return Parity(named, None, tuple(rows), (str(error),))
    with runner:
        runs, measured = list(_runs(runner, progress)), []
        for position, (case, target) in enumerate(runs):
            progress.report(f"{case.operation} in {case.dtype}", position / len(runs))
            measured.append(_row(runner, case, target, progress))
        if runner.provider == "cpu":
            runner.note("The CPU computes most float16 operators in float32, so it rounds less than a GPU.")
        return Parity(runner.provider, runner.environment, tuple(measured), tuple(runner.notes))


def _runs(runner: Runner, progress: Progress) -> Iterator[tuple[ParityCase, Target]]:
    compiler, left_out = COMPILERS.get(runner.provider), dict[str, None]()
    for case in cases():
        if compiler and case.form != "unfused" and judge_model(compiler, case.model.ir)[0]:
            left_out[case.form] = None
            continue
        # The runtime's own rewrites would fuse the unfused forms.
        yield case, replace(runner.stage(case.model, progress).stock, optimized=False)
        if case.form == "unfused" and case.operation.startswith("attention"):
            split = case.model.apply("flash-decoding:splits=4")
            staged = runner.stage(split, progress)
            yield replace(case, form=BODY), staged.stock
            if staged.fused:
                yield replace(case, form=KERNEL), staged.fused
    if compiler and left_out:
        runner.note(f"Left out, as {compiler.release} does not take them: {', '.join(left_out)}.")


def _row(runner: Runner, case: ParityCase, target: Target, progress: Progress) -> ParityRow:
    row = ParityRow(case.operation, case.form, case.dtype, "ran")
    target = runner.exact(target)
    if runner.provider == "tensorrt" and case.dtype == "float16":
        target = target.with_options(trt_fp16_enable="1")
    try:
        outputs, placed = runner.worker.call(_run, progress, target, case.inputs)
    except RunError as error:
        return replace(row, status="did not run", reason=str(error))
    error_found, max_abs, reason = _errors(outputs, case.expected)
    row = replace(row, error=error_found, max_abs=max_abs, reason=reason)
    placed += _unlisted(case, placed)
    if strays := _strays(placed, runner.provider):
        return replace(row, status="fell back", reason=strays)
    operator = case.form.removeprefix("com.microsoft.").partition(",")[0]
    if case.form in ("unfused", BODY) or any(node.op_type.startswith(operator) for node in placed):
        return row
    in_parts = f"{reason} ONNX Runtime has no kernel in this type, and ran the operator's parts.".strip()
    return replace(row, reason=in_parts, status="fell back" if case.form == KERNEL else "ran")


def _errors(outputs: Arrays, expected: Arrays) -> tuple[float | None, float | None, str]:
    scaled = absolute = 0.0
    for name, wanted in expected.items():
        if outputs[name].shape != wanted.shape:
            return None, None, f"{name} has shape {list(outputs[name].shape)}, not {list(wanted.shape)}."
        gap = np.abs(outputs[name] - wanted)
        if not math.isfinite(gap.max()):
            return None, None, f"{name} holds NaN or Inf."
        scaled, absolute = max(scaled, (gap / (1 + np.abs(wanted))).max()), max(absolute, gap.max())
    return float(scaled), float(absolute), ""


def _unlisted(case: ParityCase, placed: Sequence[Placed]) -> list[Placed]:
    """Older releases do not list a float16 node that no provider takes. The CPU runs it in float32."""
    if case.dtype != "float16" or not old_releases.is_before("1.27") or (placed and case.form != "unfused"):
        return []
    listed = {node.name for node in placed}
    nodes = (node for node in case.model.ir.graph if node.name not in listed and node.op_type != "Constant")
    return [Placed(node.name or "", node.op_type, "cpu") for node in nodes]


def _strays(placed: Sequence[Placed], provider: str) -> str:
    """The nodes that ran elsewhere, in words."""
    if not placed:
        return "ONNX Runtime does not say where its nodes ran."
    elsewhere: dict[str, list[str]] = {}
    for node in placed:
        if node.provider != provider:
            elsewhere.setdefault(node.provider, []).append(node.op_type)
    return " ".join(
        f"{len(types)} of {len(placed)} nodes fell back to {providers.LABELS[other]}: "
        f"{', '.join(dict.fromkeys(types))}."
        for other, types in elsewhere.items()
    )


def _run(progress: Progress, target: Target, inputs: Arrays) -> tuple[Arrays, list[Placed]]:
    session = host.opened(target)
    try:
        return tensors.run(session, inputs), placement(session)
    finally:
        host.close(progress, [target.path])
