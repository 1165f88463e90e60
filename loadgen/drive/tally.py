"""Running totals of the records so far, for the progress line and the live metrics."""

import bisect
from collections import Counter

from loadgen.protocols.outcome import UNDECIDED, Outcome
from loadgen.store.call import Call, CallPhase
from loadgen.store.drive_status import BUCKET_BOUNDS_S, CallTotals, Histogram


def _plus(total: int | None, tokens: int | None) -> int:
    return (total or 0) + (tokens or 0)


class _Latencies:
    def __init__(self) -> None:
        self._counts = Histogram().counts
        self._sum_s = 0.0

    def add(self, seconds: float | None) -> None:
        if seconds is not None:
            self._counts[bisect.bisect_left(BUCKET_BOUNDS_S, seconds)] += 1
            self._sum_s += seconds

    def histogram(self) -> Histogram:
        return Histogram(list(self._counts), self._sum_s)


class Tally:
    """`CallTotals` explains each count."""

    def __init__(self) -> None:
        self._ok = 0
        self._failed = 0
        self._output_tokens: int | None = None
        self._outcomes: Counter[str] = Counter()
        self._prompt_tokens: int | None = None
        self._cached_tokens: int | None = None
        self._prompt_tokens_with_cache_count = 0
        self._ttft = _Latencies()
        self._tpot = _Latencies()

    def add(self, call: Call) -> None:
        if call.outcome == Outcome.OK:
            self._ok += 1
        elif call.outcome not in UNDECIDED:
            self._failed += 1
        self._output_tokens = _plus(self._output_tokens, call.output_tokens)
        if call.phase in (CallPhase.WARMUP, CallPhase.MEASURE):
            self._add_load(call)

    def _add_load(self, call: Call) -> None:
        self._outcomes[str(call.outcome)] += 1
        self._prompt_tokens = _plus(self._prompt_tokens, call.prompt_tokens)
        if call.cached_tokens is not None:
            self._cached_tokens = _plus(self._cached_tokens, call.cached_tokens)
            self._prompt_tokens_with_cache_count += call.prompt_tokens or 0
        if call.outcome == Outcome.OK:
            self._ttft.add(call.ttft_s)
            self._tpot.add(call.tpot_s)

    def totals(self) -> CallTotals:
        return CallTotals(
            ok=self._ok,
            failed=self._failed,
            output_tokens=self._output_tokens,
            outcomes=dict(self._outcomes),
            prompt_tokens=self._prompt_tokens,
            cached_tokens=self._cached_tokens,
            prompt_tokens_with_cache_count=self._prompt_tokens_with_cache_count,
            ttft=self._ttft.histogram(),
            tpot=self._tpot.histogram(),
        )
