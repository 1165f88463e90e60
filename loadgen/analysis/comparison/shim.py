"""TRANSITIONAL"""

from typing import Any

from loadgen.analysis.comparison.metric import Difference, Metric, MetricName, Verdict
from loadgen.analysis.comparison.result import Comparison


def typed(stored: dict[str, Any], **more: Any) -> Comparison:
    metrics = {}
    for name, metric in stored["metrics"].items():
        points = {key: metric.pop(key) for key in list(metric) if key.startswith("difference")}
        metrics[MetricName(name)] = Metric(**metric, points=Difference(**points) if points else None)
    values: dict[str, Any] = stored | {"metrics": metrics, "verdict": Verdict(stored["verdict"])} | more
    return Comparison(**values)
