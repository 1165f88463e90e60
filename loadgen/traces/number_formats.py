"""Numbers with separators, as a spreadsheet saves them. Babel reads them, and has to be told whose they are.

A file does not say, so each is read in every convention. One that has two readings is ambiguous.
"""

from contextlib import suppress
from functools import cache, lru_cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from babel import Locale

# These only ever mark thousands. Babel takes just the one that a locale prescribes, which is seldom the one typed.
_SPACES_AND_APOSTROPHE = str.maketrans("", "", " '\u00a0\u202f")


@cache
def _locales() -> list["Locale"]:
    """Those of 1,234,567.8 and 1.234.567,8 and 12,34,567.8."""
    from babel import Locale

    return [Locale("en"), Locale("de"), Locale("en", "IN")]


@lru_cache(maxsize=4096)
def readings(text: str) -> frozenset[float]:
    """Every number that the text can mean: none for `1,2,3`, one for `1,5`, and two for `1,500`."""
    from babel.numbers import parse_decimal  # it takes 50 ms to load, and most traces have only plain numbers

    numbers = set()
    for locale in _locales():
        with suppress(ValueError, ArithmeticError):
            numbers.add(float(parse_decimal(text.translate(_SPACES_AND_APOSTROPHE), locale, strict=True)))
    return frozenset(numbers)
