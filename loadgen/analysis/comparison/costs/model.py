"""An arm's costs in the additive form of a twin, solved from its cost rounds."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy  # it loads `optimize`, which is slow, only when that is used

from loadgen.analysis.comparison.costs.rounds import DECODES, PREFILLS
from loadgen.analysis.comparison.metric import MetricName
from loadgen.analysis.stats.percentiles import median


@dataclass(frozen=True, kw_only=True)
class CostModel:
    """In seconds. `twin.settings.FleetSettings` explains the costs that have its names."""

    least_ttft_s: float  # with the gateway, the front end and one step
    frontend_token_s: float
    token_s: float
    attention_s: float
    step_s: float
    call_s: float
    context_s: float

    def prefill_s(self, prompt_tokens: np.ndarray, cached_tokens: np.ndarray) -> np.ndarray:
        attention_pairs = (prompt_tokens**2 - cached_tokens**2) / 2
        return np.asarray(self.token_s * (prompt_tokens - cached_tokens) + self.attention_s * attention_pairs)

    def decode_step_s(self, batch: np.ndarray, context_tokens: np.ndarray) -> np.ndarray:
        return np.asarray(self.step_s + self.call_s * batch + self.context_s * context_tokens)


def _solve(work: list[np.ndarray], seconds: np.ndarray) -> list[float]:
    """The cost of each kind of work. None is negative, and errors are relative."""
    matrix = np.column_stack(work) / seconds[:, None]
    scales = matrix.max(axis=0)
    costs, _ = scipy.optimize.nnls(matrix / scales, np.ones(len(seconds)))
    return [float(cost) for cost in costs / scales]


def _typical(samples: pd.DataFrame, metrics: list[MetricName]) -> pd.DataFrame:
    return samples[samples["metric"].isin(metrics)].groupby("metric")[["value", "tokens", "batch"]].median()


def _frontend_token_s(samples: pd.DataFrame, least_ttft_s: float) -> float:
    """What a cached prompt adds to the least TTFT. It cannot be told from prefill where prompts are not reused."""
    cached = _typical(samples, [MetricName.CACHED_TTFT])
    is_reused = median(samples["value"][samples["metric"] == MetricName.CACHE_REUSE]) == 1
    if cached.empty or not is_reused:
        return 0.0
    return max(0.0, float(((cached["value"] - least_ttft_s) / cached["tokens"]).iloc[0]))


def cost_model(samples: pd.DataFrame) -> CostModel | None:
    """None where prefill or decode has no sample."""
    prefills = _typical(samples, list(PREFILLS.values()))
    decodes = _typical(samples, list(DECODES.values()))
    if prefills.empty or decodes.empty:
        return None
    least_ttft_s = median(samples["value"][samples["metric"] == MetricName.LEAST_TTFT])
    frontend_token_s = _frontend_token_s(samples, least_ttft_s)
    tokens = prefills["tokens"].to_numpy()
    token_s, attention_s = _solve([tokens, tokens**2 / 2], prefills["value"].to_numpy())
    batch = decodes["batch"].to_numpy()
    decode_work = [np.ones(len(batch)), batch, batch * decodes["tokens"].to_numpy()]
    step_s, call_s, context_s = _solve(decode_work, decodes["value"].to_numpy())
    return CostModel(
        least_ttft_s=least_ttft_s,
        frontend_token_s=frontend_token_s,
        token_s=max(0.0, token_s - frontend_token_s),
        attention_s=attention_s,
        step_s=step_s,
        call_s=call_s,
        context_s=context_s,
    )
