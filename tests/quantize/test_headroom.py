"""Where the headroom goes: to eight bits, or to the first rows of a table."""

import numpy as np
import pytest

import workbench as wb
from tests.helpers import op_types, parse, run
from tests.quantize.test_methods import bits_of
from tests.quantize.test_quantize import normal, relative_error
from workbench.jobs.calibrate import weights
from workbench.jobs.calibrate.result import prepared
from workbench.jobs.decoder_graph import for_generation
from workbench.jobs.tasks.language import vocabulary_size
from workbench.jobs.tasks.subject import Ports
from workbench.measure.divergence import divergences, log_probabilities
from workbench.passes.calibration import Measurements
from workbench.passes.quantize.layers import matches
from workbench.runtime.sessions import Target

TOKENS, FREQUENT = 4096, 256
OPTIONS = {"block_size": 64, "accuracy_level": 0}
IDS = np.random.default_rng(0).integers(FREQUENT - 1, size=(1, 100))


def tied(opset=18):
    """Only its first tokens are ever likely, and its rows have much in common."""
    table = (
        normal(TOKENS, 64) * np.where(np.arange(TOKENS) < FREQUENT - 1, 1, 0.05).astype(np.float32)[:, None]
    )
    return parse(
        f"""g (int64[b,n] input_ids) => (float[b,n,{TOKENS}] logits) {{
            e = Gather(table, input_ids)  [layer] h = MatMul(e, w)
            t = Transpose(table)  logits = MatMul(h, t) }}""",
        opset=opset,
        table=table + normal(64),
        w=normal(64, 64) / 16,
    )


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    folder, options = tmp_path_factory.mktemp("tied"), wb.Quantize(headroom=1, **OPTIONS)
    target, feeds = Target(tied().save(folder / "model.onnx")), [{"input_ids": IDS}]
    found = weights.measure(wb.Progress(), target, options, feeds, feeds, "logits")
    Measurements(options.measures, "", *found).save(folder / "measured.npz")
    return str(folder / "measured.npz")


def divergence(model):
    return divergences(*(log_probabilities(run(m, input_ids=IDS)[0]) for m in (tied(), model))).mean()


def test_the_likely_tokens_are_enough_to_measure_a_harm(measured):
    _, layer, _ = matches(prepared(tied(), frozenset()), wb.Quantize().match).values()
    alone = tied().apply(wb.Quantize(skip=["Gather*", "MatMul*"], **OPTIONS))
    assert bits_of(alone) == [4]
    assert Measurements.load(measured).numbers[layer.key]["harm"] == pytest.approx(divergence(alone), rel=0.1)


def test_a_little_room_refines_the_frequent_tokens_in_the_lookup_and_in_the_head(measured):
    plain, refined = (
        tied().apply(wb.Quantize(layer_bits="layer:8", headroom=headroom, calibration=measured, **OPTIONS))
        for headroom in (1, 20)
    )
    assert [op_types(refined).count(op) for op in ("GatherBlockQuantized", "MatMulNBits")] == [2, 3]
    assert "the first 256 tokens" in refined.steps[0].rewritten[0].description
    assert divergence(refined) < divergence(plain) / 20
    assert vocabulary_size(Ports(refined)) == TOKENS
    rare = np.array([[FREQUENT - 1, FREQUENT, TOKENS - 1]])
    got, want = (run(model, input_ids=rare)[0][..., FREQUENT:] for model in (refined, plain))
    assert relative_error(got, want) < 1e-6
    from_the_end = run(refined, input_ids=rare - TOKENS)
    np.testing.assert_array_equal(from_the_end, run(refined, input_ids=rare))
    last = run(for_generation(refined, "cpu"), input_ids=IDS)[0]
    np.testing.assert_allclose(last, run(refined, input_ids=IDS)[0][:, -1:], rtol=0, atol=1e-4)


@pytest.mark.parametrize(("opset", "headroom", "bits"), [(18, 120, 8), (11, 25, 4)])
def test_a_table_stays_one_matrix_with_much_room_or_an_old_opset(opset, headroom, bits, measured):
    tuned = tied(opset).apply(wb.Quantize(headroom=headroom, calibration=measured, **OPTIONS))
    assert bits_of(tuned) == [8, bits]


def test_a_calibrated_table_keeps_what_its_rows_have_in_common_apart(measured):
    centred = tied(11).apply(wb.Quantize(layer_bits="layer:8", headroom=1, calibration=measured, **OPTIONS))
    plain = tied().apply(wb.Quantize(layer_bits="layer:8", **OPTIONS))
    want, *got = (run(model, input_ids=IDS)[0] for model in (tied(), centred, plain))
    assert relative_error(got[0], want) < 0.7 * relative_error(got[1], want)
