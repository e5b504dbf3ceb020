"""What an Ascend ATC failure log means."""

import contextlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from workbench.display import Result
from workbench.errors import WorkbenchError
from workbench.files import PathLike, read_text
from workbench.jobs.parts import main_graph_alone
from workbench.measure.results import FORMAT_VERSION
from workbench.model import Model, ModelSource, load
from workbench.targets import atc_command, atc_log, atc_names
from workbench.targets.atc_advice import Advice, Evidence, advise
from workbench.targets.atc_log import Cause, LogLine
from workbench.targets.atc_names import NameOrigin


@dataclass(frozen=True)
class Failure:
    name: str  # as ATC calls it
    op_type: str | None  # likewise, where the log says
    node: str | None  # in the model; with no model, as far as the name tells
    operator: str | None  # the node's type in ONNX, or else `op_type`
    origin: str  # node, part (ATC made it from the node), compiler, input or unknown
    cause: str
    message: str | None


@dataclass(frozen=True, repr=False)
class LogExplanation(Result):
    failures: tuple[Failure, ...]  # each name once, in the log's order
    causes: tuple[Advice, ...]
    model: str | None  # the one that the names were looked up in
    notes: tuple[str, ...] = ()

    @property
    def diagnosis(self) -> str:
        """Each cause, and under it the next steps."""
        return "\n".join(
            "\n".join([advice.summary, *(f"{n}. {step}" for n, step in enumerate(advice.steps, 1))])
            for advice in self.causes
        )

    @property
    def by_operator(self) -> dict[str | None, list[Failure]]:
        """The most frequent first."""
        groups: dict[str | None, list[Failure]] = {}
        for failure in self.failures:
            groups.setdefault(failure.operator, []).append(failure)
        return dict(sorted(groups.items(), key=lambda group: -len(group[1])))

    @property
    def nodes(self) -> list[str]:
        """The model's nodes that failed."""
        return list(dict.fromkeys(failure.node for failure in self.failures if failure.node))

    def to_dict(self) -> dict[str, Any]:
        return {
            "version": FORMAT_VERSION,
            "model": self.model,
            "failures": [asdict(failure) for failure in self.failures],
            "by_operator": {
                operator or "unknown": [failure.name for failure in group]
                for operator, group in self.by_operator.items()
            },
            "diagnosis": self.diagnosis,
            "causes": [{**asdict(advice), "steps": list(advice.steps)} for advice in self.causes],
            "notes": list(self.notes),
        }


def explain_log(
    log: PathLike | None = None, model: ModelSource | None = None, *, text: str | None = None
) -> LogExplanation:
    """Explain the failures in a log of Huawei's compiler, ATC.

    Give the file as `log`, or its content as `text`. With `model`, ATC's names are traced to its nodes.
    """
    if (log is None) == (text is None):
        raise WorkbenchError("Give either the path of a log, or its content as text=.")
    content = atc_log.tidied(_read(log) if log is not None else text or "")
    loaded = None if model is None else load(model)
    lines = atc_log.read_lines(content)
    failures = _failures(lines, loaded)
    evidence = Evidence(
        lines,
        atc_log.read_setting(content),
        {failure.name: failure.operator for failure in failures if failure.operator},
        [item.name for item in loaded.interface.inputs] if loaded else (),
        _shape_option(loaded, lines),
    )
    notes = (*_notes(failures, loaded), *(main_graph_alone(loaded) if loaded else ()))
    return LogExplanation(failures, tuple(advise(evidence)), loaded.name if loaded else None, notes)


def _read(log: PathLike) -> str:
    content = read_text(log, errors="replace")  # a compiler's output may hold stray bytes
    if "\0" in content[:100]:
        raise WorkbenchError(f"Cannot read {log}: it is not UTF-8 text. If it is a log, save it as UTF-8.")
    return content


def _failures(lines: Sequence[LogLine], model: Model | None) -> tuple[Failure, ...]:
    by_name: dict[str, list[LogLine]] = {}
    for line in lines:
        if line.name:
            by_name.setdefault(line.name, []).append(line)
    nodes = atc_names.Nodes(model.ir) if model else None
    return tuple(_failure(name, mentions, nodes) for name, mentions in by_name.items())


def _failure(name: str, mentions: Sequence[LogLine], nodes: atc_names.Nodes | None) -> Failure:
    cause = mentions[0].cause
    op_type = next((line.op_type for line in mentions if line.op_type), None)
    message = next((line.detail for line in mentions if line.detail), None)
    node = operator = None
    if cause in (Cause.OPEN_INPUT, Cause.UNKNOWN_NAME):
        origin = NameOrigin.INPUT if cause is Cause.OPEN_INPUT else NameOrigin.UNKNOWN
    elif nodes:
        found, origin = nodes.trace(name)
        node, operator = (found.name, found.op_type) if found else (None, None)
    else:
        node, origin = atc_names.guess(name)
    if cause in (Cause.NO_PARSER, Cause.NO_PLUGIN):  # these give the type that the file has
        operator = operator or op_type
    operator = operator or atc_names.operator_in(node or name) or op_type
    return Failure(name, op_type, node, operator, origin.value, cause.value, message)


def _shape_option(model: Model | None, lines: Sequence[LogLine]) -> str | None:
    if model and any(line.cause in (Cause.OPEN_INPUT, Cause.UNKNOWN_NAME) for line in lines):
        with contextlib.suppress(WorkbenchError):
            return atc_command.shape_option(atc_command.input_shapes(model, {}))
    return None


def _notes(failures: Sequence[Failure], model: Model | None) -> tuple[str, ...]:
    if model is None:
        guessed = any(failure.node for failure in failures)
        return ("No model was given, so the nodes are guessed from ATC's names.",) * guessed
    lost = sum(f.origin == NameOrigin.UNKNOWN.value and f.cause != Cause.UNKNOWN_NAME.value for f in failures)
    question = f"{model.name} has no node for {lost} of the names. Is it the file that ATC was given?"
    return (question,) * bool(lost)
