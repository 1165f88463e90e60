"""What a report is made of, as plain text that the terminal, Markdown and HTML each lay out in their own way."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple


@dataclass(frozen=True)
class Table:
    columns: tuple[str, ...]  # the first heads the rows' labels
    rows: list[list[str]]


class Fact(NamedTuple):
    """A line with a label before it."""

    label: str
    text: str


class Tone(StrEnum):
    """The values are classes in style.css."""

    GOOD = "good"
    BAD = "bad"
    NEUTRAL = ""


@dataclass(frozen=True)
class Notice:
    """Sentences in a coloured box."""

    lines: list[str] = field(default_factory=list)
    tone: Tone = Tone.NEUTRAL
