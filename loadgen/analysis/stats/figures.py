"""Arithmetic on figures that may be unknown. In a summary an unknown is null, with its reason under `missing`."""

from collections.abc import Sequence

from loadgen.store.records import Unknown

Figure = float | Unknown


def first_unknown(*figures: object) -> Unknown | None:
    return next((figure for figure in figures if isinstance(figure, Unknown)), None)


def ratio(top: Figure, bottom: Figure, if_zero: str) -> Figure:
    """`if_zero` is the reason to give where there is nothing to divide by."""
    if isinstance(top, Unknown):
        return top
    if isinstance(bottom, Unknown):
        return bottom
    return top / bottom if bottom > 0 else Unknown(if_zero)


def product(left: Figure, right: Figure) -> Figure:
    if isinstance(left, Unknown):
        return left
    if isinstance(right, Unknown):
        return right
    return left * right


def total(parts: Sequence[Figure], if_none: str) -> Figure:
    """Unknown if any part is. `if_none` is the reason to give where there are no parts."""
    if not parts:
        return Unknown(if_none)
    return first_unknown(*parts) or sum(part for part in parts if not isinstance(part, Unknown))
