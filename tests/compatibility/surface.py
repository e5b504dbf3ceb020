"""What a program can rely on: public names, their parameters, the commands' flags and their JSON keys."""

import contextlib
import dataclasses
import inspect
import io
import json
from pathlib import Path

import numpy as np
import typer

import workbench as wb
from workbench.cli import main
from workbench.cli.app import app

SMALL = "sample:decoder --dim past_sequence_length=15"
COMMANDS = {  # in an order in which each finds the files that it needs
    "inspect": "inspect sample:decoder",
    "optimize": f"optimize {SMALL} -o tuned.onnx",
    "compare": f"compare {SMALL} tuned.onnx --seconds 0.1 --plot compare.png",
    "diagnose": f"diagnose {SMALL} tuned.onnx --plot diagnose.png",
    "profile": f"profile {SMALL} --seconds 0.1 --trace trace.json --plot profile.png",
    "waterfall": f"waterfall {SMALL} --pass flash-decoding --seconds 0.1 --plot waterfall.png",
    "report": f"report {SMALL} tuned.onnx --seconds 0.1 -o report.html",
    "sweep": f"sweep {SMALL} --pass flash-decoding:splits=1/2 --seconds 0.1 --plot sweep.png",
    "tune": "tune sample:attention --time-budget 10 -o best.onnx --plot tune.png",
    "evaluate": "evaluate sample:decoder tuned.onnx --data text.txt --tokenizer . --plot task.png",
    "suite": "suite suite.toml -o suite.json --plot suite.png",
    "check": "check sample:decoder --target cann",
    "explain-log": "explain-log atc.log",
    "parity": "parity --provider cpu --plot parity.png",
    "doctor": "doctor",
}
FILES = {
    "text.txt": "a b b a b a a b " * 8,
    "tokenizer.json": json.dumps(
        {
            "model": {"type": "WordLevel", "vocab": {"a": 0, "b": 1}, "unk_token": "a"},
            "pre_tokenizer": {"type": "Whitespace"},
        }
    ),
    "suite.toml": 'seconds = 0.1\n[[test]]\nmodel = "sample:detector"\nrecipe = "gather-rewrite"\n',
    "atc.log": "Pre-compile op[Mul_2] failed, oppath[mul.py], optype[Mul], taskID[4].\n",
}
_NAMED_BY_THE_USER = ("dims", "provider_options", "operators", "by_operator", "input_sets", "opsets")


def json_keys(name):
    """Run the command in this folder. Gives the path of each key that it prints, such as `steps.pass`."""
    for file, text in FILES.items():
        Path(file).write_text(text, encoding="utf-8")
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        status = main([*COMMANDS[name].split(), "--json"])
    expected = {"check": [1], "tune": [0, 1]}.get(name, [0])  # on a busy machine, tune runs out of time
    assert status in expected, f"{name} ended with {status}: {printed.getvalue()[:2000]}"
    return key_paths(json.loads(printed.getvalue()))


def lost_keys(old, new):
    """Keys under a list that is empty this time, or under a null, are not lost."""
    parents = {key.rpartition(".")[0] for key in new}
    return sorted(key for key in set(old) - new if key.rpartition(".")[0] in parents)


def key_paths(content, prefix=""):
    if isinstance(content, list):
        return set().union(*(key_paths(item, prefix) for item in content))
    if not isinstance(content, dict):
        return set()
    inner = (key_paths(v, f"{prefix}{key}.") for key, v in content.items() if key not in _NAMED_BY_THE_USER)
    return {prefix + key for key in content}.union(*inner)


def flags():
    """Each command's arguments in order, and each spelling of its options. `!` marks a required one."""
    return {
        name: [
            (spelling if spelling.startswith("-") else f"argument {place}") + "!" * parameter.required
            for place, parameter in enumerate(sorted(command.params, key=lambda p: p.opts[0][0] == "-"))
            for spelling in (*parameter.opts, *parameter.secondary_opts)
        ]
        for name, command in typer.main.get_command(app).commands.items()
    }


def resolve(name):
    """The object that `Model.save` or `load` names; None for a member that only instances have."""
    owner, _, member = name.partition(".")
    found = getattr(wb, owner)
    if member and not hasattr(found, member):
        assert member in {field.name for field in dataclasses.fields(found)}, f"{name} is gone"
        return None
    return getattr(found, member) if member else found


def parameters(function):
    """Each as `name=default`, with a `*` before those that are only taken by name."""
    if not callable(function) or (isinstance(function, type) and issubclass(function, Exception)):
        return []
    return [
        {one.KEYWORD_ONLY: "*", one.VAR_POSITIONAL: "...", one.VAR_KEYWORD: "..."}.get(one.kind, "")
        + one.name
        + ("" if one.default is one.empty else f"={one.default!r}")
        for one in inspect.signature(function).parameters.values()
    ]


def outputs(model, feed):
    return wb.session(model, "cpu").run(None, {name: np.asarray(array) for name, array in feed.items()})
