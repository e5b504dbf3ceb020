"""Save over an earlier model again and again, each time stopped one step later. Run as a script.

FOLDER/HOW-OLD-NEW/STEP then holds what each attempt left, and STEP.outcome says how it ended.
"""

import errno
import itertools
import os
import resource
import signal
import sys
from pathlib import Path

import numpy as np
import onnx

import workbench as wb

OLD, NEW = 3.0, 5.0
STEPS = ("open", "os.rename", "os.remove", "os.rmdir", "os.chmod", "os.fsync")


def scaling(factor):
    """Its graph and its weights both hold the factor, so a mixed pair gives neither model's square."""
    head = '<ir_version: 10, opset_import: ["": 18]> g (float[4096] x) => (float[4096] y)'
    body = f"<float k = {{{factor}}}> {{ h = Mul(x, k)  y = Mul(h, w) }}"
    proto = onnx.parser.parse_model(f"{head} {body}")
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.full(4096, factor, np.float32), "w"))
    return wb.load(proto)


def arrange(how, step):
    """Gives a function that tells whether the step was reached."""
    if how == "quota":  # a real write that fails half way
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (step * 4096, resource.RLIM_INFINITY))
        return lambda: False
    count, fsync = itertools.count(), os.fsync
    os.fsync = lambda descriptor: (sys.audit("os.fsync"), fsync(descriptor))

    def hook(event, arguments):
        frees_room = how == "full" and event in ("os.remove", "os.rmdir")
        only_reads = event == "open" and not arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if event in STEPS and not (frees_room or only_reads) and next(count) == step:
            if how == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    sys.addaudithook(hook)
    return lambda: next(count) > step


def attempt(model, path, apart, how, step):
    if child := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        return {0: "undisturbed", 10: "saved", 11: "refused", -signal.SIGKILL: "killed"}[status]
    reached = arrange(how, step)
    try:
        model.save(path, external_data=apart)
    except wb.WorkbenchError:
        os._exit(11)
    os._exit(10 if reached() else 0)


if __name__ == "__main__":
    old, new = scaling(OLD), scaling(NEW)
    for how, was, becomes in itertools.product(("kill", "full", "quota"), *[("inline", "apart")] * 2):
        for step in itertools.count():
            folder = Path(sys.argv[1], f"{how}-{was}-{becomes}", str(step))
            path = old.save(folder / "model.onnx", external_data=was == "apart")
            outcome = attempt(new, path, becomes == "apart", how, step)
            folder.with_suffix(".outcome").write_text(outcome)
            if outcome == "undisturbed":
                break
