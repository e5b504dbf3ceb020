"""A saved decoder's step in a stock session on the CPU, with a static cache and with a growing one.

    python -m benchmarks.static_cache MODEL

Times are the CPU time of one thread, with the models taking turns.
"""

import argparse
import functools
import statistics
import tempfile
from pathlib import Path

import workbench as wb
from benchmarks.quantisation import opened, seconds_in_turns
from workbench.reports.tables import Table
from workbench.runtime.binding import Binding
from workbench.runtime.sessions import Target

CAPACITY, PASTS, SESSIONS, ROUNDS = 4096, (32, 960), 9, 7
STATIC = f"llm-decode:max_length={CAPACITY}"
WAYS = {  # the passes, and whether each present is bound to its past's buffer
    "growing, as given": ((), False),
    "growing, flash-decoding, cleanup, fuse": (("flash-decoding", "cleanup", "fuse"), False),
    "static, trimmed, one buffer": ((f"{STATIC},trim=true",), True),
    "static, one buffer": ((STATIC,), True),
    "static, trimmed, plain run": ((f"{STATIC},trim=true",), False),
}


def steps(model, path, is_in_place):
    """A function for each length of the past."""
    session, target = opened(path), Target(path, in_place=tuple(model.interface.cache.names.items()))
    for past in PASTS:
        feed = wb.make_inputs(model, {"batch_size": 1, "sequence_length": 1, "past_sequence_length": past})
        bound = Binding(session, target, feed) if is_in_place else None
        yield past, bound.run if bound else functools.partial(session.run, None, feed)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    source, found = wb.load(parser.parse_args().model), []
    with tempfile.TemporaryDirectory() as folder:
        models = {name: source.apply(*passes) for name, (passes, _) in WAYS.items()}
        paths = {name: models[name].save(Path(folder, f"{at}.onnx")) for at, name in enumerate(WAYS)}
        for at in range(SESSIONS):  # two sessions of one file can differ by a tenth
            names = [*WAYS][at % len(WAYS) :] + [*WAYS][: at % len(WAYS)]
            runs = {
                (name, past): step
                for name in names
                for past, step in steps(models[name], paths[name], WAYS[name][1])
            }
            found.append(seconds_in_turns(runs, ROUNDS))
            del runs
    rows = [
        [name, *(f"{statistics.mean(each[name, past] for each in found) * 1e3:.1f}" for past in PASTS)]
        for name in WAYS
    ]
    print(Table(["cache", *(f"ms, past of {past}" for past in PASTS)], rows).to_text())


if __name__ == "__main__":
    main()
