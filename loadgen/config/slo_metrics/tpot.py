"""Time per output token, after the first."""

from loadgen.config.slo_metrics.kinds import CallMetric, CallPart

METRIC = CallMetric("tpot", CallPart.DECODE, seconds=lambda calls: calls["tpot_s"])
