"""The calls that an engine is decoding.

Each step gives every one of them one more token of KV. So the batch counts steps, and works out the rest from that
count: any number of steps costs the same to simulate, for any number of calls.
"""

import heapq
from bisect import bisect_right
from itertools import count

from loadgen.twin.request import Request


class DecodeBatch:
    def __init__(self, block_tokens: int) -> None:
        self.steps = 0  # all that the engine has made
        self.context_tokens = 0  # of all its calls
        self._block_tokens = block_tokens
        self._offsets: dict[Request, int] = {}  # each call's context, less `steps`
        self._ends: list[tuple[int, int, Request]] = []  # a heap by `steps` at a call's end; some have left already
        self._joins = count()
        self._new_blocks = [0] * block_tokens  # that a step needs, by its place in a cycle of that many steps

    def __len__(self) -> int:
        return len(self._offsets)

    @property
    def longest_context_tokens(self) -> int:
        return self.steps + max(self._offsets.values()) if self._offsets else 0

    def join(self, request: Request) -> None:
        """The step that has just ended completed its prefill, and gave it a token."""
        request.batch = self
        request.joined_step = self.steps - 1
        offset = request.computed - self.steps
        self._offsets[request] = offset
        self.context_tokens += request.computed
        self._new_blocks[-offset % self._block_tokens] += 1
        heapq.heappush(self._ends, (self.steps + request.steps_left, next(self._joins), request))

    def leave(self, request: Request) -> None:
        offset = self._offsets.pop(request)
        request.past_steps.append(range(request.joined_step, self.steps))
        request.batch = None
        request.computed = offset + self.steps
        request.blocks = -(-request.computed // self._block_tokens)
        self.context_tokens -= request.computed
        self._new_blocks[-offset % self._block_tokens] -= 1

    def advance(self, steps: int) -> None:
        self.steps += steps
        self.context_tokens += steps * len(self._offsets)

    def blocks_needed(self, steps: int) -> int:
        """For the next so many steps."""
        first = self.steps % self._block_tokens
        if steps == 1:
            return self._new_blocks[first]
        cycles, rest = divmod(steps, self._block_tokens)
        wrapped = max(0, first + rest - self._block_tokens)
        in_rest = sum(self._new_blocks[first : first + rest]) + sum(self._new_blocks[:wrapped])
        return cycles * len(self._offsets) + in_rest

    def steps_unchanged(self, free_blocks: int) -> int:
        """How many steps it can make before a call ends, or the blocks run out."""
        steps = self._next_end() - self.steps
        if self.blocks_needed(steps) <= free_blocks:
            return steps
        return bisect_right(range(1, steps), free_blocks, key=self.blocks_needed)

    def pop_finished(self) -> Request | None:
        """One that has its whole reply. It must then `leave`."""
        if self._offsets and self._next_end() <= self.steps:
            return heapq.heappop(self._ends)[-1]
        return None

    def _next_end(self) -> int:
        while True:
            end, _, request = self._ends[0]
            was_preempted = bool(request.past_steps)
            if request.batch and not (was_preempted and end != self.steps + request.steps_left):
                return end
            heapq.heappop(self._ends)
