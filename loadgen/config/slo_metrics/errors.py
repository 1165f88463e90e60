"""The share of calls whose last attempt failed or did not finish."""

from loadgen.config.slo_metrics.kinds import CallShareMetric

METRIC = CallShareMetric("errors", is_bad=lambda calls, succeeded: ~succeeded, counts_outages=True)
