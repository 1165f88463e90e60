import pytest
from support.synthetic import Synthetic

from loadgen.analysis.client.host import saturated_host_cpu_share
from loadgen.store.run import load


@pytest.mark.parametrize(
    ("target", "shares", "expected"),
    [
        ("http://127.0.0.1:8000/v1", [1.0, 0.9], 0.95),
        ("http://localhost:8000/v1", [1.0], 1.0),
        ("http://[::1]:8000/v1", [1.0], 1.0),
        ("http://127.0.0.1:8000/v1", [1.0, 0.5], None),
        ("http://127.0.0.1:8000/v1", [None], None),  # as release 0.1 recorded it
        ("https://gateway.example/v1", [1.0], None),
    ],
)
def test_a_saturated_host_counts_only_where_the_fleet_is_on_it(target, shares, expected):
    run = Synthetic().add_call()
    run.add_event("worker", 0, worker=0, clock_offset_s=0, clock_error_s=0, target=target, proxy=None)
    for at_s, share in enumerate(shares):
        run.add_event("client", at_s, worker=0, span_s=1, max_lag_s=None, host_cpu_share=share)
    assert saturated_host_cpu_share(load(run.write("run"))) == pytest.approx(expected)
