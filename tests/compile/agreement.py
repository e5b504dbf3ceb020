"""Generated kernels against the operators that they were generated from, on fenced buffers.

    python -m tests.compile.agreement emulator|gpu FIRST_SEED COUNT [products|more-products|tall-tiles]

A fault ends the process, so the tests run this in one of its own, under AddressSanitizer for the emulator.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

from tests.compile import cards
from tests.compile.layers import LAYERS, MORE_LAYERS, ROWS, TALL_TILE_LAYERS, TALL_TILE_ROWS
from tests.compile.random_regions import RandomGraph
from tests.helpers import run
from tests.kernels.bounds import SANITIZE
from tests.kernels.fences import Card, Heap, run_fenced

AGREED = "All agreed."
LIMITS = {"float32": 1e-5, "float16": 3e-3}  # relative L2 error
PRODUCTS = {
    "": ([], []),
    "products": (LAYERS, ROWS),
    "more-products": (MORE_LAYERS, ROWS),
    "tall-tiles": (TALL_TILE_LAYERS, TALL_TILE_ROWS),
}


def widened(feed):
    return {name: x.astype(np.float32) if x.dtype == np.float16 else x for name, x in feed.items()}


def cases(seeds, layers, row_counts):
    """A compiled model, one that computes the same in float32, the inputs to try, and a label."""
    for seed in seeds:
        graph = RandomGraph(seed, np.float16 if seed % 3 else np.float32)
        yield (
            graph.model.apply("compile"),
            RandomGraph(seed, np.float32).model,
            list(graph.feeds()),
            graph.text,
        )
    for layer in layers:
        compiled = layer.model().apply("compile")
        assert not compiled.steps[0].declined, compiled.steps[0].declined
        assert len(compiled.steps[0].rewritten) == 1, compiled.steps[0].rewritten
        yield compiled, layer.model(exact=True), [layer.feed(*rows) for rows in row_counts], repr(layer)


def main(where, first, count, products=""):
    layers, row_counts = PRODUCTS[products]
    every = list(cases(range(int(first), int(first) + int(count)), layers, row_counts))
    models = [model for model, *_ in every]
    with tempfile.TemporaryDirectory() as folder:
        card = cards.real(models) if where == "gpu" else cards.emulated(Path(folder), models, SANITIZE)
        memories = [Card("start"), Card("end")] if where == "gpu" else [Heap()]
        # Before Hopper, quantised products take other ways.
        again = [
            case for case, layer in zip(every, layers, strict=False) if layer.bits < 16 and where != "gpu"
        ]
        for turn, (model, exact, feeds, label) in enumerate(every + again):
            if turn == len(every):
                card.set(architecture=80)
            session = card.session(model.to_proto())
            for number, feed in enumerate(feeds):
                wanted, dtype = run(exact, **widened(feed)), next(iter(feed.values())).dtype
                like = [x.astype(dtype) for x in wanted]
                if max(x.nbytes for x in (*like, *feed.values())) > Card.ROOM / 2:
                    outputs = session.run(None, feed)
                else:
                    outputs = run_fenced(session, memories[number % len(memories)], feed, like)
                errors = list(map(cards.relative_error, outputs, wanted))
                assert max(errors) < LIMITS[dtype.name], f"{errors} at run {number} of {label}"
    print(AGREED, len(cards.variants_of(models)), "regions")


if __name__ == "__main__":
    main(*sys.argv[1:])
