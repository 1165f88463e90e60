"""What the numbers in a trace's time columns are: Unix time, compact dates, spreadsheet days or offsets.

No library can say, since one number does not show it: it takes the whole column. Functions here get a matrix of `times`
with the starts at index 0 and any ends at 1, and change it in place. A "serial" is a spreadsheet's count of days.
"""

from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

_DAY_S = 86400
_YEAR_2001_S = 1e9
_YEAR_2100_S = 4.1e9
_YEAR_1973_S = 1e8
_LEAST_MILLISECONDS = 1e11  # as seconds, this would be after the year 5000
_COMPACT_FORMS = ("%Y%m%d", "%Y%m%d%H", "%Y%m%d%H%M", "%y%m%d%H%M%S")
_COMPACT_YEARS = range(2015, 2100)

_SERIAL_1970 = 25_569
_SERIAL_2000 = 36_526
_SERIAL_2050 = 54_789
_SERIAL_SPAN_DAYS = 400
_SERIAL_STEP_DAYS = 0.01  # 14 minutes, or else 10 ms: more than a call takes, or less
_SERIAL_ROUNDING_S = 0.002
_FIVE_DECIMALS_S = 0.44  # the most that rounding days to five decimals moves a time


class Unreadable(Exception):
    """No one reading fits all the times."""

    def __init__(self, times: Floats, culprits: Mask, problem: str) -> None:
        first = int(culprits.argmax())  # in the flattened times
        self.row = first % times.shape[1]  # of the trace
        super().__init__(f"the time {times.flat[first]:.15g} {problem}. Save every time as YYYY-MM-DD hh:mm:ss")


@dataclass(frozen=True)
class Reading:
    dated: bool  # they are Unix time now, and not offsets from some start
    note: str | None = None  # for the user, where it could not be certain


def _dates_in_form(numbers: Floats, form: str) -> Floats | None:
    dates_s = []
    for number in numbers:
        text = f"{number:.0f}"
        try:
            date = datetime.strptime(text, form).replace(tzinfo=UTC)
        except ValueError:
            return None
        if date.year not in _COMPACT_YEARS or date.strftime(form) != text:  # strptime also takes fields of one digit
            return None
        dates_s.append(date.timestamp())
    return np.array(dates_s)


def _compact_dates(numbers: Floats) -> Floats | None:
    """As Unix time, if every one of them is a date in the same form, such as 202603011200."""
    if not len(numbers) or (numbers % 1).any():
        return None
    distinct, indexes = np.unique(numbers, return_inverse=True)
    for form in _COMPACT_FORMS:
        dates_s = _dates_in_form(distinct, form)
        if dates_s is not None:
            return dates_s[indexes]
    return None


def _units_per_second(numbers: Floats) -> Floats:
    """1 for what looks like Unix time in seconds, 1,000 for milliseconds, and so on."""
    thresholds = _LEAST_MILLISECONDS * 1000.0 ** np.arange(3)
    return np.array([1, 1e3, 1e6, 1e9])[np.searchsorted(thresholds, numbers, "right")]


def _read_large(times: Floats, large: Mask) -> None:
    """Units can be mixed only where that puts every time in this century, which no single unit would."""
    numbers = times[large]
    dates_s = _compact_dates(numbers)
    if dates_s is not None:
        times[large] = dates_s
        return
    seconds = numbers / _units_per_second(numbers)
    if seconds.min() < _YEAR_2001_S or seconds.max() > _YEAR_2100_S:
        seconds = numbers / _units_per_second(np.median(numbers, keepdims=True))
        unlikely = np.zeros_like(large)
        unlikely[large] = (seconds > _YEAR_2100_S) | (seconds < np.median(seconds) / 2)
        if unlikely.any():
            raise Unreadable(times, unlikely, "is no date in the unit or the form of the other times")
    times[large] = seconds


def _serials_s(days: Floats) -> Floats:
    """Whole minutes that were saved with few decimals are whole minutes again, so that the cut is noticed."""
    seconds = (days - _SERIAL_1970) * _DAY_S
    minutes_s = np.round(seconds / 60) * 60
    on_minutes = np.ptp(minutes_s) > 0 and np.abs(seconds - minutes_s).max() < _FIVE_DECIMALS_S
    return minutes_s if on_minutes else seconds


def _are_serials(times: Floats, numbers: Floats) -> bool:
    """Whether numbers that could be a spreadsheet's days are. As days, calls are short and close together."""
    if not (numbers % 1).any() or np.ptp(numbers) > _SERIAL_SPAN_DAYS:
        return False
    durations = times[1] - times[0] if len(times) > 1 else np.empty(0)
    if (durations > 0).any():
        return bool(np.median(durations[durations > 0]) < _SERIAL_STEP_DAYS)
    steps = np.diff(np.unique(numbers))
    if not len(steps) or np.median(steps) < _SERIAL_STEP_DAYS:
        return True
    seconds = _serials_s(numbers)
    on_whole_seconds = np.abs(seconds - seconds.round()).max() < _SERIAL_ROUNDING_S
    return bool(on_whole_seconds and (numbers.round(3) != numbers).any())


def _read_small_alone(times: Floats, small: Mask) -> Reading:
    numbers = times[small]
    dates_s = _compact_dates(numbers)
    if dates_s is not None:
        times[small] = dates_s
        return Reading(dated=True)
    if numbers.min() < _SERIAL_2000 or numbers.max() > _SERIAL_2050:
        return Reading(dated=bool(numbers.min() >= _YEAR_1973_S))
    if _are_serials(times, numbers):
        times[small] = _serials_s(numbers)
        return Reading(dated=True)
    return Reading(
        dated=False,
        note=f"Times such as {numbers[0]:.15g} were read as seconds. "
        "If they are a spreadsheet's days, save them as YYYY-MM-DD hh:mm:ss.",
    )


def _read_small_among_dates(times: Floats, small: Mask) -> None:
    """A spreadsheet may have turned some of the dates into its days. Offsets cannot be placed among dates."""
    dates_s = times[~small]
    serials_s = _serials_s(times[small])
    margin_s = _SERIAL_SPAN_DAYS * _DAY_S
    unplaced = np.zeros_like(small)
    unplaced[small] = (serials_s < np.nanmin(dates_s) - margin_s) | (serials_s > np.nanmax(dates_s) + margin_s)
    if unplaced.any():
        raise Unreadable(times, unplaced, "is not a date, and other times are")
    times[small] = serials_s


def read_numbers(times: Floats, is_number: Mask, unit_s: float | None) -> Reading:
    """Turns the numbers among `times` into seconds.

    `unit_s` is that of a format which counts from its own start. It holds for all but what can only be a date.
    """
    if not is_number.any():
        return Reading(dated=True)
    has_dates = bool((~is_number & ~np.isnan(times)).any())
    largest = times[is_number].max()
    if unit_s is not None and largest < _LEAST_MILLISECONDS and not has_dates:
        units_per_second = 1 / unit_s
        times /= units_per_second  # exact where multiplying by 0.001 is not
        return Reading(dated=False)
    if largest < _YEAR_2001_S and not has_dates:
        return _read_small_alone(times, is_number)
    small = is_number & (times < _YEAR_1973_S)
    large = is_number & ~small
    if large.any():
        _read_large(times, large)
    if small.any():
        _read_small_among_dates(times, small)
    return Reading(dated=True)
