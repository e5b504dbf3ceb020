"""What a target will not take, found before its compiler is run, and which passes mend that."""

import contextlib
import functools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from workbench.display import Result
from workbench.errors import WorkbenchError, unknown
from workbench.graph import walk
from workbench.jobs.parts import parts
from workbench.measure.inputs import InputMaker
from workbench.measure.results import FORMAT_VERSION
from workbench.model import Model, ModelSource, load
from workbench.passes.fix_dims import FixDims
from workbench.pipeline import one_recipe
from workbench.progress import Progress
from workbench.targets import atc_command
from workbench.targets.cann import CANN
from workbench.targets.compiler import Compiler
from workbench.targets.findings import Finding, TargetRules, judge_model
from workbench.targets.migraphx import MIGRAPHX
from workbench.targets.runtime import ProviderRules
from workbench.targets.tensorrt import TENSORRT

TARGETS = ("cuda", "tensorrt", "migraphx", "cann", "cpu")
COMPILERS = {"tensorrt": TENSORRT, "migraphx": MIGRAPHX, "cann": CANN}


@dataclass(frozen=True, repr=False)
class TargetCheck(Result):
    model: str
    target: str
    release: str  # that the rules describe
    source: str  # of the rules
    nodes: int
    unsupported: tuple[Finding, ...]
    warnings: tuple[Finding, ...]  # the target takes these, with a catch
    command: str | None = None  # for cann
    notes: tuple[str, ...] = ()
    # Of a whole model, by file name. Their findings are in `unsupported` and `warnings` too.
    other_graphs: dict[str, "TargetCheck"] = field(default_factory=dict)

    @property
    def passed(self) -> bool:
        return not self.unsupported

    def to_dict(self) -> dict[str, Any]:
        findings = {
            key: [{**asdict(finding), "mend": list(finding.mend)} for finding in getattr(self, key)]
            for key in ("unsupported", "warnings")
        }
        others = {name: one.to_dict() for name, one in self.other_graphs.items()}
        return {
            "version": FORMAT_VERSION,
            **vars(self),
            **findings,
            "notes": list(self.notes),
            "other_graphs": others,
        }


def check(
    model: ModelSource,
    target: str,
    *,
    dims: Mapping[str, int] | None = None,
    soc_version: str | None = None,
    mend: bool = True,
    progress: Progress | None = None,
) -> TargetCheck:
    """Say which nodes a target will refuse. Nothing is run, and the target need not be installed.

    `dims` gives sizes to the open dimensions, for `fix-dims` and for the `atc` command. `soc_version` is the
    chip for that command. With `mend`, each finding lists the passes that fix it.

    Of a whole model every graph is checked. A finding outside the main graph names its file as `graph`.
    """
    key = str(target).strip().lower().removesuffix("executionprovider")
    if key not in TARGETS:
        raise unknown("target", target, TARGETS)
    progress = progress or Progress()
    progress.report("Loading")
    settings = {"dims": dims, "soc_version": soc_version, "mend": mend, "progress": progress}
    each = parts([load(model, progress=progress.part(0, 0))], settings)
    return _joined({part.name: check_graph(part.models[0], key, **part.settings) for part in each})


def check_graph(
    loaded: Model,
    key: str,
    *,
    dims: Mapping[str, int] | None,
    soc_version: str | None = None,
    mend: bool = True,
    progress: Progress,
) -> TargetCheck:
    """Of a whole model, only the main graph."""
    judge = COMPILERS.get(key) or ProviderRules(key)
    if dims:
        _all_sizes(loaded, dims)  # refuses a misspelt name
    command, notes = atc_command.command(loaded, dims or {}, soc_version) if key == "cann" else (None, [])
    progress.report("Checking", 0.1)
    unsupported, warnings = judge_model(judge, loaded.ir)
    if mend:
        mends = _find_mends(loaded, judge, unsupported, warnings, dims or {}, progress.part(0.2, 1))
        unsupported, warnings = (
            [replace(f, mend=mends.get(f, ())) for f in group] for group in (unsupported, warnings)
        )
    if any("fp16" in finding.mend for finding in unsupported):
        notes.append("fp16 is lossy: compare the result with the original.")
    if key in COMPILERS:
        notes.append("The table was never tried against the compiler itself, which may refuse more.")
    return TargetCheck(
        loaded.name,
        key,
        judge.release,
        judge.source,
        sum(1 for _ in walk.nodes(loaded.ir.graph)),
        tuple(unsupported),
        tuple(warnings),
        command,
        tuple(notes),
    )


