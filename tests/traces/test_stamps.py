"""One time as it was written."""

import pytest

from loadgen.traces import values
from loadgen.traces.stamps import Spelling, read_stamp

NOON_S = 1772366400


@pytest.mark.parametrize(
    "text",
    [
        "2026-03-01T12:00:00Z",
        "2026-03-01_12:00:00",
        "2026-03-01 13:00:00,000+01",
        "20260301120000000",
        "1 March 2026 12:00 UTC",
        "Mar 1 2026 1:00 PM +01:00",
        "2026/03/01 12:00",
    ],
)
def test_a_date_that_reads_one_way(text):
    stamp = read_stamp({"at": text}, "at")
    assert stamp.value == NOON_S
    assert stamp.spelling == Spelling.DATE


@pytest.mark.parametrize(
    ("text", "spelling"),
    [
        ("13/02/2026", Spelling.DAY_FIRST),
        ("02/13/2026", Spelling.MONTH_FIRST),
        ("01/02/2026", Spelling.EITHER),
        ("01.02.2026", Spelling.EITHER_DOTTED),
        ("02/02/2026", Spelling.DATE),
        ("1 772 366 400,5", Spelling.NUMBER),
        ("1.772.366.400", Spelling.NUMBER),
    ],
)
def test_the_order_of_day_and_month_is_noted(text, spelling):
    assert read_stamp({"at": text}, "at").spelling == spelling


def test_a_zone_with_no_fixed_offset_is_refused():
    with pytest.raises(values.Ambiguous, match="the zone CST"):
        read_stamp({"at": "2026-03-01 12:00 CST"}, "at")
