"""The tree of runs, beside a pool that keeps each block by itself as vLLM's does."""

from collections import Counter
from random import Random

from hypothesis import given
from hypothesis import strategies as st

from loadgen.twin.cache import BlockCache
from loadgen.twin.content import NO_CONTENT, Segment

BLOCK_TOKENS = 4
BLOCKS = 40


class PlainPool:
    def __init__(self):
        self.holders = Counter()
        self.free = []  # cached, least recently used first

    def hit(self, ids):
        return next(
            (place for place, block in enumerate(ids) if not self.holders[block] and block not in self.free), len(ids)
        )

    def hold(self, ids):
        self.holders.update(ids)
        self.free = [block for block in self.free if block not in ids]
        self.free = self.free[max(0, len(+self.holders) + len(self.free) - BLOCKS) :]

    def release(self, ids):
        self.holders.subtract(ids)
        self.free += [block for block in reversed(ids) if not self.holders[block]]


@given(st.integers(0, 100_000))
def test_it_hits_and_evicts_as_a_pool_of_single_blocks_does(seed):
    rng = Random(seed)
    cache = BlockCache(BLOCKS, BLOCK_TOKENS)
    plain = PlainPool()
    running = []
    for _ in range(60):
        if len(running) == 3 or (running and rng.random() < 0.4):
            held, ids = running.pop(rng.randrange(len(running)))
            cache.release(held, unhashed_blocks=0)
            plain.release(ids)
            continue
        content = NO_CONTENT.followed_by(
            Segment(rng.randrange(2), rng.choice([6, 13])) for _ in range(rng.randint(1, 4))
        )
        blocks = content.ends[-1] // BLOCK_TOKENS
        ids = [(block, content.id_at((block + 1) * BLOCK_TOKENS - 1)) for block in range(blocks)]
        match = cache.match(content, blocks)
        assert match.blocks == plain.hit(ids)
        held = cache.hold(match)
        cache.allocate(blocks - match.blocks)
        running.append((cache.add_full_blocks(held, content, blocks), ids))
        plain.hold(ids)
        assert cache.free == BLOCKS - len(+plain.holders)
