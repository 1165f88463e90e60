"""What a fit starts from, and what it assumes where nothing shows a setting."""

import numpy as np
import pandas as pd

from loadgen.analysis.stats.percentiles import interpolated_percentile
from loadgen.twin.fitting.observed import Observed, previous_in_conversation
from loadgen.twin.fitting.solver import typical_cost

USUAL_STEP_TOKENS = 8192  # vLLM's server on an H100; on smaller cards it is the next
SMALL_STEP_TOKENS = 2048
USUAL_MAX_RUNNING = 256
USUAL_WINDOW = 131_072
_FULL_HIT = 0.9  # of the previous prompt


def starting_costs(calls: pd.DataFrame) -> dict[str, float]:
    """The quickest calls waited least for others, so they come near the costs of a step and of a token.

    They err on the low side, where a replay builds up no queue that the fleet did not have.
    """
    whole = calls[calls["is_whole"]]
    decode_s = whole["duration_s"] - whole["ttft_s"].fillna(0)
    pace_s = (decode_s / (whole["output_tokens"] - 1))[(whole["output_tokens"] > 1) & (decode_s > 0)]
    costs = {"step_s": 0.9 * interpolated_percentile(pace_s, 10)}
    computed = (whole["prompt_tokens"] - whole["cached_tokens"]).clip(lower=1)
    token_s = (whole["ttft_s"] / computed)[(computed >= 0.1 * computed.max()) & (whole["ttft_s"] > 0)]
    costs["token_s"] = 0.5 * interpolated_percentile(token_s, 10) if len(token_s) else typical_cost("token_s", costs)
    for name in ("frontend_s", "frontend_token_s", "attention_s", "call_s", "context_s"):
        costs[name] = typical_cost(name, costs)
    return costs


def least_kv_tokens(observed: Observed) -> int:
    """The cache held each call, and a prefix that hit together with all that its replica had computed since."""
    calls = observed.calls[observed.calls["is_whole"]]
    least = float((calls["prompt_tokens"] + calls["output_tokens"]).max())
    if not observed.hits_are_reported:
        return int(least)
    for _, own in calls.groupby("replica"):
        written = own["prompt_tokens"] - own["cached_tokens"] + own["output_tokens"]
        ends_s = (own["start_s"] + own["duration_s"]).to_numpy()
        written_before = np.append(0, written.to_numpy().cumsum())
        own = own.assign(end_s=ends_s)
        previous_end_s = previous_in_conversation(own, "end_s")
        hit = own["cached_tokens"] >= _FULL_HIT * previous_in_conversation(own, "prompt_tokens")
        since = written_before[:-1] - written_before[np.searchsorted(own["start_s"], previous_end_s.fillna(np.inf))]
        # Calls that were sent since may still have been in the queue, so the longest distances are not trusted.
        held = (own["cached_tokens"] + since.clip(min=0))[hit]
        least = max(least, interpolated_percentile(held, 99) if len(held) else 0)
    return int(least)
