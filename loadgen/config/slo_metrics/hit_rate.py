"""The share of prompt tokens that the prefix cache held."""

from loadgen.config.slo_metrics.kinds import TokenShareMetric

METRIC = TokenShareMetric(
    "hit_rate",
    part_column="cached_tokens",
    whole_column="prompt_tokens",
    at_most=False,
    if_unknown="some calls have no usable count of cached tokens",
)
