"""A target check, an explained log and a parity run, as outlines that each face draws in its own way."""

from collections.abc import Iterable, Iterator, Sequence
from html import escape
from typing import Literal, NamedTuple

from workbench.jobs.check import TargetCheck
from workbench.jobs.explain_log import Failure, LogExplanation
from workbench.jobs.parity import Parity, ParityRow
from workbench.reports import html, sentences
from workbench.reports.tables import Table
from workbench.runtime.providers import LABELS
from workbench.targets.findings import Finding
from workbench.targets.parity_cases import TOLERANCES


class Said(NamedTuple):
    words: str
    tone: Literal["pass", "fail", "error", "plain", "step", "code", "aside"] = "plain"


class Mention(NamedTuple):
    label: str
    node: str | None  # in the model


class Group(NamedTuple):
    """Nodes that share a fate."""

    title: str
    words: str
    mentions: Sequence[Mention] = ()
    mend: Sequence[str] = ()


Part = Said | Group | Table
MOST_MENTIONS = 8


def check_outline(check: TargetCheck) -> Iterator[Part]:
    who = f"{LABELS[check.target]}{' provider' * (check.target in ('cpu', 'cuda'))}"
    refused = len({finding.node for finding in check.unsupported if finding.node})
    subject = f"The {who}" if check.target in ("cpu", "cuda") else who
    if check.passed:
        yield Said(f"{subject} takes all {sentences.count(check.nodes, 'node')} of {check.model}.", "pass")
    elif refused:
        yield Said(
            f"{subject} will not take {refused:,} of the {check.nodes:,} nodes of {check.model}.", "fail"
        )
    else:
        yield Said(f"{subject} will not take {check.model}.", "fail")
    yield from _finding_groups(check.unsupported, "")
    yield from _finding_groups(check.warnings, "Warning: ")
    if check.command:
        yield Said(check.command, "code")
    yield from (Said(note, "aside") for note in check.notes)
    yield Said(f"By the table of {check.release}, from {check.source}.", "aside")


def _finding_groups(findings: Iterable[Finding], prefix: str) -> Iterator[Group]:
    groups: dict[tuple[str, str, tuple[str, ...]], list[Mention]] = {}
    for finding in findings:
        reason = f"{finding.reason} ({finding.source})" if finding.source else finding.reason
        mentions = groups.setdefault((finding.op_type or finding.kind, reason, finding.mend), [])
        mentions += [Mention(finding.node, finding.node)] if finding.node else []
    for (title, reason, mend), mentions in groups.items():
        yield Group(prefix + _counted(title, mentions), reason, mentions, mend)


def explanation_outline(explanation: LogExplanation) -> Iterator[Part]:
    if failures := explanation.failures:
        yield Said(f"{sentences.count(len(failures), 'failure')} in the log.", "fail")
    for operator, group in explanation.by_operator.items():
        yield Group(_counted(operator or "other", group), "", [Mention(_traced(f), f.node) for f in group])
    for advice in explanation.causes:
        yield Said(advice.summary)
        yield from (Said(f"{number}. {step}", "step") for number, step in enumerate(advice.steps, 1))
    yield from (Said(note, "aside") for note in explanation.notes)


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


def parity_outline(parity: Parity) -> Iterator[Part]:
    label, passed = LABELS[parity.provider], sum(row.verdict == "pass" for row in parity.rows)
    if parity.environment is None:
        yield Said(f"The {label} provider is missing here, so nothing ran and nothing passes.", "error")
    else:
        yield Said(f"{passed} of {len(parity.rows)} pass on {label}.", "pass" if parity.passed else "fail")
        yield parity_table(parity)
        yield from _parity_reasons(parity.rows)
        limits = " and ".join(f"{limit:g} in {dtype}" for dtype, limit in TOLERANCES.items())
        method = f"The largest |error| / (1 + |value|) against float64 NumPy; up to {limits} passes."
        yield Said(f"{method} Measured on {parity.environment}.", "aside")
    yield from (Said(note, "aside") for note in parity.notes)


def _parity_reasons(rows: Iterable[ParityRow]) -> Iterator[Said]:
    alike: dict[tuple[str, bool], list[str]] = {}
    for row in (row for row in rows if row.reason):
        form = f"{row.operation}, unfused," if row.form == "unfused" else row.form
        alike.setdefault((row.reason, row.verdict == "pass"), []).append(f"{form} in {row.dtype}")
    for (reason, passed), names in alike.items():
        yield Said(f"{'; '.join(dict.fromkeys(names))}: {reason}", "aside" if passed else "plain")


def parity_table(parity: Parity) -> Table:
    def cell(row: ParityRow) -> str:
        if row.status != "ran":
            return row.status.upper()
        return f"{'pass' if row.verdict == 'pass' else 'FAIL'} {sentences.error(row.error)}"

    cells: dict[tuple[str, str], dict[str, ParityRow]] = {}
    for row in parity.rows:
        cells.setdefault((row.operation, row.form), {})[row.dtype] = row
    grid = [[by_type.get(dtype) for dtype in TOLERANCES] for by_type in cells.values()]
    rows = [
        [*key, *(cell(row) if row else "–" for row in line)] for key, line in zip(cells, grid, strict=True)
    ]
    faults = (
        (down, across)
        for down, line in enumerate(grid)
        for across, row in enumerate(line, 2)
        if row and row.verdict != "pass"
    )
    return Table(["operation", "form", *TOLERANCES], rows, frozenset(faults))


def mentioned(group: Group) -> str:
    labels = [mention.label for mention in group.mentions]
    more = f" and {len(labels) - MOST_MENTIONS:,} more" if labels[MOST_MENTIONS:] else ""
    return ", ".join(labels[:MOST_MENTIONS]) + more


def mend_sentence(group: Group) -> str:
    return f"Mended by {', then '.join(group.mend)}" if group.mend else ""


def as_text(outline: Iterable[Part]) -> str:
    lines = []
    for part in outline:
        if isinstance(part, Table):
            lines.append(part.to_text())
        elif isinstance(part, Group):
            first, *details = filter(None, (part.words, mentioned(part), mend_sentence(part)))
            lines += [f"  {part.title}: {first}", *(f"    {detail}" for detail in details)]
        else:
            lines.append("  " * (part.tone == "step") + part.words)
    return "\n".join(lines)


_STYLES = {
    **dict.fromkeys(("pass", "fail", "error"), "font-weight:bold"),
    "plain": "margin-top:.5em",
    "step": "padding-left:2.2em;text-indent:-1.2em",
    "code": "font-family:monospace;margin:.5em 0;overflow-wrap:anywhere;user-select:all",
    "aside": "opacity:.75;font-size:.9em",
}


def as_html(outline: Iterable[Part]) -> str:
    def drawn(part: Part) -> str:
        if isinstance(part, Table):
            return html.table_html(part)
        if isinstance(part, Said):
            return f'<div style="{_STYLES[part.tone]}">{escape(part.words)}</div>'
        names = f"<code>{escape(mentioned(part))}</code>" if part.mentions else ""
        details = " ".join(filter(None, (escape(part.words), names, escape(mend_sentence(part)))))
        return f'<div style="{_STYLES["step"]}"><b>{escape(part.title)}</b>: {details}</div>'

    return html.block(*map(drawn, outline))
