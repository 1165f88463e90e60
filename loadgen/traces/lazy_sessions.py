"""A sequence of sessions that holds none. Each is built when it is asked for."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import overload

from loadgen.workload.session import Session


class LazySessions(Sequence[Session]):
    @abstractmethod
    def build(self, index: int) -> Session: ...

    @overload
    def __getitem__(self, index: int) -> Session: ...

    @overload
    def __getitem__(self, index: slice) -> list[Session]: ...

    def __getitem__(self, index: int | slice) -> Session | list[Session]:
        indexes = range(len(self))
        if isinstance(index, slice):
            return [self.build(number) for number in indexes[index]]
        return self.build(indexes[index])
