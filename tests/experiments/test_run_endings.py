"""Runs that are interrupted, killed, starved, or short of files or disk. These are ordinary processes, not forks."""

import resource
import signal
import time
from pathlib import Path

import psutil
import pytest
from support.command import TINY, assert_refused, ended, invoke, run, until

ENDLESS = ("smoke", "--duration", "1h", "--warmup", 0, "--calibration", "off", "--sim", "cost_scale=0.1")


def measured_calls():
    file = Path("out/calls.jsonl")
    return file.read_text().count('"measured":true') if file.exists() else 0


@pytest.fixture
def running(start):
    """A run on the simulated fleet that has recorded some calls."""
    process = start("run", *ENDLESS, "--out", "out")
    until(lambda: measured_calls() > 10)
    return process


def children_by_module(process):
    return {child.cmdline()[-1]: child for child in process.children()}


def has_ended(child):
    try:
        return child.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def assert_readable_but_incomplete(reason):
    result = invoke("report", "out", "--json")
    summary = result.json
    assert result.status == 3
    assert not summary["valid"]
    assert not summary["complete"]
    assert reason in summary["invalid_reasons"][0]
    assert summary["calls"]["ok"] > 10


@pytest.mark.parametrize(
    ("number", "status", "reason"),
    [(signal.SIGINT, 130, "interrupted"), (signal.SIGKILL, -9, "killed")],
)
def test_a_signal_ends_every_process_and_leaves_a_readable_run(running, number, status, reason):
    children = running.children()
    assert len(children) == 4
    running.send_signal(number)
    assert ended(running).status == status
    until(lambda: all(map(has_ended, children)))
    assert_readable_but_incomplete(reason)


@pytest.mark.parametrize(("module", "reason"), [("worker", "worker was lost"), ("master", "stop short")])
def test_a_lost_process_ends_the_run_as_invalid(running, module, reason):
    children = children_by_module(running)
    children[f"loadgen.drive.{module}"].kill()
    assert ended(running).status == 3
    until(lambda: all(map(has_ended, children.values())))
    assert_readable_but_incomplete(reason)


def test_a_starved_worker_makes_the_run_invalid_and_sigterm_ends_it_as_ctrl_c_does(running):
    """It is let run only until it has recorded another call. A slower machine starves it more."""
    children = children_by_module(running)
    worker = children["loadgen.drive.worker"]
    for _ in range(8):
        worker.suspend()
        time.sleep(0.4)
        calls_before = measured_calls()
        worker.resume()
        until(lambda calls_before=calls_before: measured_calls() > calls_before)
    running.terminate()
    result = ended(running)
    assert result.status == 130
    assert "client was the bottleneck" in result.summary["invalid_reasons"][1]
    until(lambda: all(map(has_ended, children.values())))
    assert_readable_but_incomplete("interrupted")


def limit(kind, soft, hard):
    return lambda: resource.setrlimit(kind, (soft, hard))


@pytest.mark.slow
def test_a_full_disk_stops_the_run_and_keeps_its_calls():
    result = run(*ENDLESS, "--sample-interval", 60, preexec_fn=limit(resource.RLIMIT_FSIZE, 90_000, 90_000))
    assert result.status == 3
    assert "could not be written" in result.stdout
    assert_readable_but_incomplete("incomplete")


MANY_CONNECTIONS = (*TINY, "--users", 500, "--sessions", 500, "--sim", "cost_scale=10")


def test_a_file_limit_that_cannot_be_raised_is_refused_before_the_run():
    assert_refused(run(*MANY_CONNECTIONS, preexec_fn=limit(resource.RLIMIT_NOFILE, 256, 256)), "ulimit -n")


@pytest.mark.slow
def test_a_low_file_limit_is_raised():
    result = run(*MANY_CONNECTIONS, preexec_fn=limit(resource.RLIMIT_NOFILE, 256, 4096))
    assert result.summary["calls"]["ok"] == 500
