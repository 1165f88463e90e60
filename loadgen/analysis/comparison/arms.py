"""The two arms of a comparison: the base, and the new one that is judged against it."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from typing import Generic, TypeVar

T_co = TypeVar("T_co", covariant=True)
U = TypeVar("U")


class Arm(StrEnum):
    BASE = "base"
    NEW = "new"


@dataclass(frozen=True)
class BothArms(Generic[T_co]):
    """One of something for each arm."""

    base: T_co
    new: T_co

    def __iter__(self) -> Iterator[T_co]:
        return iter((self.base, self.new))

    def items(self) -> list[tuple[Arm, T_co]]:
        return [(Arm.BASE, self.base), (Arm.NEW, self.new)]

    def map(self, function: Callable[[T_co], U]) -> "BothArms[U]":
        return BothArms(function(self.base), function(self.new))


def by_arm(pairs: Iterable[BothArms[U]]) -> BothArms[list[U]]:
    """From pairs of trials to the trials of each arm."""
    listed = list(pairs)
    return BothArms([pair.base for pair in listed], [pair.new for pair in listed])
