"""Runs that are interrupted, killed, starved, or short of files or disk."""

import json
import resource
import signal
import subprocess
import time
from pathlib import Path

import psutil
import pytest
from support.command import COMMAND, TINY, Result, loadgen, run, until


@pytest.fixture
def running():
    """A long run on the simulated fleet that has recorded some calls, and its child processes by module."""
    process = subprocess.Popen(
        [*COMMAND, "run", "smoke", "--duration", "100s", "--warmup=0", "--calibration=off", "--out", "out"],
        stdout=subprocess.DEVNULL,
    )
    calls = Path("out/calls.jsonl")
    until(lambda: calls.exists() and calls.read_text().count('"measured":true') > 10)
    children = {child.cmdline()[-1]: child for child in psutil.Process(process.pid).children()}
    yield process, children
    process.kill()
    process.wait()


def ended(child):
    try:
        return child.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def check_incomplete(reason):
    result = loadgen("report", "out", "--json")
    summary = json.loads(result.stdout)
    assert (result.status, summary["valid"], summary["complete"]) == (3, False, False)
    assert reason in summary["invalid_reasons"][0] and summary["calls"]["ok"] > 10


@pytest.mark.parametrize(
    ("number", "status", "reason"),
    [(signal.SIGINT, 130, "interrupted"), (signal.SIGTERM, 130, "interrupted"), (signal.SIGKILL, -9, "killed")],
)
def test_a_signal_ends_every_process_and_leaves_a_readable_run(running, number, status, reason):
    process, children = running
    process.send_signal(number)
    assert process.wait(30) == status and len(children) == 4
    until(lambda: all(map(ended, children.values())), 15)
    check_incomplete(reason)


@pytest.mark.parametrize(("module", "reason"), [("worker", "worker was lost"), ("master", "stop short")])
def test_a_lost_process_ends_the_run_as_invalid(running, module, reason):
    process, children = running
    children[f"loadgen.drive.{module}"].kill()
    assert process.wait(30) == 3
    until(lambda: all(map(ended, children.values())), 15)
    check_incomplete(reason)


def test_a_starved_worker_makes_the_run_invalid(running):
    process, children = running
    for _ in range(8):
        children["loadgen.drive.worker"].suspend()
        time.sleep(0.4)
        children["loadgen.drive.worker"].resume()
        time.sleep(0.1)
    process.terminate()
    process.wait(30)
    assert "client was the bottleneck" in Result(0, "", "", Path("out")).summary["invalid_reasons"][1]


def limited(kind, soft, hard):
    return {"preexec_fn": lambda: resource.setrlimit(kind, (soft, hard))}


def test_a_full_disk_stops_the_run_and_keeps_its_calls():
    flags = ("--duration", "100s", "--warmup", 0, "--calibration", "off", "--sim", "cost_scale=0.1")
    result = run("smoke", *flags, **limited(resource.RLIMIT_FSIZE, 90_000, 90_000))
    assert result.status == 3 and "could not be written" in result.stdout
    check_incomplete("incomplete")


@pytest.mark.slow
def test_a_low_file_limit_is_raised_or_refused_before_the_run():
    flags = (*TINY, "--users", 500, "--sessions", 500, "--sim", "cost_scale=10")
    refused = run(*flags, **limited(resource.RLIMIT_NOFILE, 256, 256))
    assert refused.status == 2 and "ulimit -n" in refused.stderr and not refused.folder.exists()
    assert run(*flags, **limited(resource.RLIMIT_NOFILE, 256, 4096)).summary["calls"]["ok"] == 500
