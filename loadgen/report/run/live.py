"""TRANSITIONAL. A run's figures so far as Prometheus metrics, so that it shows beside the fleet."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate
from typing import Any

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from loadgen.net.address import listen_address

_TOKENS = {"prompt": "all_prompt_tokens", "cached": "cached_tokens", "output": "output_tokens"}


class _Live(Collector):
    def __init__(self, description: dict[str, Any], state: dict[str, Any]) -> None:
        self._state = state
        self._labels = {
            "workload": description["job"]["workload"]["name"],
            "simulated": str(description["simulated"]).lower(),
        }

    def collect(self) -> Iterator[Metric]:
        if not (state := dict(self._state)):
            return
        names, labels = list(self._labels), list(self._labels.values())
        flying = GaugeMetricFamily("loadgen_calls_in_flight", "Calls sent and not yet ended.", labels=[*names, "phase"])
        flying.add_metric([*labels, state["phase"]], state["in_flight"])
        calls = CounterMetricFamily("loadgen_calls", "Attempts that have ended.", labels=[*names, "outcome"])
        for outcome, count in ({"ok": 0} | state["outcomes"]).items():
            calls.add_metric([*labels, outcome], count)
        tokens = CounterMetricFamily("loadgen_tokens", "As the server's usage gave them.", labels=[*names, "kind"])
        for kind in (kind for kind, name in _TOKENS.items() if name in state):
            tokens.add_metric([*labels, kind], state[_TOKENS[kind]])
        yield from (flying, calls, tokens)
        for name, counts in state["buckets"].items():
            times = HistogramMetricFamily(f"loadgen_{name}econds", "Of calls that succeeded.", labels=names)
            buckets = zip([*map(str, state["bounds_s"]), "+Inf"], accumulate(counts), strict=True)
            times.add_metric(labels, list(buckets), state["sums"][name])
            yield times


@contextmanager
def live_metrics(address: str, description: dict[str, Any], state: dict[str, Any]) -> Iterator[None]:
    """Serves `state`, which the caller keeps up to date."""
    (host, port), registry = listen_address(address, "--prometheus"), CollectorRegistry()
    registry.register(_Live(description, state))
    server, _ = start_http_server(port, host, registry)
    try:
        yield
    finally:
        server.shutdown()
        server.server_close()
