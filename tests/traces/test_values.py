"""Numbers as programs and spreadsheets write them."""

import pytest

from loadgen.traces import values


@pytest.mark.parametrize(
    "text", ["4808", "4808.0", "4,808", "4.808", "4 808", "4\u00a0808", "4'808", "4,808.000", "4.808,00", "4,808E+03"]
)
def test_a_count(text):
    assert values.tokens({"n": text}, "n") == 4808


def test_a_comma_before_three_zeros_marks_thousands_in_a_count():
    assert values.tokens({"n": "1,000"}, "n") == 1000


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1.234", 1.234),
        ("0,500", 0.5),
        ("1234,567", 1234.567),
        ("1,234.5", 1234.5),
        ("1.234,5", 1234.5),
        ("1\u202f234,5", 1234.5),
        ("1.234.567", 1234567),
        ("12,34,567", 1234567),
        ("1,5E+03", 1500),
    ],
)
def test_a_number(text, expected):
    assert values.number({"n": text}, "n") == expected


@pytest.mark.parametrize(
    ("read", "text", "message"),
    [(values.tokens, "1.000", "the point of 1.000"), (values.number, "1,234", "the comma of 1,234")],
)
def test_a_value_with_two_readings_stops_the_reading(read, text, message):
    with pytest.raises(values.Ambiguous, match=message):
        read({"n": text}, "n")


@pytest.mark.parametrize(
    "value", ["many", "1,2,3", "-1", "nan", "1,000e9999", "0.250", True, [1], 10**400], ids=range(9)
)
def test_what_is_no_count_skips_the_row(value):
    with pytest.raises(ValueError, match="'n' is not a"):
        values.tokens({"n": value}, "n")
