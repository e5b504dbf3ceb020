"""Finding the lines that say something in a log of Huawei's ATC compiler.

Codes drift between releases and pastes lose them, so the phrases are matched. Every repetition in a pattern
is bounded, which keeps the search linear in the log.
"""

import enum
import re
from collections.abc import Iterator
from dataclasses import dataclass


class Cause(enum.Enum):
    """What went wrong. Earlier ones can bring about later ones, so they are reported in this order."""

    MISSING_MODULE = "missing-module"
    NUMPY_TOO_NEW = "numpy-too-new"
    LOW_MEMORY = "low-memory"
    MISSING_OPTION = "missing-option"
    UNKNOWN_CHIP = "unknown-chip"
    WRONG_CHIP = "wrong-chip"
    OPEN_INPUT = "open-input"
    UNKNOWN_NAME = "unknown-name"
    BAD_OPTION = "bad-option"
    SEVERAL_OPSETS = "several-opsets"
    NO_PARSER = "no-parser"
    NO_PLUGIN = "no-plugin"
    NO_PROTOTYPE = "no-prototype"
    SHAPE_CLASH = "shape-clash"
    ENGINE_REFUSAL = "engine-refusal"
    NO_KERNEL = "no-kernel"
    BUILD_FAILED = "build-failed"


@dataclass(frozen=True)
class LogLine:
    """One telling phrase. What it does not give is empty."""

    cause: Cause
    name: str = ""  # of a node or an input, as ATC calls it
    op_type: str = ""
    subject: str = ""  # a module, an option, a chip, an engine, or a parser's domain and opset
    detail: str = ""  # the compiler's own words


@dataclass(frozen=True)
class Setting:
    """What the log gives away about the conversion."""

    chip: str | None
    release: str | None  # of CANN
    host: str | None  # "x86-64" or "Arm", going by where threads lie in memory
    succeeded: bool  # after the last telling phrase
    mentions_cann: bool
    codes: tuple[str, ...]


def _pattern(form: str) -> re.Pattern[str]:
    """In a form, a space may be a line break, and `<field>` may stand in square brackets or without."""
    fields = {
        "<name>": r"\[?+(?P<name>(?:(?!\][ ,]|\]\.\W)[^\n]){0,600}?)\]?",
        "<op_type>": r"\[?(?P<op_type>[\w:]{1,100}(?:\.[\w:]{1,100}){0,6})\]?",
        "<subject>": r"\[?(?P<subject>[^\s\]]{1,200})\]?",
        "<detail>": r"(?P<detail>[^\n]{0,2000})",
        " ": r"\s",
    }
    return re.compile(re.sub(r"(?<!\?P)<\w+>| ", lambda field: fields[field[0]], form), re.IGNORECASE)


_FORMS = [
    (cause, _pattern(form))
    for cause, form in (
        (Cause.MISSING_MODULE, r"No module named \W?(?P<subject>\w{1,100})"),
        (Cause.MISSING_MODULE, r"Failed to import Python module(?![^\n]{0,200}(?:No module|np\.)) <detail>"),
        (Cause.NUMPY_TOO_NEW, r"(?P<subject>np\.\w{1,40})[`'\"]? was removed"),
        (Cause.LOW_MEMORY, r"Current available mem is too small|\bE10044\b"),
        (Cause.MISSING_OPTION, r"required parameter <subject> for ATC is empty"),
        (Cause.UNKNOWN_CHIP, r"platform configuration file cannot be found"),
        (
            Cause.WRONG_CHIP,
            r"supported socVersion=<subject>, but the model socVersion=\[?(?P<detail>[\w-]{1,40})",
        ),
        (Cause.OPEN_INPUT, r"for parameter <name> is invalid\. Reason: maybe you should set input_shape"),
        (Cause.UNKNOWN_NAME, r"Op ?name <name> specified in <subject> is not found"),
        (
            Cause.BAD_OPTION,
            r"for parameter <subject> is invalid\. Reason: "
            r"(?!maybe you should set input_shape|[^\n]{0,100}platform configuration file)<detail>",
        ),
        (Cause.SEVERAL_OPSETS, r"model has <subject> \[?--domain_version\]? fields"),
        (Cause.NO_PARSER, r"No parser is registered for Op <name>, optype <op_type>"),
        (Cause.NO_PARSER, r"No ONNX parser is registered for optype <op_type>"),
        (Cause.NO_PLUGIN, r"No operator plugin is registered for Op:? <name>, optype:? <op_type>"),
        (Cause.NO_PROTOTYPE, r"IR for Op ?<name>(?: with|,)? optype ?<op_type>,? is not registered"),
        (Cause.SHAPE_CLASH, r"Call InferShapeAndType for node: ?<name>\(<op_type>\) failed"),
        (
            Cause.ENGINE_REFUSAL,
            r"Op ?type <op_type> of Ops kernel <subject> is unsupported[.,](?: Reason: ?<detail>)?",
        ),
        (Cause.NO_KERNEL, r"No supported Ops kernel and engine are found for <name>, optype <op_type>"),
        (Cause.BUILD_FAILED, r"Failed to compile Op <name>(?:[.,]? \(op(?:path|type)|(?<=\])\.?(?=\n|$))"),
        (Cause.BUILD_FAILED, r"compile op ?<name> failed, oppath"),
        (Cause.BUILD_FAILED, r"\[Node <name> Failed to pre-compile"),
        (Cause.BUILD_FAILED, r"Failed to pre-compile node <name>\. thread id"),
        (Cause.BUILD_FAILED, r"Failed to (?:pre-)?compile node \[opName:? ?<name>, opType: <op_type>"),
    )
]
_OP_TYPE = _pattern(r"optype:? ?\[(?P<op_type>\w{1,100})")
_STACK = _pattern(r"errormsg/stack:")
_STACK_END = _pattern(r"\], optype|\]\)")
_BOILERPLATE = _pattern(r"\[FUNC:|Solution:|Possible Cause:")
_CODE = r"\bE[A-Z0-9]\d{4}\b"
_CLASH_PREAMBLE = _pattern(rf"(?:{_CODE}:? ?)?(?:\[PID: \d{{1,10}}\] )?(?:\d{{4}}-[\d:.-]{{10,30}} )?")
_NOT_A_CLASH = _pattern(r"Inner Error|TraceBack|Verifying |InferShapeAndType|ATC (?:run|start)|ret:")
_ESCAPE = re.compile(r"\x1b\[[0-9;]{0,20}m")
_MARKDOWN_ESCAPE = re.compile(r"\\([\[\]_*])")
LONGEST_STACK = 20_000


