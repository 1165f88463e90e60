"""A pool of KV blocks that is also the prefix cache, as in vLLM."""

from collections import OrderedDict


class BlockCache:
    """A block is empty, held by running calls, or free with its content kept until the space is needed."""

    def __init__(self, blocks: int) -> None:
        self.blocks = blocks
        self._empty = blocks
        self._holders: dict[int, int] = {}
        self._kept: OrderedDict[int, None] = OrderedDict()  # least recently used first

    @property
    def free(self) -> int:
        return self._empty + len(self._kept)

    def match(self, hashes: list[int]) -> tuple[int, int]:
        """How many leading blocks are cached, and how many of those count as free now."""
        kept = 0
        for matched, block in enumerate(hashes):
            if block in self._kept:
                kept += 1
            elif block not in self._holders:
                return matched, kept
        return len(hashes), kept

    def hold(self, hashes: list[int]) -> None:
        for block in hashes:
            self._kept.pop(block, None)
            self._holders[block] = self._holders.get(block, 0) + 1

    def allocate(self, count: int) -> None:
        for _ in range(count - self._empty):
            self._kept.popitem(last=False)
        self._empty = max(0, self._empty - count)

    def publish(self, hashes: list[int]) -> None:
        """Name allocated blocks that are now full. One that another call computed meanwhile is shared instead."""
        self._empty += sum(block in self._holders or block in self._kept for block in hashes)
        self.hold(hashes)

    def release(self, hashes: list[int], unnamed: int) -> None:
        """Last block first, so that a prefix is evicted from its end."""
        self._empty += unnamed
        for block in reversed(hashes):
            if holders := self._holders.pop(block) - 1:
                self._holders[block] = holders
            else:
                self._kept[block] = None


class HostCache:
    """The blocks that KV offload has copied to host memory. The least recently used go first."""

    def __init__(self, blocks: int) -> None:
        self._blocks = blocks
        self._kept: OrderedDict[int, None] = OrderedDict()

    def match(self, hashes: list[int]) -> int:
        """How many leading blocks it holds."""
        return next((matched for matched, block in enumerate(hashes) if block not in self._kept), len(hashes))

    def store(self, hashes: list[int]) -> None:
        for block in reversed(hashes) if self._blocks else ():
            self._kept[block] = None
            self._kept.move_to_end(block)
        while len(self._kept) > self._blocks:
            self._kept.popitem(last=False)
