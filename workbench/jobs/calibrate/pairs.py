"""What the decoder of a pair is calibrated on: its encoder's results, and the tokens that it then writes."""

import numpy as np

from workbench.interface import Kind, Role
from workbench.jobs.generate import Generator
from workbench.jobs.real_input import pairs
from workbench.jobs.real_input.configs import Configs
from workbench.jobs.real_input.text import Text
from workbench.jobs.runner import Runner
from workbench.measure.inputs import Draw, InputMaker
from workbench.model import Model
from workbench.progress import Progress

MOST_BYTES = 1_000_000_000  # the keys and values of one clip have 110 MB in Whisper-small


def decoder_feeds(
    runner: Runner, model: Model, sources: list[pairs.Arrays], progress: Progress
) -> list[pairs.Arrays]:
    """One step for each of the encoder's inputs, in which the decoder reads the original's whole answer."""
    original, maker, feeds = model.original, InputMaker(model), list[pairs.Arrays]()
    encoder, configs, stop = pairs.encoder_of(original), Configs(original), Text(original).end_tokens()
    assert encoder
    start = pairs.start_tokens(configs, next(iter(pairs.languages(configs)), None))
    own = (item for item in model.interface.inputs if not item.is_encoder_side)
    tokens = next(item.name for item in own if item.role is Role.TOKENS)
    room = model.interface.cache.static_length
    for done, source in enumerate(sources):
        stage = progress.part(done / len(sources), (done + 1) / len(sources))
        written = Generator(runner, original, encoder, stage).run(None, None, source, stop).tokens[0]
        ids = np.array([[*start, *written[:-1]][:room]], np.int64)
        given, _ = pairs.encode(runner, encoder, original, source, stage)
        wishes = {Kind.BATCH: 1, Kind.NEW: ids.shape[1], Kind.PAST: 0}
        inputs = maker.generate(maker.dimensions.solve({}, wishes), Draw(), {**given, tokens: ids})
        feeds.append(inputs.for_model(model))
        if sum(array.nbytes for feed in feeds for array in feed.values()) > MOST_BYTES:
            break
    return feeds
