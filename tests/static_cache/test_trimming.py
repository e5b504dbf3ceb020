"""The portable body can read only the used part of a static cache."""

import numpy as np
import pytest

import workbench as wb
from tests.helpers import run
from tests.static_cache.test_static_cache import CAPACITY, IN_PLACE, assert_same_steps, decoder

STATIC = f"static-cache:max_length={CAPACITY}"
TRIMMED = f"{STATIC},trim=true"


def step(model, used, unused=0.0):
    """The logits of one token, where the cache holds `unused` after its first `used` positions."""
    cache = np.random.default_rng(0).standard_normal((1, 1, CAPACITY, 4), np.float32)
    cache[:, :, max(used, 1) :] = unused
    mask = (np.arange(CAPACITY) < used).astype(np.int64)[None]
    pasts = dict.fromkeys(model.interface.cache.names, cache)
    return run(model, input_ids=np.array([[3]]), attention_mask=mask, **pasts)[0]


@pytest.mark.parametrize(
    ("passes", "is_trimmed"),
    [
        ([STATIC], False),  # as in every release, a stock session can capture it
        ([STATIC, "flash-decoding:splits=4"], False),
        ([TRIMMED], True),
        ([TRIMMED, "fuse", "compile"], True),
        ([TRIMMED, "flash-decoding:splits=4"], True),
        ([TRIMMED, "fp16"], True),
        ([TRIMMED, "flash-decoding:inline=true"], True),
    ],
)
def test_a_trimmed_file_leaves_the_unused_part_unread(passes, is_trimmed, tmp_path):
    saved = wb.load(decoder().apply(*passes).save(tmp_path / "static.onnx"))
    clean, poisoned = step(saved, 5), step(saved, 5, np.nan)
    assert np.isfinite(clean).all()
    np.testing.assert_array_equal(poisoned, clean if is_trimmed else np.full_like(clean, np.nan))


@pytest.mark.parametrize("splits", ["auto", 4])
@pytest.mark.parametrize("used", [0, 1, 7, CAPACITY])
def test_trimming_changes_no_result(splits, used):
    trimmed, whole = (
        decoder().apply(f"flash-decoding:splits={splits}", f"{STATIC},trim={trim}")
        for trim in ("true", "false")
    )
    np.testing.assert_allclose(step(trimmed, used), step(whole, used), rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("mask", ["causal", "sliding window", "stored triangle"])
@pytest.mark.parametrize("trim", ["true", "false"])
def test_either_body_decodes_a_padded_batch_in_parts(mask, trim):
    model = decoder(IN_PLACE[mask])
    assert_same_steps(model, model.apply(f"{STATIC},trim={trim}", "flash-decoding:splits=3"), [4, 1, 2, 5])
