"""What the lines of an ATC log mean, and what to do next."""

import difflib
import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from workbench.targets import atc_command, cann
from workbench.targets.atc_log import Cause, LogLine, Setting

MANY_FAILURES = 3
_ROOT_CAUSES = {Cause.MISSING_MODULE, Cause.NUMPY_TOO_NEW, Cause.LOW_MEMORY}
_PACKAGES = {"attr": "attrs", "google": "protobuf", "yaml": "pyyaml", "absl": "absl-py"}
_CANNS_OWN_MODULES = {"te", "tbe", "te_fusion", "impl", "opc_tool", "auto_tune"}
_CANNS_NEEDS = {*_PACKAGES, "cffi", "decorator", "numpy", "psutil", "scipy", "sympy"}
_CHECK = "List every node that ATC will refuse: workbench check MODEL --target cann"
_SET_ENV = "Source CANN's set_env.sh in this shell, so that ASCEND_OPP_PATH and PYTHONPATH are set."
_DETAILS = "Run atc again with --log=debug, and read the first [ERROR] line under ~/ascend/log."
_CHIP_NAME = "Take the chip's name from `npu-smi info`, with Ascend before it: --soc_version=Ascend310B1."


@dataclass(frozen=True)
class Advice:
    cause: str
    summary: str
    steps: tuple[str, ...]


@dataclass(frozen=True)
class Evidence:
    lines: Sequence[LogLine]
    setting: Setting
    operators: dict[str, str]  # for each failed name that has one, its operator in ONNX
    inputs: Sequence[str]  # of the model, if there is one
    shape_option: str | None  # the --input_shape that fits it


def advise(evidence: Evidence) -> list[Advice]:
    """An entry for each cause in the log, the most basic first."""
    advice = []
    for cause in Cause:
        if lines := [line for line in evidence.lines if line.cause is cause]:
            advice += [Advice(cause.value, said[0], said[1:]) for said in _advise(cause, lines, evidence)]
    if advice and evidence.setting.succeeded:
        advice.insert(0, Advice("none", "ATC reports success at the end, so nothing below stopped it.", ()))
    return advice or [_nothing_known(evidence.setting)]


def _advise(cause: Cause, lines: Sequence[LogLine], evidence: Evidence) -> Iterator[tuple[str, ...]]:
    """Each answer is a summary, then the steps."""
    names, types = _listed(line.name for line in lines), _listed(line.op_type for line in lines)
    subjects = _listed(line.subject for line in lines)
    match cause:
        case Cause.MISSING_MODULE:
            yield _missing_module(lines, evidence.setting)
        case Cause.NUMPY_TOO_NEW:
            yield (
                f"NumPy is too new for this CANN, which uses {subjects.lower()}: NumPy 2 removed it.",
                'Install NumPy 1 in the Python that CANN runs: pip install "numpy<2"',
            )
        case Cause.LOW_MEMORY:
            yield (
                "ATC did not start, as too little memory is free. Older releases want 2 GB.",
                "Free memory, or convert on a larger host. Conversion needs no Ascend chip.",
            )
        case Cause.MISSING_OPTION:
            yield (
                f"The option {subjects} is missing from the atc command, or was read as part of an unquoted "
                "value.",
                f"Add {subjects}, and put quotes around any value that has a semicolon, such as that of "
                "--input_shape.",
                *[_CHIP_NAME] * ("soc_version" in subjects.lower()),
            )
        case Cause.UNKNOWN_CHIP:
            yield (
                f"This CANN does not know the chip {evidence.setting.chip or 'that --soc_version names'}.",
                _CHIP_NAME,
                "From CANN 8.5, install that chip's ops package as well as the toolkit.",
            )
        case Cause.WRONG_CHIP:
            yield (
                f"The model was converted for {lines[0].detail}, but this device is an {lines[0].subject}.",
                f"Convert it again with --soc_version={shlex.quote(lines[0].subject)}",
            )
        case Cause.OPEN_INPUT:
            example = atc_command.shape_option({lines[0].name: (1, 3, 224, 224)}) or "--input_shape"
            yield (
                f"The graph input {names} has a dynamic dimension, and ATC was given no size for it.",
                f"Give the sizes: {evidence.shape_option or f'for an image, {example}'}",
                "For several batch sizes, keep -1 there and add --dynamic_batch_size. Or set the sizes in "
                "the model, with the pass fix-dims.",
            )
        case Cause.UNKNOWN_NAME:
            yield _unknown_name(lines, evidence)
        case Cause.BAD_OPTION:
            for line in lines[:3]:
                yield (
                    f"ATC refused the value of {line.subject}: {line.detail}.",
                    "Correct that option. `atc --help` lists the values.",
                )
        case Cause.SEVERAL_OPSETS:
            yield (
                f"The model has {subjects} opset imports, and this ATC reads models with only one.",
                "Keep only the ai.onnx entry of opset_import, once no node uses another domain.",
                _CHECK,
            )
        case Cause.NO_PARSER:
            yield from _no_parser(lines)
        case Cause.NO_PLUGIN:
            yield (
                f"No plugin reads {types}: it is a custom operator, or one that this CANN lacks.",
                "Register a plugin for it, install a CANN that has one, or export the model without it.",
                _CHECK,
            )
        case Cause.NO_PROTOTYPE:
            yield (
                f"CANN has no prototype (IR) registered for {types}, or cannot find its operator library.",
                _SET_ENV,
                "If it is a custom operator, register its prototype.",
            )
        case Cause.SHAPE_CLASH:
            said = next((f" ATC says: {line.detail}." for line in lines if line.detail), "")
            yield (
                f"Shape inference failed at {names} ({types}): its inputs' shapes or types clash.{said}",
                "Check that the sizes in --input_shape agree with each other and with the export.",
                "If the model fails in ONNX Runtime too, correct the export or the edit that was made to it.",
            )
        case Cause.ENGINE_REFUSAL:
            reasons = " ".join(
                f"{line.subject} refuses {line.op_type}: {line.detail or 'no reason is given'}."
                for line in lines[:3]
            )
            yield (
                f"{reasons} Such a line names no node, and is fatal only if no other engine takes it.",
                "Correct what the reason names, which is usually a data type, a format or a dynamic shape.",
            )
        case Cause.NO_KERNEL:
            yield (
                f"No operator library has a kernel for {types} on this chip, in these types ({names}).",
                "Check that the operator package (OPP) for the chip is installed, and that ASCEND_OPP_PATH "
                "points at it.",
                "Otherwise export the model without the operator, or ask the vendor for it.",
            )
        case Cause.BUILD_FAILED:
            yield from _build_failed(lines, evidence)


