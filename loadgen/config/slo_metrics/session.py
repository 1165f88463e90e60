"""From a session's first call to the end of its last, with every pause."""

from loadgen.config.slo_metrics.kinds import Span, SpanMetric

METRIC = SpanMetric("session", Span.SESSION)
