"""From the calls of the cost rounds to samples of each cost."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from loadgen.analysis.comparison.metric import MetricName
from loadgen.analysis.stats.percentiles import median
from loadgen.protocols.outcome import Outcome
from loadgen.store.cost_rounds import CostCall, was_cached

PREFILLS = {
    CostCall.COLD_SHORT: MetricName.PREFILL_SHORT,
    CostCall.COLD_MEDIUM: MetricName.PREFILL_MEDIUM,
    CostCall.COLD_LONG: MetricName.PREFILL_LONG,
}
DECODES = {
    CostCall.ALONE: MetricName.DECODE_ALONE,
    CostCall.BATCH: MetricName.DECODE_BATCH,
    CostCall.CACHED: MetricName.DECODE_LONG,
    CostCall.LONG_BATCH: MetricName.DECODE_LONG_BATCH,
}
MAY_BE_0 = (MetricName.CACHE_REUSE, MetricName.GATEWAY_TIME)

CallRow = Any  # a row of `Run.calls`, from `itertuples`


class Sample(NamedTuple):
    """One cost, on one replica, in one round."""

    metric: MetricName
    replica: str
    value: float
    tokens: float  # of each call's context
    batch: float = 1  # the calls that decoded at once


def good_cost_calls(calls: pd.DataFrame) -> list[CallRow]:
    good = calls["workload"].isin(list(CostCall)) & (calls["outcome"] == Outcome.OK)
    return list(calls[good].itertuples())


def least_ttft_s(rows: list[CallRow]) -> float:
    return median([row.ttft_s for row in rows if row.workload == CostCall.ALONE])


def first_token_s(row: CallRow) -> float:
    """A reply of one token may stream no text, and then its end stands for that."""
    return float(row.duration_s if math.isnan(row.ttft_s) and row.planned_output_tokens == 1 else row.ttft_s)


def hit_cache(repeated: CallRow, cold: CallRow, least_s: float) -> bool:
    prefill_s = first_token_s(repeated) - least_s
    return was_cached(repeated.cached_tokens, repeated.shared_tokens, prefill_s, first_token_s(cold) - least_s)


def _most_decoding(rows: list[CallRow]) -> int:
    first_s = np.sort([row.start_s + row.ttft_s for row in rows])
    ends_s = np.sort([row.start_s + row.duration_s for row in rows])
    return int((np.arange(1, len(rows) + 1) - np.searchsorted(ends_s, first_s, "right")).max())


def _decode_sample(rows: list[CallRow], batch: int = 1) -> Sample:
    first = rows[0]
    tokens = first.planned_prompt_tokens + first.planned_output_tokens / 2
    return Sample(DECODES[first.workload], first.replica, median([row.tpot_s for row in rows]), tokens, batch)


def _batch_samples(rows: list[CallRow]) -> Iterator[Sample]:
    batches: dict[tuple[str, str, int], list[CallRow]] = {}
    for row in rows:
        if row.workload in (CostCall.BATCH, CostCall.LONG_BATCH) and row.tpot_s > 0:
            batches.setdefault((row.workload, row.replica, row.turn), []).append(row)
    for (kind, replica, _), batch in batches.items():
        most = _most_decoding(batch)
        yield _decode_sample(batch, most)
        if kind == CostCall.BATCH:
            yield Sample(
                MetricName.BATCH_REACHED, replica, most / len(batch), batch[0].planned_prompt_tokens, len(batch)
            )


def _cached_samples(rows: list[CallRow], least_s: float) -> Iterator[Sample]:
    """Of the last time that each long prompt was asked."""
    cold = {row.agent: row for row in rows if row.workload == CostCall.COLD_LONG}
    repeated = {row.agent: row for row in rows if row.workload == CostCall.CACHED and row.agent in cold}
    for text, row in repeated.items():
        tokens = row.planned_prompt_tokens
        yield Sample(MetricName.CACHED_TTFT, row.replica, row.ttft_s, tokens)
        yield Sample(MetricName.GATEWAY_TIME, row.replica, row.gateway_s, tokens)
        yield Sample(MetricName.CACHE_REUSE, row.replica, float(hit_cache(row, cold[text], least_s)), tokens)
        yield _decode_sample([row])


def _samples(rows: list[CallRow]) -> Iterator[Sample]:
    least_s = least_ttft_s(rows)
    for row in rows:
        if row.workload == CostCall.ALONE:
            yield Sample(MetricName.LEAST_TTFT, row.replica, row.ttft_s, row.planned_prompt_tokens)
            yield _decode_sample([row])
        elif row.workload in PREFILLS:
            yield Sample(PREFILLS[row.workload], row.replica, first_token_s(row) - least_s, row.planned_prompt_tokens)
    yield from _cached_samples(rows, least_s)
    yield from _batch_samples(rows)


def cost_samples(calls: pd.DataFrame) -> pd.DataFrame:
    """A row for each `Sample`. A prefill is the time that a cold prompt adds to the least TTFT."""
    samples = _samples(good_cost_calls(calls))
    usable = [sample for sample in samples if sample.value > 0 or (sample.value == 0 and sample.metric in MAY_BE_0)]
    return pd.DataFrame(usable, columns=list(Sample._fields))
