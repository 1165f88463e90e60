"""Figures in words, the same in every kind of report."""

from typing import Any

from loadgen.config.units import show_seconds

ABSENT = "n/a"


def plain(text: object) -> str:
    """Others' text, without the control characters that a terminal would obey."""
    return "".join(char if char.isprintable() else " " for char in str(text))


def seconds(value: float | None) -> str:
    return ABSENT if value is None else show_seconds(value)


def share(value: float | None, digits: int = 1) -> str:
    return ABSENT if value is None else f"{value:.{digits}%}"


def number(value: float | None) -> str:
    if value is None:
        return ABSENT
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def load(users: int | None, rate: float | None) -> str:
    if not users and not rate:
        return "its own arrivals"
    return f"{users:,} user{'s' if users > 1 else ''}" if users else f"{rate:g} sessions/s"


def title(summary: dict[str, Any]) -> str:
    label = "SIMULATED: " if summary["simulated"] else ""
    what = f"{summary['workload']} on {', '.join(summary['models'])}"
    how = load(summary["load"]["users"], summary["load"]["rate"])
    return plain(f"{label}{what}, {how}, {seconds(summary['window']['seconds'])} measured")
