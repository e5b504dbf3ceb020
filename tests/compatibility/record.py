"""Store what a release writes and offers, for `test_release.py`.

Run it in an empty folder with that release's Python, and with its checkout and this one on PYTHONPATH.
"""

import dataclasses
import json
import os
import re
import tempfile
from pathlib import Path

import numpy as np

import workbench as wb
from tests.compatibility import surface
from tests.fuse.cached_layers import Layer, gated, gated_feed
from tests.helpers import parse
from workbench.jobs.history import History

HERE = Path.cwd()
RESULTS = {"Comparison", "Diagnosis", "Evaluation", "Model", "Profile", "Report", "Step", "Suite", "Sweep"}
RESULTS |= {"Tuning", "Waterfall"}  # which the package makes, so their constructors are its own


def store_models():
    random = np.random.default_rng(0)
    one = "s{0} = MatMul(q, k) {1} p{0} = Softmax<axis = -1>({2}{0}) y{0} = MatMul(p{0}, v)"
    attentions = (
        "g (float[1,2,1,16] q, float[1,2,16,n] k, float[1,2,n,16] v, float[1,1,1,n] mask)"
        " => (float[1,2,1,16] y1, float[1,2,1,16] y2)"
        f"{{ {one.format(1, '', 's')}  {one.format(2, 'm2 = Add(s2, mask)', 'm')} }}"
    )
    linear = parse(
        "g (float[2,64] x) => (float[2,40] y) { y = MatMul(x, w) }",
        w=random.normal(size=(64, 40)).astype("f"),
    )
    layer = Layer()
    models = {
        "layer": (
            gated(layer).apply("fuse"),
            layer.feed((3,), batch=1) | {"stacked": gated_feed(layer)["stacked"][:1, :1]},
        ),
        "portable": (parse(attentions.replace("float", "double")).apply("flash-decoding"), None),
        "two-signatures": (parse(attentions).apply("flash-decoding:splits=2"), None),
        "four-bits": (linear.apply("quantize:bits=4,block_size=16,symmetric=false"), None),
    }
    for name, (model, feed) in models.items():
        feed = feed or wb.make_inputs(model, {"n": 7} if name != "four-bits" else {})
        expected = surface.outputs(model.save(HERE / f"{name}.onnx", external_data=name == "four-bits"), feed)
        np.savez_compressed(HERE / f"{name}.npz", *expected, **feed)


def store_results():
    every_pass = (
        "flash-decoding:splits=8 gather-rewrite zero-point:dtype=int8,lossy=true,skip=a,skip=b cleanup"
    )
    every_pass += (
        " static-cache:max_length=64 fix-dims:batch_size=1 fuse:target=onnx fp16:keep_io_types=false"
    )
    wb.Recipe([*every_pass.split(), "quantize:bits=8,block_size=64"]).save(HERE / "recipe.toml")
    model = wb.load("sample:attention")
    tuned = model.apply("flash-decoding:splits=2")
    comparison = wb.compare(model, tuned, provider="cpu", seconds=0.05)
    (HERE / "comparison.json").write_text(json.dumps(comparison.to_dict()))
    History(HERE / "history").add(tuned, comparison, provider="cpu", dims={}, inputs=None, tolerance=None)
    os.environ["WORKBENCH_TRIALS"] = str(HERE / "trials")
    wb.sweep(model, "flash-decoding:splits=2", provider="cpu", seconds=0.05)
    os.environ["WORKBENCH_TRIALS"] = tempfile.mkdtemp()
    (HERE / "suite.toml").write_text(surface.FILES["suite.toml"])
    wb.suite("suite.toml", provider="cpu").save(HERE / "suite.json")


def public_names():
    """With the members of each class that the manual or a lesson mentions."""
    root = Path(wb.__file__).parents[1]
    pages = (*root.glob("docs/**/*.md"), *root.glob("notebooks/*.ipynb"), root / "README.md")
    mentioned = {word for page in pages for word in re.findall(r"[.`](\w+)", page.read_text())}
    for name in (*wb.__all__, "Workbench"):
        yield name
        if isinstance(found := getattr(wb, name), type) and not issubclass(found, Exception):
            ours = (vars(base) for base in found.__mro__ if base.__module__.startswith("workbench"))
            members = {member for base in ours for member in base if not member.startswith("_")}
            members |= (
                {f.name for f in dataclasses.fields(found)} if dataclasses.is_dataclass(found) else set()
            )
            yield from (f"{name}.{member}" for member in sorted(members & mentioned))


def store_surface():
    names = {
        name: [] if name in RESULTS else surface.parameters(surface.resolve(name)) for name in public_names()
    }
    os.chdir(tempfile.mkdtemp())
    keys = {name: sorted(surface.json_keys(name)) for name in surface.COMMANDS}
    for file, content in {"names": names, "flags": surface.flags(), "keys": keys}.items():
        lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in content.items())
        (HERE / f"{file}.json").write_text(f"{{\n{lines}\n}}\n")


if __name__ == "__main__":
    os.environ["WORKBENCH_TRIALS"] = tempfile.mkdtemp()
    store_models()
    store_results()
    store_surface()
