"""summary.csv: summary.json as one figure to a row, for a spreadsheet."""

from collections.abc import Iterator

import pandas as pd

from loadgen.analysis.summary import Summary
from loadgen.report import sheets

_LEFT_OUT = ("missing", "decode_steps")  # the first is a column, and the second is a model's data


def _leaves(value: object, path: str) -> Iterator[tuple[str, object]]:
    """Each plain value in some JSON, with its dotted path."""
    if isinstance(value, list):
        value = dict(enumerate(value))
    if not isinstance(value, dict):
        yield path, value
        return
    for key, inner in value.items():
        if key not in _LEFT_OUT:
            yield from _leaves(inner, f"{path}.{key}" if path else str(key))


def summary_sheet(summary: Summary) -> bytes:
    stored = summary.to_json()
    reasons = stored["missing"]
    rows = [(path, value, reasons.get(path, "")) for path, value in _leaves(stored, "")]
    frame = pd.DataFrame(rows, columns=["figure", "value", "why_unknown"], dtype=object)
    return sheets.table(frame, summary.simulated)
