"""A target check, an explained log and a parity run in words."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from workbench.jobs.check import TargetCheck
from workbench.jobs.explain_log import Failure, LogExplanation
from workbench.jobs.parity import Parity, ParityRow
from workbench.reports import sentences
from workbench.reports.document import Block, Command, Document, Line, Span, notes, point, separated
from workbench.reports.tables import Table
from workbench.runtime.providers import LABELS
from workbench.targets.findings import Finding
from workbench.targets.parity_cases import TOLERANCES

MOST_NODES = 8


def describe_check(check: TargetCheck, most: int = MOST_NODES, as_flags: bool = False) -> Document:
    """With `as_flags`, the passes that mend a finding are written for `workbench optimize`."""
    main = replace(
        check,
        model=f"the main graph of {check.model}" if check.other_graphs else check.model,
        unsupported=tuple(finding for finding in check.unsupported if not finding.graph),
        warnings=tuple(finding for finding in check.warnings if not finding.graph),
    )
    graphs = main, *check.other_graphs.values()
    blocks = [block for one in graphs for block in _graph_blocks(one, most, as_flags)]
    remarks = dict.fromkeys(note for one in graphs for note in one.notes)
    blocks += notes(*remarks, f"The rules are those of {check.release}, taken from {check.source}.")
    return Document(blocks, "What the target will not take")


def _graph_blocks(check: TargetCheck, most: int, as_flags: bool) -> list[Block]:
    blocks: list[Block] = [point(_check_sentence(check), tone="pass" if check.passed else "fail")]
    for prefix, findings in (("", check.unsupported), ("Warning about ", check.warnings)):
        for (title, reason, mend), nodes in _alike(findings).items():
            blocks.append(point(f"{prefix}{_counted(title, nodes)}:", reason, indent=1))
            if nodes:
                blocks.append(Line(*_listed(nodes, most), indent=2))
            if mend:
                passes = sentences.as_flags(mend) if as_flags else ", then ".join(mend)
                blocks.append(Line("Mended by ", Span(passes, "good", passes=mend), indent=2))
    if check.command:
        blocks.append(Command(check.command))
    return blocks


def _check_sentence(check: TargetCheck) -> str:
    label = LABELS[check.target]
    subject = f"The {label} provider" if check.target in ("cpu", "cuda") else label
    if check.passed:
        return f"{subject} takes all {sentences.count(check.nodes, 'node')} of {check.model}."
    if refused := len({finding.node for finding in check.unsupported if finding.node}):
        return f"{subject} will not take {refused:,} of the {check.nodes:,} nodes of {check.model}."
    return f"{subject} will not take {check.model}."


def _alike(findings: Iterable[Finding]) -> dict[tuple[str, str, tuple[str, ...]], list[Span]]:
    """The nodes that share a title, a reason and the passes that mend them."""
    groups: dict[tuple[str, str, tuple[str, ...]], list[Span]] = {}
    for finding in findings:
        reason = f"{finding.reason} ({finding.source})" if finding.source else finding.reason
        nodes = groups.setdefault((finding.op_type or finding.kind, reason, finding.mend), [])
        link = None if finding.graph else finding.node  # the widget draws only the main graph
        nodes += [Span(finding.node, "name", node=link)] if finding.node else []
    return groups


def describe_log(explanation: LogExplanation, most: int = MOST_NODES) -> Document:
    lines = []
    if failures := explanation.failures:
        lines.append(point(f"{sentences.count(len(failures), 'failure')} in the log.", tone="fail"))
    for operator, group in explanation.by_operator.items():
        title = Span(f"{_counted(operator or 'other', group)}:", "strong")
        names = [Span(_traced(failure), "name", node=failure.node) for failure in group]
        lines.append(Line(title, " ", *_listed(names, most), indent=1))
    for advice in explanation.causes:
        lines.append(Line(advice.summary))
        lines += (Line(f"{number}. {step}", indent=1) for number, step in enumerate(advice.steps, 1))
    return Document([*lines, *notes(*explanation.notes)], "The compiler's log")


def _listed(names: Sequence[Span], most: int) -> list[str]:
    return [*separated(names[:most]), f" and {len(names) - most:,} more" if names[most:] else ""]


def _traced(failure: Failure) -> str:
    origin = {
        "compiler": "made by the compiler",
        "input": "a graph input",
        "unknown": "not in the model",
        "part": f"from {failure.node}",
    }.get(failure.origin)
    return f"{failure.name} ({origin})" if origin else failure.name


def _counted(title: str, items: Sequence[object]) -> str:
    return f"{title} ×{len(items):,}" if items[1:] else title


def describe_parity(parity: Parity) -> Document:
    label, passed = LABELS[parity.provider], sum(row.verdict == "pass" for row in parity.rows)
    blocks: list[Block]
    if parity.environment is None:
        missing = f"The {label} provider is missing here, so nothing ran and nothing passes."
        blocks = [point(missing, tone="error")]
    else:
        limits = " and ".join(f"{limit:g} in {dtype}" for dtype, limit in TOLERANCES.items())
        method = (
            f"A cell shows the largest |error| / (1 + |value|) against float64 NumPy. Up to {limits} passes."
        )
        blocks = [
            point(
                f"{passed} of {len(parity.rows)} pass on {label}.", tone="pass" if parity.passed else "fail"
            ),
            parity_table(parity),
            *_parity_reasons(parity.rows),
            *notes(f"{method} Measured on {parity.environment}."),
        ]
    return Document([*blocks, *notes(*parity.notes)], "Parity")


def _parity_reasons(rows: Iterable[ParityRow]) -> Iterator[Line]:
    alike: dict[tuple[str, bool], list[str]] = {}
    for row in (row for row in rows if row.reason):
        form = f"{row.operation}, unfused," if row.form == "unfused" else row.form
        alike.setdefault((row.reason, row.verdict == "pass"), []).append(f"{form} in {row.dtype}")
    for (reason, passed), names in alike.items():
        yield Line(f"{'; '.join(dict.fromkeys(names))}: {reason}", tone="muted" if passed else "plain")


def parity_table(parity: Parity) -> Table:
    def cell(row: ParityRow | None) -> str:
        if row is None:
            return "–"
        if row.verdict == "pass":
            return f"pass {sentences.error(row.error)}"
        return Span(
            f"FAIL {sentences.error(row.error)}" if row.status == "ran" else row.status.upper(), "fail"
        )

    cells: dict[tuple[str, str], dict[str, ParityRow]] = {}
    for row in parity.rows:
        cells.setdefault((row.operation, row.form), {})[row.dtype] = row
    rows = [[*key, *(cell(by_type.get(dtype)) for dtype in TOLERANCES)] for key, by_type in cells.items()]
    return Table(["operation", "form", *TOLERANCES], rows)
