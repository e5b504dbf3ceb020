import numpy as np

import workbench as wb
from tests.helpers import parse
from tests.widgets.fakes import click, words
from workbench.jobs.regions import summarize_regions

CHAIN = """g (float[n,64] x, float[n,64] y) => (float[n,64] z) {
    [sum] a = Add(x, y)
    [squash] b = Tanh(a)
    [gate] z = Mul(b, x)
}"""


def test_a_lookup_reads_only_its_rows_and_a_view_costs_nothing():
    text = """g (int64[n] i) => (float[n,8,8] z) {
        rows = Gather(table, i)  square = Reshape(rows, sizes)  z = Tanh(square)
    }"""
    model = parse(text, table=np.ones((1000, 64), "f"), sizes=np.array([-1, 8, 8])).apply("compile")
    (region,) = summarize_regions(model, {"n": 5})
    indices, rows = 5 * 8, 5 * 64 * 4
    assert region.operators == ("Gather", "Tanh")
    assert (region.bytes_apart, region.bytes_fused) == (indices + 4 * rows, indices + 2 * rows)


def test_a_region_shows_what_it_saves_at_the_chosen_sizes_and_opens_to_its_code():
    ui = wb.Workbench(parse(CHAIN).apply("compile"), dims={"n": 10})
    ui.wait(60)
    (region,), tensor = ui.regions.regions, 10 * 64 * 4
    assert (region.bytes_apart, region.bytes_fused) == (8 * tensor, 3 * tensor)
    assert "1 region in place of 3 operators, with 12.8 kB less" in words(ui.regions.total)
    click(ui.graph, ui.graph._detail, "code")
    ui.wait(60)
    assert "tanh" in words(ui.regions.code)
    ui.recipe = []
    ui.wait(60)
    assert (ui.regions.regions, ui.regions.code.value) == ((), "")
