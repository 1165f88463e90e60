"""Fleets that are put together at once, with no solver: from a few probes, or from an arm's cost rounds."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from loadgen.analysis.comparison.costs.causes import is_sticky
from loadgen.analysis.comparison.costs.engine import SPEEDS, replica_slowness
from loadgen.analysis.comparison.costs.model import cost_model
from loadgen.analysis.comparison.costs.records import CostRecords, best_known_cache, samples_of
from loadgen.analysis.comparison.metric import MetricName
from loadgen.analysis.stats.percentiles import median
from loadgen.store.records import Unknown
from loadgen.twin.cost import StepCosts, StepWork, attention_pairs
from loadgen.twin.file import load_twin
from loadgen.twin.fitting.defaults import USUAL_MAX_RUNNING, USUAL_STEP_TOKENS
from loadgen.twin.settings import FleetSettings, Routing

_PREFILL_COSTS = ("token_s", "attention_s", "frontend_token_s")
_DECODE_COSTS = ("step_s", "call_s", "context_s")
_LIMITED_BATCH = 0.7  # where fewer of a batch's calls decoded at once, the engine has a limit
_LEAST_STEP_S = 1e-5


def cold_prefill_s(fleet: FleetSettings, tokens: int) -> float:
    work = StepWork(0, 0, prefill_tokens=tokens, attention_pairs=attention_pairs(0, tokens))
    return StepCosts(fleet).seconds(work) + (fleet.frontend_token_s + fleet.gateway_token_s) * tokens


def paced_fleet(*, tpot_s: float, prompt_tokens: int, prefill_s: float) -> FleetSettings:
    """One replica of the `h100` preset, with its prefill and its decode each scaled to a measured time."""
    preset = load_twin("h100").fleet
    prefill_scale = prefill_s / (cold_prefill_s(preset, prompt_tokens) - preset.step_s)
    costs = {name: getattr(preset, name) * prefill_scale for name in _PREFILL_COSTS}
    costs |= {name: getattr(preset, name) * tpot_s / preset.step_s for name in _DECODE_COSTS}
    return preset.model_copy(update=costs)


@dataclass(frozen=True)
class RoughTwin:
    fleet: FleetSettings
    assumed: list[str]


def _values(samples: pd.DataFrame, metric: MetricName) -> pd.Series:
    return samples["value"][samples["metric"] == metric]


def _max_running(samples: pd.DataFrame) -> int:
    reached = samples[samples["metric"] == MetricName.BATCH_REACHED]
    if reached.empty or median(reached["value"]) > _LIMITED_BATCH:
        return USUAL_MAX_RUNNING
    return max(1, round(median(reached["value"] * reached["batch"])))


def twin_of_costs(trials: list[CostRecords], window: int | None) -> RoughTwin | Unknown:
    """`trials` are one arm's."""
    cache = best_known_cache(trials)
    if not cache:
        return Unknown("the size of the KV cache is not known; give --metrics for each replica")
    samples = samples_of(trials)
    if not cost_model(samples):
        return Unknown("the cost rounds timed no prefill, or no decode")
    scales = np.exp(replica_slowness(samples, samples).groupby("replica")["value"].mean())
    own_scale = samples["replica"].map(scales).where(samples["metric"].isin(SPEEDS), 1.0)
    model = cost_model(samples.assign(value=samples["value"] / own_scale))
    assert model
    reuse = _values(samples, MetricName.CACHE_REUSE)
    kv_tokens = max(math.ceil(cache.tokens), 64)
    fleet = FleetSettings(
        replicas=trials[0].replicas,
        routing=Routing.SESSION if is_sticky(trials) else Routing.RANDOM,
        context_window=window or kv_tokens,
        kv_tokens=kv_tokens,
        step_tokens=USUAL_STEP_TOKENS,
        max_running=_max_running(samples),
        prefix_caching=bool(reuse.empty or reuse.mean() > 0.5),
        frontend_s=max(0.0, model.least_ttft_s - model.step_s),
        frontend_token_s=model.frontend_token_s,
        step_s=max(_LEAST_STEP_S, model.step_s),
        token_s=max(0.0, model.token_s - model.step_s / USUAL_STEP_TOKENS),
        attention_s=model.attention_s,
        call_s=model.call_s,
        context_s=model.context_s,
        replica_scales=scales.tolist() if len(scales) == trials[0].replicas else [],
    )
    assumed = [f"--max-num-batched-tokens is {USUAL_STEP_TOKENS:,}"]
    if cache.is_lower_bound:
        assumed.append(f"a replica's cache holds only the {cache.tokens:,.0f} tokens that were seen to fit")
    return RoughTwin(fleet, assumed)
