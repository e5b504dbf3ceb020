"""Every later token attends to a text's first, so the layers that write the cache must get that one right."""

import numpy as np
import pytest

import workbench as wb
from tests.helpers import parse, run
from tests.quantize.test_quantize import normal, relative_error
from workbench.jobs.calibrate import weights
from workbench.passes.calibration import Measurements
from workbench.runtime.sessions import Target

WIDTH, LENGTH = 64, 100
OPTIONS = {"method": "gptq", "block_size": 64, "accuracy_level": 0}


def texts(seed, batch):
    """Each starts with the same faint row, as a decoder's middle layers see it."""
    x = np.random.default_rng(seed).standard_normal((batch, LENGTH, WIDTH), np.float32)
    x[:, 0] = normal(WIDTH) / 10
    empty = np.zeros((batch, 1, 0, WIDTH), np.float32)
    return {"inputs_embeds": x, "past.0.key": empty, "past.0.value": empty}


@pytest.mark.parametrize("batch", [1, 3])
def test_only_the_layers_that_write_the_cache_favour_the_first_token(batch, tmp_path):
    model = parse(
        f"""g (float[b,n,{WIDTH}] inputs_embeds,
               float[b,1,p,{WIDTH}] "past.0.key", float[b,1,p,{WIDTH}] "past.0.value")
            => (float[b,n,{WIDTH}] logits,
                float[b,1,t,{WIDTH}] "present.0.key", float[b,1,t,{WIDTH}] "present.0.value") {{
            logits = MatMul(inputs_embeds, u)  new = MatMul(inputs_embeds, w)  head = Unsqueeze(new, at)
            "present.0.key" = Concat<axis=2>("past.0.key", head)
            "present.0.value" = Concat<axis=2>("past.0.value", head) }}""",
        u=normal(WIDTH, WIDTH)[::-1].copy(),
        w=normal(WIDTH, WIDTH),
        at=[1],
    )
    options, target = wb.Quantize(**OPTIONS), Target(model.save(tmp_path / "model.onnx"))
    found = weights.measure(
        wb.Progress(), target, options, [texts(seed, batch) for seed in range(8)], [], None
    )
    Measurements(options.measures, "", *found).save(file := tmp_path / "measured.npz")
    tuned, unseen = model.apply(wb.Quantize(calibration=str(file), **OPTIONS)), texts(9, 1)
    (other, cached, _), (wanted_other, wanted, _) = run(tuned, **unseen), run(model, **unseen)

    usual = relative_error(other[:, 1:], wanted_other[:, 1:])
    assert relative_error(other[:, 0], wanted_other[:, 0]) > 0.7 * usual
    assert relative_error(cached[:, :, 0], wanted[:, :, 0]) < 0.4 * usual
    assert relative_error(cached[:, :, 1:], wanted[:, :, 1:]) < 1.15 * usual
