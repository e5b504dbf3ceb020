import csv
import io

import pytest
from markdown_it import MarkdownIt

from workbench.reports.tables import Table

HOSTILE = ["<b>x</b>", "a|b", "a\\|b", "*x* _y_ `z` ~~w~~", "![x](y)", "&amp;", '=1+"2",3', "end\\"]


@pytest.mark.parametrize("name", HOSTILE)
def test_markdown_shows_a_name_as_it_is(name):
    tokens = MarkdownIt("js-default", {"html": True}).parse(Table(["a", "b"], [[name, "2"]]).to_markdown())
    cells = [[(part.type, part.content) for part in t.children] for t in tokens if t.type == "inline"]
    assert cells[2:] == [[("text", name)], [("text", "2")]]


def test_markdown_leaves_ordinary_names_readable():
    table = Table(["a"], [["past_key_values.0.key [1, 3]\nnext"]])
    assert table.to_markdown().splitlines()[2:] == ["| past_key_values.0.key [1, 3] next |"]


def test_csv_keeps_numbers_and_disarms_formulas():
    plain = ["-1.5", "+3.2%", "-1e-05", 'a,"b"', "two\nlines"]
    formulas = ["=1+1", "+cmd", "-2+3", "@SUM(A1)", " =1", "\t1", "\r=1"]
    _, *rows = csv.reader(io.StringIO(Table(["a"], [[cell] for cell in plain + formulas]).to_csv()))
    assert [cell for (cell,) in rows] == plain + ["'" + cell for cell in formulas]
