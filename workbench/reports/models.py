"""A model, the steps that made it, and what an inspection found in it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from workbench.checkpoints.result import CheckpointExport
from workbench.graph.summary import Port, Summary, summarize
from workbench.interface import RoleEntry
from workbench.jobs.inspection import Inspection
from workbench.model import Model
from workbench.passes.record import Decline, Rewrite, Step
from workbench.reports import sentences
from workbench.reports.document import Block, Document, Foldable, Heading, Line, Span, point
from workbench.reports.tables import Table

MOST_PORTS, MOST_UNFOLDED = 8, 20


def describe(model: Model) -> Document:
    summary = summarize(model.ir)
    blocks = [point(f"{model.name}:", _totals(summary)), *_ports(summary), *step_blocks(model.steps)]
    return Document(blocks, "Model and recipe" if model.steps else "Model")


def describe_step(step: Step) -> Document:
    return Document(list(step_blocks([step])), "Step")


def describe_inspection(found: Inspection) -> Document:
    summary = found.summary
    opsets = ", ".join(f"{domain} {version}" for domain, version in summary.opsets.items())
    blocks: list[Block] = [
        point(f"{found.name}:", f"{_totals(summary)}; IR version {summary.ir_version}; opsets {opsets}"),
        *_ports(summary, found.roles),
    ]
    if found.dims:
        rows = [
            [e.name, str(found.dims.get(e.name, "")), e.role] for e in found.roles if e.part == "dimension"
        ]
        blocks.append(Table(["dimension", "measured at", "role"], rows, numbers=[1]))
    blocks += [
        point("Operators:", ", ".join(f"{op} {count}" for op, count in summary.operators.items())),
        Heading("What each pass would do, by itself:"),
        *step_blocks(found.findings, most=3),
        *(point(name, f" {refusal}") for name, refusal in found.refusals.items()),
    ]
    for name, other in found.other_graphs.items():
        blocks += describe_inspection(replace(other, name=name)).blocks
    if found.suggested_recipe:
        subject = "The main graph" if found.other_graphs else "This"
        blocks.append(
            Heading(f"{subject} is a decoder with a KV cache. Try --recipe {found.suggested_recipe}.")
        )
    return Document(blocks, "Inspection")


def describe_checkpoint_export(export: CheckpointExport) -> Document:
    lines = []
    for file in export.files:
        check = file.problem or f"It is within {file.rel_l2:.1e} of PyTorch (relative L2)."
        lines.append(
            point(f"{file.name}:", f"{file.nodes:,} nodes, {file.size_bytes / 1e6:,.1f} MB. {check}")
        )
    saved = f"Saved {export.architecture} to {export.directory}."
    return Document([*lines, point(saved if export.verdict == "pass" else "Nothing was saved.")], "Export")


def step_blocks(steps: Iterable[Step], most: int = 6) -> Iterator[Block]:
    for step in steps:
        summary = point(step.text, f" {sentences.step_sentence(step)}")
        yield Foldable(summary, _changes(step, most), _changes(step, MOST_UNFOLDED))
        yield from (Line(note, tone="warning", indent=1) for note in step.notes)


def _changes(step: Step, most: int) -> list[Line]:
    rewritten, declined = (_kinds(items, most) for items in (step.rewritten, step.declined))
    return [
        *(Line(Span(nodes, "name"), f"  {words}", indent=1) for nodes, words in rewritten),
        *(
            Line(f"declined {nodes}  {why}" if why else nodes, tone="muted", indent=1)
            for nodes, why in declined
        ),
    ]


def _kinds(items: Iterable[Rewrite | Decline], most: int) -> Iterator[tuple[str, str]]:
    """The nodes and the words of each kind of rewrite or refusal."""
    groups = list(sentences.grouped(items).items())
    yield from ((sentences.node_names(group), words) for words, group in groups[:most])
    if hidden := sum(len(group) for _, group in groups[most:]):
        yield f"and {sentences.count(hidden, 'other')}", ""


def _totals(summary: Summary) -> str:
    return f"{sentences.count(summary.nodes, 'node')}, {sentences.size(summary.weight_bytes)} of weights"


def _ports(summary: Summary, roles: Sequence[RoleEntry] = ()) -> list[Table]:
    return [_ports_table("input", summary.inputs, roles), _ports_table("output", summary.outputs, roles)]


def _ports_table(side: str, ports: Sequence[Port], roles: Iterable[RoleEntry]) -> Table:
    role_of = {entry.name: entry.role for entry in roles if entry.part == side}
    shown = ports if len(ports) <= MOST_PORTS + 1 else ports[:MOST_PORTS]
    more = [[f"and {len(ports) - len(shown)} more", "", ""]] if len(shown) < len(ports) else []
    rows = [[port.name, port.type_text, role_of.get(port.name, "")] for port in shown]
    return Table([side, "type", "role" * bool(role_of)], [*rows, *more])
