"""Running totals of the records so far, for the progress line and the live metrics."""

import bisect
from collections import Counter
from typing import Any

from loadgen.protocols.outcome import CANCELLED, OK, RESENT
from loadgen.store.drive_status import BUCKET_BOUNDS_S, CallTotals, Histogram


class Tally:
    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._outcomes: Counter[str] = Counter()
        self._buckets = {name: [0] * (len(BUCKET_BOUNDS_S) + 1) for name in ("ttft_s", "tpot_s")}
        self._sums = dict.fromkeys(self._buckets, 0.0)

    def add(self, call: dict[str, Any]) -> None:
        self._counts["ok" if call["outcome"] == OK else "failed"] += call["outcome"] not in (CANCELLED, RESENT)
        self._counts["output_tokens"] += call["output_tokens"] or 0
        if call["phase"] not in ("warmup", "measure"):
            return
        self._outcomes[call["outcome"]] += 1
        self._counts["all_prompt_tokens"] += call["prompt_tokens"] or 0
        if call["cached_tokens"] is not None:
            self._counts.update(prompt_tokens=call["prompt_tokens"] or 0, cached_tokens=call["cached_tokens"])
        for name, buckets in self._buckets.items():
            if call[name] is not None and call["outcome"] == OK:
                buckets[bisect.bisect_left(BUCKET_BOUNDS_S, call[name])] += 1
                self._sums[name] += call[name]

    def totals(self) -> CallTotals:
        return CallTotals(
            ok=self._counts["ok"],
            failed=self._counts["failed"],
            output_tokens=self._counts.get("output_tokens"),
            outcomes=dict(self._outcomes),
            prompt_tokens=self._counts.get("all_prompt_tokens"),
            cached_tokens=self._counts.get("cached_tokens"),
            prompt_tokens_with_cache_count=self._counts["prompt_tokens"],
            ttft=Histogram(self._buckets["ttft_s"], self._sums["ttft_s"]),
            tpot=Histogram(self._buckets["tpot_s"], self._sums["tpot_s"]),
        )

    def state(self) -> dict[str, Any]:  # TRANSITIONAL
        histograms = {"bounds_s": BUCKET_BOUNDS_S, "buckets": self._buckets, "sums": self._sums}
        return {**self._counts, "outcomes": self._outcomes, **histograms}
