"""The calls of a trace in columns, some 40 bytes each, so that a large one fits in memory.

Every format's sharing comes down to two of them: an earlier call, and how many leading tokens of it this one repeats.
"""

import math
from array import array
from collections.abc import Hashable, Iterable
from itertools import accumulate, islice

import numpy as np

from loadgen.traces.outputs import UnknownOutput
from loadgen.traces.time_numbers import Floats
from loadgen.workload.session import MAIN

_BLOCKS_AT_ONCE = 2_000_000
_MAX_DURATION_S = 1e9


class Table:
    def __init__(self) -> None:
        self.start_s, self.duration_s = array("d"), array("f")
        self.prompt, self.output, self.cached = array("i"), array("i"), array("i")
        self.session, self.agent, self.from_user = array("i"), array("i"), array("b")
        self.earlier, self.shared = array("i"), array("i")
        self._chains, self._offsets = array("q"), array("q", [0])
        self.unknown_outputs: dict[int, UnknownOutput] = {}  # by row
        self._names: dict[int, int] = {}
        self.root = self._number(MAIN)  # the agent that a session starts from

    def __len__(self) -> int:
        return len(self.prompt)

    def _number(self, name: Hashable) -> int:
        return -1 if name is None else self._names.setdefault(hash((name, 0)), len(self._names))

    def add(
        self,
        prompt: int,
        output: int,
        *,
        duration_s: float | None = None,
        cached: int | None = None,
        session: Hashable = None,
        agent: Hashable = None,
        from_user: bool | None = None,
        ids: Iterable[int] | None = None,
        id_scope: int = 0,
    ) -> int:
        """The new row's number. What a format does not give is -1, or NaN."""
        if ids is not None:  # each block is kept as a hash of all the ids up to it
            self._chains.extend(islice(accumulate(ids, lambda *pair: hash(pair), initial=id_scope), 1, None))
            self._offsets.append(len(self._chains))
        self.duration_s.append(math.nan if duration_s is None else min(duration_s, _MAX_DURATION_S))
        self.prompt.append(prompt)
        self.output.append(output)
        self.cached.append(-1 if cached is None else min(cached, prompt))
        self.session.append(self._number(session))
        self.agent.append(self._number(agent))
        self.from_user.append(-1 if from_user is None else from_user)
        return len(self.prompt) - 1

    def set_times(self, start_s: Floats, end_s: Floats | None) -> None:
        """After the last row. Where a format gives ends, they set the durations."""
        self.start_s = array("d", start_s.tobytes())
        if end_s is not None:
            self.duration_s = array("f", np.clip(end_s - start_s, 0, _MAX_DURATION_S).astype(np.float32).tobytes())

    def forget_durations(self) -> None:
        self.duration_s = array("f", [math.nan]) * len(self)

    def link(self, row: int, earlier: int, tokens: int) -> None:
        if not self.earlier:
            self.earlier, self.shared = array("i", [-1]) * len(self), array("i", [0]) * len(self)
        tokens = min(tokens, self.prompt[row], self.prompt[earlier])
        if tokens > self.shared[row] and (self.start_s[earlier], earlier) < (self.start_s[row], row):
            self.earlier[row], self.shared[row] = earlier, tokens

    def blocks(self, row: int) -> int:
        return self._offsets[row + 1] - self._offsets[row]

    def repeats(self) -> Iterable[tuple[int, int, int]]:
        """Each row whose leading blocks led an earlier prompt: the row, that earlier one, and how many blocks."""
        chains, offsets = np.frombuffer(self._chains, np.int64), np.frombuffer(self._offsets, np.int64)
        known, earlier = np.zeros(len(self), np.int32), np.zeros(len(self), np.int32)
        parts, start_s = 1 << (len(chains) // _BLOCKS_AT_ONCE).bit_length(), np.frombuffer(self.start_s)
        part_of = (
            (chains.view(np.uint8)[3::8] & parts - 1) if parts <= 256 else chains.view(np.uint16)[1::4] & parts - 1
        )
        for part in range(parts):  # equal hashes fall in one part, so only one is sorted at a time
            places = np.flatnonzero(part_of == part)
            rows = np.searchsorted(offsets, places, "right") - 1
            order = np.lexsort((start_s[rows], chains[places]))
            places, rows = places[order], rows[order]
            first = np.ones(len(places), bool)
            first[1:] = chains[places[1:]] != chains[places[:-1]]
            senders = rows[np.flatnonzero(first)[first.cumsum() - 1]][~first]
            rows, depths = rows[~first], (places - offsets[rows] + 1)[~first]
            np.maximum.at(known, rows, depths.astype(np.int32))
            deepest = known[rows] == depths
            earlier[rows[deepest]] = senders[deepest]
        self._chains = array("q")
        return ((int(row), int(earlier[row]), int(known[row])) for row in np.flatnonzero(known))
