"""CSV for spreadsheets. Others' text stays text: a cell never starts like a formula."""

import pandas as pd

from loadgen.report.words import plain

_FORMULA_STARTS = ("=", "+", "-", "@")


def _cell(value: object) -> object:
    if not isinstance(value, str):
        return value
    text = plain(value)
    return "'" + text if text.lstrip().startswith(_FORMULA_STARTS) else text


def table(frame: pd.DataFrame, simulated: bool) -> bytes:
    """An unknown is an empty cell."""
    sheet = frame.round(6)
    for name in frame.columns:
        if not pd.api.types.is_numeric_dtype(frame[name]):
            sheet[name] = frame[name].map(_cell)
    sheet["simulated"] = simulated
    return sheet.to_csv(index=False, lineterminator="\n").encode()