def _missing_module(lines: Sequence[LogLine], setting: Setting) -> tuple[str, ...]:
    modules = list(dict.fromkeys(line.subject.lower() for line in lines if line.subject))
    if modules and not setting.mentions_cann and not {*_CANNS_NEEDS, *_CANNS_OWN_MODULES} & {*modules}:
        return (
            f"Python cannot import the module {_listed(modules)}, but no known ATC line is in this log.",
            "Install it in the Python that printed this. If that was ATC's, it is the one that CANN runs.",
        )
    packages = [_PACKAGES.get(module, module) for module in modules if module not in _CANNS_OWN_MODULES]
    return (
        "CANN's operator compiler is written in Python, and cannot import the module "
        f"{_listed(modules) or lines[0].detail}. The model is not at fault.",
        *[f"Install it in the Python that CANN runs: pip install {' '.join(packages)}"] * bool(packages),
        *["Install the missing dependency in the Python that CANN runs."] * (not modules),
        *[_SET_ENV] * (len(packages) < len(modules) or not modules),
    )


def _unknown_name(lines: Sequence[LogLine], evidence: Evidence) -> tuple[str, ...]:
    option = lines[0].subject.lower()
    is_input = "input" in option
    nearest = difflib.get_close_matches(lines[0].name, evidence.inputs, n=1) if is_input else []
    known = f" The model's inputs are {_listed(evidence.inputs)}." if evidence.inputs and is_input else ""
    mended = f": {evidence.shape_option}" if evidence.shape_option and "shape" in option else "."
    return (
        f"{option} names {_listed(line.name for line in lines)}, which is not in the model.{known}"
        + "".join(f" Did you mean {name}?" for name in nearest),
        f"Use the graph's own {'input' if is_input else 'node'} names, parted by semicolons{mended}",
    )


