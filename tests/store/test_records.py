from dataclasses import dataclass

import numpy as np

from loadgen.store.records import Unknown, inlined, known, not_stored, omitted_if_none, stored_as, to_json


@dataclass
class Range:
    low: float
    high: float | Unknown


@dataclass
class Record:
    span: Range = inlined()
    parts: list[Range] = stored_as("each")
    scratch: int = not_stored(default=0)
    note: str | None = omitted_if_none()


def test_a_record_is_stored_as_declared_with_the_reason_for_each_null():
    missing = {}
    stored = to_json(Record(Range(np.float64(1), Unknown("too few")), [Range(2, np.inf)]), missing)
    assert stored == {"low": 1, "high": None, "each": [{"low": 2, "high": None}]}
    assert missing == {"high": "too few", "each.0.high": "it could not be computed from these records"}


def test_known_agrees_with_the_stored_value():
    values = [0.0, Unknown("too few"), np.nan, "text"]
    assert [known(value) for value in values] == to_json(values) == [0.0, None, None, "text"]
