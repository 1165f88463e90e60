"""The metrics that an SLO can limit. To add one, write a module here with a `METRIC`, and list it below."""

from importlib import import_module

from loadgen.config.slo_metrics.kinds import SloMetric

_MODULES = (
    "ttft",
    "tpot",
    "turn",
    "session",
    "interactivity",
    "errors",
    "hit_rate",
)
_LISTED: list[SloMetric] = [import_module(f"{__name__}.{module}").METRIC for module in _MODULES]
METRICS = {metric.name: metric for metric in _LISTED}