def _joined(checks: Mapping[str, TargetCheck]) -> TargetCheck:
    """Each mend becomes one for the whole model, which skips the graphs that it was not offered for."""
    main, *others = checks
    if not others:
        return checks[main]
    offered = {name: {f.mend for f in (*one.unsupported, *one.warnings)} for name, one in checks.items()}

    @functools.cache
    def for_the_whole(mend: tuple[str, ...]) -> tuple[str, ...]:
        recipe = one_recipe({name: mend if mend in own else () for name, own in offered.items()})
        return tuple(map(str, recipe.passes))

    def placed(name: str, findings: Iterable[Finding]) -> tuple[Finding, ...]:
        graph = None if name == main else name
        return tuple(replace(one, graph=graph, mend=for_the_whole(one.mend)) for one in findings)

    each = {
        name: replace(one, unsupported=placed(name, one.unsupported), warnings=placed(name, one.warnings))
        for name, one in checks.items()
    }
    return replace(
        each[main],
        unsupported=tuple(finding for one in each.values() for finding in one.unsupported),
        warnings=tuple(finding for one in each.values() for finding in one.warnings),
        other_graphs={name: replace(each[name], model=name) for name in others},
    )


def _find_mends(
    model: Model,
    judge: TargetRules,
    unsupported: Sequence[Finding],
    warnings: Sequence[Finding],
    dims: Mapping[str, int],
    progress: Progress,
) -> dict[Finding, tuple[str, ...]]:
    """The first recipe after which a finding is gone, and the target refuses nothing new."""
    mends: dict[Finding, tuple[str, ...]] = {}
    findings = _worth_mending(unsupported, warnings)
    before = _count(findings)
    for recipe, worth_trying_for in _candidates(model, judge, findings, dims):
        if not (left := [f for f in worth_trying_for if f not in mends]):
            continue
        progress.report(f"Trying {', '.join(recipe)}")
        try:
            still_refused, still_warned = judge_model(judge, model.apply(*recipe).ir)
        except WorkbenchError:
            continue
        if _count(still_refused) <= _count(unsupported):
            still = _worth_mending(still_refused, still_warned)
            remaining, fewer = set(map(_identity, still)), before - _count(still)
            gone = (f for f in left if _identity(f) not in remaining and fewer[f.op_type or f.kind])
            mends |= dict.fromkeys(gone, recipe)
    return mends


def _worth_mending(unsupported: Sequence[Finding], warnings: Sequence[Finding]) -> list[Finding]:
    return [*unsupported, *(warning for warning in warnings if warning.kind == "shape")]


def _all_sizes(model: Model, dims: Mapping[str, int]) -> dict[str, int]:
    """A size for each open dimension of the inputs, also for those that follow from others."""
    maker = InputMaker(model)
    sizes = maker.sizes(maker.dimensions.check(dims)).by_label
    labels = {axis for item in model.interface.inputs for axis in item.axes or ()}
    return {label: size for label, size in sizes.items() if label in labels}


def _count(findings: Iterable[Finding]) -> Counter[str]:
    """By operator, since a pass may rename a node and leave its fault."""
    return Counter(finding.op_type or finding.kind for finding in findings)


def _identity(finding: Finding) -> tuple[str | None, ...]:
    return (finding.node, finding.op_type) if finding.node else (None, finding.kind)


def _candidates(
    model: Model, judge: TargetRules, findings: Sequence[Finding], dims: Mapping[str, int]
) -> Iterator[tuple[tuple[str, ...], list[Finding]]]:
    """Recipes, mildest first, each with the findings that it could bear on."""
    at_nodes = [finding for finding in findings if finding.node]

    def at(*parts: str) -> list[Finding]:
        return [f for f in at_nodes if any(part in (f.op_type or "") for part in parts)]

    yield ("zero-point:dtype=uint8",), at("MatMulNBits")
    yield ("flash-decoding:inline=true",), [f for f in at("FlashDecode") if f.kind == "function"]
    yield ("lower",), at_nodes if isinstance(judge, Compiler) else []
    yield ("zero-point:dtype=uint8", "lower"), at("MatMulNBits")
    if isinstance(judge, Compiler) and model.ir.opset_imports.get("", 0) > judge.opsets[-1]:
        yield (f"lower:opset={judge.opsets[-1]}",), list(findings)
    yield ("zero-point:dtype=int8",), at("uantizeLinear")
    yield ("gather-rewrite",), at("Gather")
    yield ("cleanup",), at_nodes
    needs_inlining = isinstance(judge, Compiler) and not judge.reads_functions
    yield ("flash-decoding" + ":inline=true" * needs_inlining,), at("Attention")
    yield ("cleanup", "fuse:target=onnx"), at_nodes
    with contextlib.suppress(WorkbenchError):
        if findings and (sizes := _all_sizes(model, dims)):
            pin = str(FixDims(sizes))
            yield (pin,), [finding for finding in findings if finding.kind == "shape"]
            yield (pin, "cleanup"), at_nodes
    yield ("fp16",), [finding for finding in at_nodes if finding.dtype == "float32"]