def tidied(log: str) -> str:
    """Without colours, indents, and the escapes and odd spaces of a web page."""
    plain = _MARKDOWN_ESCAPE.sub(r"\1", _ESCAPE.sub("", log))
    return "\n".join(" ".join(words) for line in plain.splitlines() if (words := line.split()))


def read_lines(text: str) -> list[LogLine]:
    """The telling phrases of a tidied log, in its order, each once."""
    found = sorted(
        ((match, cause) for cause, form in _FORMS for match in form.finditer(text)),
        key=lambda pair: pair[0].start(),
    )
    builds = [match.start() for match, cause in found if cause is Cause.BUILD_FAILED]
    next_build = dict(zip(builds, [*builds[1:], len(text)], strict=False))
    lines: list[LogLine] = []
    for match, cause in found:
        fields = {key: value or "" for key, value in match.groupdict().items()}
        if cause is Cause.BUILD_FAILED:
            end = min(next_build[match.start()], match.start() + LONGEST_STACK)
            lines += _build_failures(fields, text[match.end("name") : end])
            continue
        if cause is Cause.SHAPE_CLASH:
            fields["detail"] = _clash(text[max(0, match.start() - 3000) : match.start()])
        elif cause is Cause.NO_PARSER:  # ai.onnx::11::Det
            fields["subject"], _, fields["op_type"] = fields["op_type"].rpartition("::")
        lines.append(LogLine(cause, **fields | {"detail": _own_words(fields.get("detail", ""))}))
    return list(dict.fromkeys(lines))


def read_setting(text: str) -> Setting:
    def first(form: str) -> str | None:
        found = _pattern(form).search(text)
        return found[1] if found else None

    thread = first(r"(?:Tid|thread.id) is \[(14|28)\d{13}\]")
    *earlier, after_success = _pattern("ATC run success").split(text)
    return Setting(
        chip=first(r"soc_version[=\s]['\"]?(Ascend[\w-]{1,20})"),
        release=first(r"/(?:ascend-toolkit/|cann-)(\d[\w.]{1,20})/"),
        host={"14": "x86-64", "28": "Arm"}.get(thread or ""),
        succeeded=bool(earlier) and not read_lines(after_success) and "run failed" not in after_success,
        mentions_cann=first(rf"(\batc\b|ascend|\bcann\b|\btbe\b|{_CODE})") is not None,
        codes=tuple(dict.fromkeys(code.upper() for code in _pattern(_CODE).findall(text))),
    )


def _build_failures(fields: dict[str, str], rest: str) -> Iterator[LogLine]:
    """A fused kernel is named by its nodes, with a comma after each, and has the type of the first."""
    has_path = "(oppath" in rest[: len(fields["name"]) + 12]  # then a wrapped paste may have it lines later
    stack = _STACK.search(rest, 0, 1000) if has_path else _STACK.search(rest.partition("\n")[0])
    end = _STACK_END.search(rest, stack.end()) if stack else None
    message = rest[stack.end() : end.start() if end else None] if stack else ""
    typed = _OP_TYPE.match(rest, end.start() + 3) if end else _OP_TYPE.search(rest.partition("\n")[0])
    op_type = fields.get("op_type") or (typed["op_type"] if typed else "")
    for position, name in enumerate(filter(None, map(str.strip, fields["name"].split(",")))):
        yield LogLine(Cause.BUILD_FAILED, name, "" if position else op_type, detail=_last_words(message, end))


def _last_words(stack: str, end: re.Match[str] | None) -> str:
    """A traceback ends with its error. Where the log was cut short, only the first line surely belongs."""
    lines = stack.strip().split("\n") if end else stack.split("\n")[:1]
    errors = [line for line in lines if re.match(r"[\w.]{0,100}(Error|Exception)\b", line, re.IGNORECASE)]
    return _own_words((errors or lines)[-1])


def _clash(before: str) -> str:
    """The nearest line above that gives the shapes or the types."""
    for line in reversed(before.split("\n")[-5:-1]):
        words = _own_words(line)
        if re.search("shape|dim|type", words, re.IGNORECASE) and not _NOT_A_CLASH.search(words):
            return _CLASH_PREAMBLE.sub("", words, count=1)
    return ""


def _own_words(text: str) -> str:
    words = _BOILERPLATE.split(text, maxsplit=1)[0].strip().rstrip(". ")
    return words if len(words) <= 400 else f"{words[:400]}…"
