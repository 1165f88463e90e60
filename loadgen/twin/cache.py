"""A pool of KV blocks that is also the prefix cache, as in vLLM. A full block is known by the hash of its prefix."""

from collections import OrderedDict
from typing import NamedTuple


class PrefixMatch(NamedTuple):
    blocks: int  # the leading ones that are cached
    free_blocks: int  # of those, the ones that no call holds, which count as free until one does


class BlockCache:
    """A block is empty, held by running calls, or free with its content kept until the space is needed."""

    def __init__(self, blocks: int) -> None:
        self.blocks = blocks
        self._empty = blocks
        self._holders: dict[int, int] = {}  # how many calls hold each
        self._evictable: OrderedDict[int, None] = OrderedDict()  # least recently used first

    @property
    def free(self) -> int:
        return self._empty + len(self._evictable)

    @property
    def used_share(self) -> float:
        return 1 - self.free / self.blocks

    def match(self, hashes: list[int]) -> PrefixMatch:
        free_blocks = 0
        for matched, block in enumerate(hashes):
            if block in self._evictable:
                free_blocks += 1
            elif block not in self._holders:
                return PrefixMatch(matched, free_blocks)
        return PrefixMatch(len(hashes), free_blocks)

    def hold(self, hashes: list[int]) -> None:
        for block in hashes:
            self._evictable.pop(block, None)
            self._holders[block] = self._holders.get(block, 0) + 1

    def allocate(self, count: int) -> None:
        """Take empty blocks first, and evict for the rest."""
        for _ in range(count - self._empty):
            self._evictable.popitem(last=False)
        self._empty = max(0, self._empty - count)

    def add_full_blocks(self, hashes: list[int]) -> None:
        """Make allocated blocks findable by their hash. One that another call computed meanwhile is shared instead."""
        self._empty += sum(block in self._holders or block in self._evictable for block in hashes)
        self.hold(hashes)

    def release(self, hashes: list[int], unhashed_blocks: int) -> None:
        """Last block first, so that a prefix is evicted from its end."""
        self._empty += unhashed_blocks
        for block in reversed(hashes):
            holders = self._holders.pop(block) - 1
            if holders:
                self._holders[block] = holders
            else:
                self._evictable[block] = None


class HostCache:
    """The blocks that KV offload has copied to host memory. The least recently used go first."""

    def __init__(self, blocks: int) -> None:
        self._blocks = blocks
        self._kept: OrderedDict[int, None] = OrderedDict()

    def match(self, hashes: list[int]) -> int:
        """How many leading blocks it holds."""
        for matched, block in enumerate(hashes):
            if block not in self._kept:
                return matched
        return len(hashes)

    def store(self, hashes: list[int]) -> None:
        if not self._blocks:
            return
        for block in reversed(hashes):
            self._kept[block] = None
            self._kept.move_to_end(block)
        while len(self._kept) > self._blocks:
            self._kept.popitem(last=False)
