"""Nothing here is contacted."""

from dataclasses import replace

from loadgen.drive.destination import choose_endpoint
from loadgen.net.endpoint import Endpoint
from loadgen.store.drive_orders import Briefing, WorkerOrder

MASTER = ("127.0.0.1", 5557)
RUNS_PROXY = "http://127.0.0.1:1"
WITH_KEY = Endpoint("127.0.0.1", 4000, False, "/v1/chat/completions", headers={"authorization": "Bearer key"})


def chosen(tls, runs_proxy=RUNS_PROXY, own_proxy=None):
    target = replace(WITH_KEY, tls=tls)
    return choose_endpoint(WorkerOrder(MASTER, target, proxy=own_proxy), Briefing.of(target.through(runs_proxy), {}))


def test_case_52_the_master_cannot_route_a_workers_key_or_lend_it_a_password():
    assert "would see this worker's key" in chosen(tls=False).advice
    assert "takes a user and a password" in chosen(tls=True, runs_proxy="http://ann:secret@127.0.0.1:1").advice
    assert chosen(tls=True).proxy == RUNS_PROXY
    assert chosen(tls=False, own_proxy="http://127.0.0.1:2").proxy == "http://127.0.0.1:2"


def test_a_worker_without_what_the_run_sends_is_refused():
    briefing = Briefing.of(replace(WITH_KEY, query="key=secret"), {})
    assert "The run sends a query, authorization." in choose_endpoint(WorkerOrder(MASTER), briefing).advice
