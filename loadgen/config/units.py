"""Durations and counts as people write them."""

import math
import re

_SECONDS = {"ms": 0.001, "s": 1.0, "sec": 1.0, "m": 60.0, "min": 60.0, "h": 3600.0, "d": 86400.0}
_MULTIPLES = {"": 1, "k": 1_000, "m": 1_000_000, "b": 1_000_000_000, "ki": 1024}
_NUMBER = r"(\d+(?:\.\d*)?|\.\d+)"
_DOTTED_THOUSANDS = re.compile(r"[1-9]\d{0,2}(\.\d{3}){1,6}")


def _plain(value: object) -> float | None:
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        return None
    try:
        number = float(value)
    except (ValueError, OverflowError):
        return None
    return number if math.isfinite(number) and number >= 0 else None


def seconds(value: object) -> float:
    """Read `90`, `500ms`, `10m` or `1h30m`. A bare number is seconds."""
    if (number := _plain(value)) is not None:
        return number
    text, part = str(value).lower().replace(" ", ""), _NUMBER + "(ms|sec|s|min|m|h|d)"
    if len(text) > 40 or not re.fullmatch(f"(?:{part})+", text):
        raise ValueError(f"{str(value)[:40]!r} is not a duration; write it like 500ms, 30s, 10m or 2h")
    return sum(float(amount) * _SECONDS[unit] for amount, unit in re.findall(part, text))


def count(value: object) -> float:
    """Read `68000`, `68,000`, `68k` or `1.5M`. A `k` is 1,000, and `128Ki` is 131,072."""
    if (number := _plain(value)) is not None:
        return number
    text = str(value).lower().strip()
    if re.fullmatch(r"\d{1,3}(,\d{3})+", text):
        text = text.replace(",", "")
    if len(text) > 40 or not (match := re.fullmatch(_NUMBER + r" ?(ki|[kmb]?)", text)):
        raise ValueError(f"{str(value)[:40]!r} is not a count; write it like 250, 68k or 1.5M")
    return float(match[1]) * _MULTIPLES[match[2]]


def is_ambiguous_count(value: object) -> bool:
    """`1.000` is one in English, and a thousand in much of Europe."""
    return isinstance(value, str | float) and bool(_DOTTED_THOUSANDS.fullmatch(str(value).strip()))


def refuse_ambiguous_count(value: object) -> None:
    if not is_ambiguous_count(value):
        return
    text = str(value).strip()
    fix = f"write {text.replace('.', '')}"
    if text.endswith("0") and text.count(".") == 1:
        fix += f", or {float(text):g} if that is meant"
    raise ValueError(f"'{text}' is ambiguous, since a dot can mark thousands or decimals; {fix}")


def unambiguous_count(value: object) -> float:
    """As `count`, for people, tokens and other things that come in thousands."""
    refuse_ambiguous_count(value)
    return count(value)


def show_seconds(value: float) -> str:
    """About three digits, in the unit that suits the size."""
    if value == 0:
        return "0 s"
    for limit, unit, size in ((0.9995, "ms", 0.001), (120, "s", 1), (7200, "min", 60)):
        if abs(value) < limit:
            return f"{value / size:.3g} {unit}"
    return f"{value / 3600:,.1f} h"
