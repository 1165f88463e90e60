"""What must hold for every server in the list, and telling them apart."""

import pytest
from prometheus_client.samples import Sample

from loadgen.servers.registry import DEFAULT_GATEWAY, SERVER_OF_SERIES, SERVERS, engine_named, gateway_of


@pytest.mark.parametrize("server", SERVERS, ids=lambda server: server.name)
def test_each_server_reads_every_metric_that_it_names_and_shares_none(server):
    (metrics,) = server.read_metrics([Sample(name, {}, 1.0) for name in set(server.series_names)])
    assert metrics.values.keys() >= server.metrics.keys()
    assert all(SERVER_OF_SERIES[name] is server for name in server.series_names)


def test_nothing_is_assumed_of_an_unknown_engine():
    assert engine_named("vllm").counts_tokens_live
    assert not engine_named("another").counts_tokens_live
    assert not engine_named(None).omits_zero_cached_tokens


def test_a_gateway_is_known_by_its_headers():
    assert gateway_of({"x-litellm-call-id": "1"}) is DEFAULT_GATEWAY
    assert gateway_of({"server": "uvicorn"}) is None
