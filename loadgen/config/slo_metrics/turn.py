"""From a user's message to the end of the last reply to it, with the tools and subagents between."""

from loadgen.config.slo_metrics.kinds import Span, SpanMetric

METRIC = SpanMetric("turn", Span.TURN)
