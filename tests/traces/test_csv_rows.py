"""Quotes in a table."""

import pytest
from support.traces import AZURE, MOONCAKE, at, figures, saved

from loadgen.errors import BadInput
from loadgen.traces.source import read_trace


def noted_rows(notes, end="\n"):
    rows = [f"{at(number + 0.5)},100,10,{notes.get(number, 'a')}" for number in range(1, 25)]
    return "\n".join([AZURE.splitlines()[0], *rows]) + end


@pytest.mark.parametrize(
    ("content", "line"),
    [
        (noted_rows({3: '"open'}), 4),
        (noted_rows({3: '"open'}, end=""), 4),
        (noted_rows({23: '"open'}, end=""), 24),
        (noted_rows({24: '"open'}), 25),
        (noted_rows({3: '"open', 9: '"closed"'}), 4),
        (noted_rows({3: '"open', 9: '27"'}), 4),
        (noted_rows({3: '"open'}).replace(",", ";"), 4),
        (noted_rows({}).replace(f"{at(3.5)},", f'{at(3.5)},"'), 4),
        (noted_rows({3: '"a"'}).replace(f"{at(3.5)},", f'{at(3.5)},"'), 4),
        (MOONCAKE + MOONCAKE.replace('hash_ids"', "hash_ids") + "\n" * 5000 + MOONCAKE, 2),
    ],
    ids=range(10),
)
def test_case_61_an_unclosed_quote_is_named_by_its_line(tmp_path, content, line):
    with pytest.raises(BadInput, match=f"line {line}: (a quote opens|not valid JSON)"):
        read_trace(saved(tmp_path, content))


def test_cells_of_many_lines_loose_quotes_and_a_cut_download_are_read(tmp_path):
    notes = {2: '"one, two,\n\nthree, ""four"", five, six\n"', 3: '"a" b', 4: '27" wide', 24: '"cut\nher'}
    shown = figures(saved(tmp_path, noted_rows(notes, end="")))
    assert shown["calls"] == 23
    assert shown["skipped"] == {"a cut last line": 1}
