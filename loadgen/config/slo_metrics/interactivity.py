"""The tokens per second that one user sees: one over TPOT."""

from loadgen.config.slo_metrics.kinds import CallMetric, CallPart

METRIC = CallMetric("interactivity", CallPart.DECODE, seconds=lambda calls: calls["tpot_s"], as_speed=True)
