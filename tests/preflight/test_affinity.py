"""The proof that a session id changes where calls go."""

from collections import Counter
from itertools import cycle

import pytest

from loadgen.preflight.affinity import prove_affinity
from loadgen.preflight.engine_observer import EngineObserver, Unproven
from loadgen.preflight.options import ProbeOptions, TargetOptions, TelemetryOptions


class Gateway:
    """Two replicas, used in turn. `pin_by` gives what a call has in common with those that share its replica."""

    def __init__(self, pin_by, names_replica=True):
        self.pin_by = pin_by
        self.names_replica = names_replica
        self.turns = cycle(["0", "1"])
        self.pinned = {}
        self.served = Counter({"0": 0, "1": 0})

    def answer(self, call):
        key = self.pin_by(call)
        if key not in self.pinned:
            self.pinned[key] = next(self.turns)
        replica = self.pinned[key]
        self.served[replica] += 1
        call.answer(headers={"x-litellm-model-id": replica} if self.names_replica else {}, gap_s=0)

    def page(self):
        return "".join(f'vllm:generation_tokens_total{{engine="{name}"}} {n}\n' for name, n in self.served.items())


def by_session(call):
    return call.session


def prove(server, folder):
    with EngineObserver(TargetOptions(), ProbeOptions(), TelemetryOptions(), server.url, folder) as observer:
        return prove_affinity(observer)


@pytest.mark.parametrize(("names_replica", "evidence"), [(True, "the replica header"), (False, "the counters")])
def test_a_gateway_that_pins_by_session_is_proven(serve, tmp_path, names_replica, evidence):
    gateway = Gateway(by_session, names_replica)
    server = serve(gateway.answer, gateway.answer, pages={"/metrics": gateway.page})
    assert prove(server, tmp_path) == (
        f"The arms differ: by {evidence}, 100% of test calls stayed on their replica with a session id and 0% without."
    )
    assert len((tmp_path / "calls.jsonl").read_text().splitlines()) == len(server.posts)


@pytest.mark.parametrize(
    ("gateway", "message"),
    [
        (Gateway(lambda call: object()), "ignores x-litellm-session-id"),
        (Gateway(lambda call: call.body["messages"][0]["content"]), "pins every call anyway"),
        (Gateway(by_session, names_replica=False), "No two replicas could be told apart"),
    ],
)
def test_otherwise_the_reason_is_given(serve, tmp_path, gateway, message):
    with pytest.raises(Unproven, match=message):
        prove(serve(gateway.answer, gateway.answer), tmp_path)
