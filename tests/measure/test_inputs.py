import numpy as np
import pytest

import workbench as wb
from tests.helpers import parse, run
from workbench.measure.inputs import InputMaker


def decoder(mask_length, past="past", batch="batch"):
    """Reads a vocabulary of 11 and 40 positions, and fails unless the mask is as long as past plus new."""
    return parse(
        f"""g (int64[{batch}, seq] input_ids, int64[{batch}, {mask_length}] attention_mask,
               int64[{batch}, seq] position_ids, float[{batch}, 1, {past}, 4] "past_key_values.0.key")
            => (float[] y) {{
            words = Gather(vocabulary, input_ids)
            places = Gather(positions, position_ids)
            both = Add(words, places)
            new = Unsqueeze(both, one)
            keys = Concat<axis = 2>("past_key_values.0.key", new)
            keep = Cast<to = 1>(attention_mask)
            keep_4d = Unsqueeze(keep, one_two)
            y = MatMul(keep_4d, keys)
        }}""",
        vocabulary=np.ones((11, 4), np.float32),
        positions=np.ones((40, 4), np.float32),
        one=[1],
        one_two=[1, 2],
    )


@pytest.mark.parametrize("mask_length", ["total", '"past + 1"', '"past + seq"', "seq", "?", "s53"])
def test_the_mask_covers_past_and_new_however_it_is_labelled(mask_length):
    model = decoder(mask_length)
    inputs = wb.make_inputs(model, {"past": 9, "seq": 3, "batch": 2})
    assert inputs["attention_mask"].tolist() == [[1] * 12] * 2
    assert inputs["position_ids"].tolist() == [[9, 10, 11]] * 2
    assert inputs["input_ids"].any()
    assert run(model, **inputs)[0].shape == (2, 1, 1, 4)


def test_open_lengths_stay_within_the_position_table_and_ids_within_the_vocabulary():
    model = decoder("total")
    assert wb.open_dimensions(model) == {"batch": 1, "seq": 1, "past": 39}
    assert wb.open_dimensions(model, {"seq": 30})["past"] == 10
    assert wb.open_dimensions(model, {"total": 20})["past"] == 19
    assert set(wb.make_inputs(model, {"batch": 50, "seq": 20})["input_ids"].flat) == set(range(11))


def test_nameless_dimensions_of_one_kind_agree():
    model = decoder("?", past="?", batch="?")
    inputs = wb.make_inputs(model, {"input_ids[0]": 3})
    assert {len(array) for array in inputs.values()} == {3}
    assert run(model, **inputs)[0].shape == (3, 1, 1, 4)


def test_a_position_table_that_is_sliced():
    model = parse(
        """g (float[batch, length] x) => (float[] y) {
            n = Shape<start = 1>(x)  part = Slice(table, zero, n, one)  y = Add(x, part) }""",
        table=np.ones((1, 24), np.float32),
        zero=[0],
        one=[1],
    )
    assert wb.open_dimensions(model) == {"batch": 1, "length": 24}


def test_other_sets_have_padding_and_an_empty_cache():
    model = decoder("total")
    _, padded, empty = InputMaker(model).sets(model, {}, None)
    assert padded.arrays["attention_mask"].sum(1).tolist() == [13, 11]
    assert empty.arrays["past_key_values.0.key"].shape == (1, 1, 0, 4)


def test_images_scalars_strings_and_sequences():
    model = parse("""g (float[n, 3, h, w] image, bool flag, int64 k, string[2] words, seq(float[3]) items)
                     => (float[] y) { y = Relu(image) }""")
    inputs = wb.make_inputs(model)
    assert inputs["image"].shape == (1, 3, 224, 224)
    assert inputs["k"].shape == inputs["flag"].shape == ()
    assert run(model, **inputs)[0].shape == (1, 3, 224, 224)


def test_the_users_arrays_are_kept_and_the_rest_fit_them(tmp_path):
    model = decoder("total")
    np.savez(path := tmp_path / "in.npz", input_ids=np.array([[1, 2, 3]], np.int32))
    only, varied = InputMaker(model).sets(model, {"past": 2}, path)
    assert varied.arrays["input_ids"].tolist() == [[1, 2, 3]]
    assert (only.arrays["input_ids"].tolist(), only.arrays["input_ids"].dtype) == ([[1, 2, 3]], np.int64)
    assert only.arrays["attention_mask"].shape == (1, 5)


@pytest.mark.parametrize(
    ("dims", "inputs", "cause"),
    [
        ({"pats": 3}, None, "Unknown dimension 'pats'. Did you mean 'past'"),
        ({"past": -1}, None, "whole number"),
        ({"past": 10**13}, None, "too much for"),
        ({}, {"input_id": [[1]]}, "Did you mean 'input_ids'"),
        ({}, {"input_ids": [1, 2]}, r"has shape \[2\]"),
        ({}, {"input_ids": [[0.5]]}, "holds float64, but the model takes int64"),
        ({}, {"input_ids": [[1], [1, 2]]}, "rows of different lengths"),
        ({}, np.ones((1, 2)), "a dict of arrays by name, not ndarray"),
        ([3], None, "a dict of sizes by name"),
        ({"seq": 4}, {"input_ids": [[1, 2]]}, "seq is 2 in the inputs"),
    ],
)
def test_bad_sizes_and_inputs(dims, inputs, cause):
    model = decoder("total")
    with pytest.raises(wb.WorkbenchError, match=cause):
        InputMaker(model).sets(model, dims, inputs)


def test_a_pickle_in_an_npz_is_refused(tmp_path):
    np.savez(path := tmp_path / "in.npz", input_ids=np.array([{}], dtype=object))
    with pytest.raises(wb.WorkbenchError, match=r"not an \.npz file of plain arrays"):
        InputMaker(model := decoder("total")).sets(model, {}, path)


def test_a_single_row_is_padded_too():
    model = decoder("total", batch="1")
    assert InputMaker(model).sets(model, {}, None)[1].arrays["attention_mask"].tolist() == [[0, 0] + [1] * 11]
