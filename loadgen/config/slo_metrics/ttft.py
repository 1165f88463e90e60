"""Time to the first token, counted from the call's first attempt."""

from loadgen.config.slo_metrics.kinds import CallMetric, CallPart

METRIC = CallMetric("ttft", CallPart.FIRST_TOKEN, seconds=lambda calls: calls["ttft_s"] + calls["retry_s"])
