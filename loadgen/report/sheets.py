"""CSV for spreadsheets. Others' text stays text: a cell never starts like a formula."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from loadgen.report.words import plain


def _cell(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    text = plain(value)
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text


def table(frame: pd.DataFrame, simulated: bool) -> bytes:
    """An unknown is an empty cell."""
    texts = {name: frame[name].map(_cell) for name in frame if not pd.api.types.is_numeric_dtype(frame[name])}
    return frame.round(6).assign(**texts, simulated=simulated).to_csv(index=False, lineterminator="\n").encode()  # type: ignore[arg-type]


def _leaves(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    if not isinstance(value, dict | list):
        yield path, value
        return
    for name, inner in value.items() if isinstance(value, dict) else enumerate(value):
        if name not in ("missing", "decode_steps"):
            yield from _leaves(inner, f"{path}.{name}" if path else str(name))


def figures(summary: dict[str, Any]) -> bytes:
    rows = [(name, value, summary["missing"].get(name, "")) for name, value in _leaves(summary, "")]
    return table(pd.DataFrame(rows, columns=["figure", "value", "why_unknown"], dtype=object), summary["simulated"])
