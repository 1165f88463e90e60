"""The gateway adds much to each call, by its own account."""

import numpy as np
import pandas as pd

from loadgen.analysis.diagnosis.facts import MIN_CALLS, MIN_LOSS, Facts
from loadgen.analysis.diagnosis.finding import Finding
from loadgen.analysis.stats.percentiles import median
from loadgen.config.units import show_seconds
from loadgen.servers import advice

_MIN_USUAL_S = 0.02
_MIN_CORRELATION = 0.5
_SIZES = {"prefix_tokens": "the catalogue", "prompt_tokens": "the prompt"}


def _grows_with(overhead_s: pd.Series, calls: pd.DataFrame) -> str | None:
    """The column of _SIZES that the overhead follows most closely, if it follows any."""
    varied = [column for column in _SIZES if calls[column].nunique() > 1]
    if not varied or overhead_s.nunique() == 1:
        return None
    correlations = {column: overhead_s.corr(calls[column]) for column in varied}
    closest = max(varied, key=correlations.__getitem__)
    return closest if correlations[closest] > _MIN_CORRELATION else None


def find(facts: Facts) -> Finding | None:
    calls = facts.good_calls("ttft_s", "gateway_s", *_SIZES).dropna()
    overhead_s = calls["gateway_s"].clip(upper=calls["ttft_s"])
    usual_s = median(overhead_s)
    lost_s = float(overhead_s.sum())
    if len(calls) < MIN_CALLS or usual_s < _MIN_USUAL_S or lost_s < MIN_LOSS * facts.request_s:
        return None
    title = "The gateway's overhead is large"
    evidence = f"It adds {show_seconds(usual_s)} to the median call."
    if column := _grows_with(overhead_s, calls):
        token_s = np.polyfit(calls[column], overhead_s, 1)[0]
        title = f"The gateway's overhead grows with {_SIZES[column]}"
        evidence += f" Each 10,000 tokens of {_SIZES[column]} add {show_seconds(token_s * 10_000)}."
    return Finding("gateway", title, evidence, advice.ADD_GATEWAY_WORKERS, lost_s)
