"""The master's decisions, on a clock that the test moves."""

import json
from collections import Counter

import orjson
import pytest
from support.drive import make_call, make_job

from loadgen import __version__
from loadgen.drive import messages
from loadgen.drive.coordinator import HALT_S, LOCAL_JOIN_S, SILENT_S, Coordinator
from loadgen.net.endpoint import Endpoint
from loadgen.protocols.outcome import Outcome
from loadgen.store.drive_orders import Briefing, MasterOrder
from loadgen.store.drive_status import MasterFinished, RunPhase
from loadgen.store.events import read_events
from loadgen.store.stop import INTERRUPTION

READY = messages.Ready(0.0, 0.0, "http://fleet", None)


class Master:
    def __init__(self, path, remote_workers=0, **job_changes):
        self.path = path
        self.now_s = 0.0
        self.sent = {}  # the last message, by worker
        self.statuses = []
        briefing = Briefing.of(Endpoint.parse("http://fleet", "--target"), {})
        job = make_job(workers=2, **job_changes)
        order = MasterOrder(job, briefing, str(path), ("127.0.0.1", 0), remote_workers=remote_workers)
        self.coordinator = Coordinator(order, lambda: self.now_s, self.sent.__setitem__, self.statuses.append)

    def hear(self, message, workers="ab"):
        for worker in workers:
            self.coordinator.receive(worker, message)

    def start_load(self):
        for message in (messages.Hello(__version__), READY, messages.Primed()):
            self.hear(message)
        return self

    def phase_at(self, now_s):
        self.now_s = now_s
        return self.coordinator.progress().phase

    @property
    def log(self):
        return read_events(self.path, Counter())


def records(*calls):
    return messages.Records(orjson.dumps(calls), b"", [], in_flight=3)


def test_the_load_starts_only_when_every_worker_has_primed(tmp_path):
    master = Master(tmp_path, warmup_s=2, duration_s=10)
    master.hear(messages.Hello(__version__))
    assert [welcome.worker for welcome in master.sent.values()] == [0, 1]
    master.hear(READY)
    master.hear(messages.Primed(), "a")
    assert master.sent["a"] == messages.StartPriming()
    master.hear(messages.Primed(), "b")
    assert master.sent["a"] == messages.StartLoad(0.05, 2.05, 12.05)
    assert master.log.window.end_s == 12.05


def test_the_phases_follow_the_clock(tmp_path):
    master = Master(tmp_path, remote_workers=2, warmup_s=2, duration_s=10)
    assert master.coordinator.progress().phase_label == "0 of 2 workers"
    master.start_load()
    assert [master.phase_at(now_s) for now_s in (1, 3, 13)] == [RunPhase.WARMUP, RunPhase.MEASURING, RunPhase.DRAINING]


@pytest.mark.parametrize(
    ("version", "reason"), [("0.0.1", "Install one version on both"), (__version__, "already has its 2 workers")]
)
def test_a_worker_that_cannot_take_part_is_refused(tmp_path, version, reason):
    master = Master(tmp_path).start_load()
    master.hear(messages.Hello(version), "c")
    assert reason in master.sent["c"].reason
    assert reason in master.statuses[0].text
    assert not master.coordinator.knows("c")


def test_records_are_written_counted_and_acknowledged(tmp_path):
    master = Master(tmp_path).start_load()
    good = make_call(outcome=Outcome.OK, prompt_tokens=100, cached_tokens=25, ttft_s=0.1)
    master.hear(records(good, make_call(outcome=Outcome.RESENT), make_call(outcome=Outcome.TIMEOUT)), "a")
    assert master.sent["a"] == messages.Written()
    totals = master.coordinator.progress().totals
    assert (totals.ok, totals.failed, totals.cache_hit_rate) == (1, 1, 0.25)
    assert sum(totals.ttft.counts) == 1
    master.hear(messages.Done())
    assert not master.coordinator.expects_records()
    master.coordinator.finish()
    lines = (tmp_path / "calls.jsonl").read_text().splitlines()
    assert [json.loads(line)["outcome"] for line in lines] == ["ok", "resent", "timeout"]
    assert master.log.finished.calls == 2
    assert master.statuses == [MasterFinished(None)]


def test_a_silent_worker_stops_the_run_and_is_not_waited_for(tmp_path):
    master = Master(tmp_path).start_load()
    master.now_s = SILENT_S + 1
    master.hear(records(), "a")
    master.coordinator.check_workers()
    assert master.log.stopped.stop.reason == "a worker was lost"
    assert master.sent["a"] == messages.Halt()
    assert master.coordinator.expects_records()
    master.hear(messages.Done(), "a")
    assert not master.coordinator.expects_records()


def test_a_worker_that_never_joins_stops_the_run(tmp_path):
    master = Master(tmp_path)
    master.now_s = LOCAL_JOIN_S + 1
    master.coordinator.check_workers()
    assert master.log.stopped.stop.reason == "a worker did not start"


def test_after_a_stop_the_workers_have_a_few_seconds(tmp_path):
    master = Master(tmp_path).start_load()
    master.coordinator.stop(INTERRUPTION)
    assert master.coordinator.expects_records()
    master.now_s = HALT_S + 1
    assert not master.coordinator.expects_records()