def _no_parser(lines: Sequence[LogLine]) -> Iterator[tuple[str, ...]]:
    lacking, by_opset = [], dict[int, list[str]]()
    for line in lines:
        domain, _, version = line.subject.lower().partition("::")
        if domain == "ai.onnx" and cann.is_everyday(line.op_type) and version.isdecimal():
            by_opset.setdefault(int(version), []).append(line.op_type)
        else:
            lacking.append(line.op_type if domain in ("", "ai.onnx") else f"{domain}.{line.op_type}")
    readable = f"Current ATC reads opsets {cann.OPSETS[0]} to {cann.OPSETS[-1]}"
    for opset, types in by_opset.items():
        if opset in cann.OPSETS:
            yield (
                f"This ATC has no parser for the operator {_listed(types)} at opset {opset}, though "
                f"{cann.CANN.release} knows it. This CANN is likely too old for that operator or opset.",
                "Install a newer CANN, or export the model with a lower opset.",
                _CHECK,
            )
        else:
            yield (
                f"The model's opset, {opset}, is too {'new' if opset > cann.OPSETS[-1] else 'old'} for ATC: "
                f"it has no parser there even for {_listed(types)}. {readable}.",
                "Export the model with an opset in that range, or convert it with onnx.version_converter.",
            )
    if lacking:
        yield (
            f"ATC has no parser for the operator {_listed(lacking)}: it is a custom one, or CANN does not "
            f"support it. {readable} of the standard operators.",
            "Export the model with standard operators in its place, or register a plugin for it.",
            _CHECK,
        )


def _build_failed(lines: Sequence[LogLine], evidence: Evidence) -> Iterator[tuple[str, ...]]:
    failed = dict.fromkeys(line.name for line in lines)
    if any(line.cause in _ROOT_CAUSES for line in evidence.lines):
        yield (f"No kernel could be built for {_nodes(failed)}, which likely follows from the above.",)
        return
    by_message: dict[str, list[str]] = {}
    for line in lines:
        if line.detail:
            by_message.setdefault(line.detail, []).append(line.name)
    for message, names in list(by_message.items())[:5]:
        yield (
            f"The kernel for {_listed(names)} did not build. The operator compiler says: {message}.",
            "If that names a shape, type or attribute, change that node. If not, check CANN's install.",
        )
    explained = {name for names in by_message.values() for name in names}
    silent = [name for name in failed if name not in explained]
    operators = list(dict.fromkeys(filter(None, map(evidence.operators.get, silent))))
    if len(silent) >= MANY_FAILURES and sum(map(cann.is_everyday, operators)) >= 2:
        yield _toolchain(silent, operators, evidence.setting)
    elif silent:
        yield (
            f"The kernel for {_listed(silent)} did not build, and the log does not say why. So few kinds of "
            "node fail that the cause may lie in those nodes or in the installation.",
            _DETAILS,
            "Try again with TE_PARALLEL_COMPILER=1, in case a compile process was killed.",
        )


def _toolchain(names: Sequence[str], operators: Sequence[str], setting: Setting) -> tuple[str, ...]:
    where = {
        "x86-64": " The thread ids suggest an x86-64 host, so that is the PC's memory or its container's.",
        "Arm": " The thread ids suggest an Arm host; boards with 8 GB or less often run out.",
    }.get(setting.host or "", "")
    install = f"CANN {setting.release}" if setting.release else "this CANN"
    return (
        f"{_nodes(names).capitalize()} of ordinary types ({_listed(operators, 10)}) failed to compile with "
        "an empty error stack. ATC has kernels for those, so the likely fault is in the toolchain or its "
        "environment, not in the model.",
        "Rule out memory: ATC builds kernels in 8 processes. Set TE_PARALLEL_COMPILER=1 and "
        f"MAX_COMPILE_CORE_NUMBER=1, or convert on a larger host, which needs no Ascend chip.{where}",
        "Check CANN's Python dependencies (decorator, sympy, scipy, attrs, psutil, numpy<2) in the Python "
        "that it runs.",
        f"Check that {install} and its operator package support {setting.chip or 'the chip'}.",
        "Convert a model of one Relu with the same options. If that fails too, your model is not the cause.",
    )


def _nothing_known(setting: Setting) -> Advice:
    if setting.succeeded:
        return Advice("none", "No known failure line is in this log, and ATC reports success.", ())
    codes = f" It has the error code {_listed(setting.codes)}." if setting.codes else ""
    return Advice("unknown", f"No known ATC failure line was found in this log.{codes}", (_DETAILS,))


def _nodes(names: Iterable[str]) -> str:
    number = len(list(names))
    return f"{number:,} node{'s' * (number != 1)}"


def _listed(items: Iterable[str], most: int = 4) -> str:
    distinct = list(dict.fromkeys(filter(None, items)))
    more = f" and {len(distinct) - most} more" if len(distinct) > most else ""
    return ", ".join(distinct[:most]) + more
