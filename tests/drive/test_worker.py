"""Workers that join a run by themselves, and a server that goes away."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from support.command import TINY, ended, lines, loadgen, measuring, run, until
from support.stack import free_port

OLDER_WORKER = "import loadgen; loadgen.__version__ = '0.0.1'; from loadgen.drive.worker import main; main()"


@pytest.fixture
def address():
    return f"127.0.0.1:{free_port()}"


def one_remote_worker(address):
    return ("--remote-workers", 1, "--listen", address)


def test_a_worker_with_no_shared_disk_gets_the_trace_and_uses_its_own_key(serve, start, address):
    server = serve(key="the-key-1234")
    rows = "".join(f"0.{number},{50 + number},2\n" for number in range(6))
    Path("t.csv").write_text(f"Timestamp,Request tokens,Response tokens\n{rows}")
    Path("elsewhere").mkdir()
    target = ("--target", server.url, "--api-key", server.key)
    master = start("replay", "t.csv", *target, *one_remote_worker(address), "--out", "out")

    older = start(command=[sys.executable, "-c", OLDER_WORKER], stdin=subprocess.PIPE)
    host, port = address.split(":")
    print(json.dumps({"master": [host, int(port)]}), file=older.stdin, flush=True)
    assert "Install one version on both" in older.stdout.readline()

    assert ended(start("worker", "--master", address, *target, cwd="elsewhere")).status == 0
    result = ended(master)
    assert result.summary["complete"]
    assert sorted(call["planned_prompt_tokens"] for call in result.calls) == list(range(50, 56))


def test_no_key_crosses_the_channel(serve, start, address):
    server = serve(key="the-key-1234")
    target = ("--target", server.url, "--api-key", server.key)
    master = start("run", *TINY, *target, *one_remote_worker(address), "--out", "out")
    worker = loadgen("worker", "--master", address)
    assert worker.status == 2
    assert "its own key" in worker.stderr
    assert ended(master).status == 3
    assert not server.load


def test_case_65_a_worker_with_another_target_is_recorded_and_warned_of(serve, start, address):
    ours = serve()
    other = serve()
    start("worker", "--master", address, "--target", other.url.replace("//", "//ann:secret@") + "?key=secret")
    load = ("--sessions", 4, "--users", 2, "--workers", 1)
    result = run(*TINY, "--target", ours.url, *load, *one_remote_worker(address))
    targets = {event["target"] for event in lines(Path("out/events.jsonl")) if event["event"] == "worker"}
    assert targets == {f"{server.url}/v1/chat/completions" for server in (ours, other)}
    assert result.warned("sent calls to") == 1
    assert result.warned(f"sent calls to {other.url}/") == 1


def test_a_worker_that_is_told_to_stop_makes_the_run_invalid(serve, start, address):
    load = ("--users", 1, "--warmup", 0, "--duration", "10m")
    master = start("run", *TINY, "--target", serve().url, *load, *one_remote_worker(address), "--out", "out")
    worker = start("worker", "--master", address)
    until(measuring, 90)
    worker.terminate()
    assert "a worker was stopped" in ended(master).summary["invalid_reasons"][0]


@pytest.mark.slow
def test_a_server_process_that_is_killed_and_started_again_loses_no_record(start, address):
    def start_fleet():
        fleet = start("sim", "--listen", address, "--replicas", 1)
        fleet.stdout.readline()
        return fleet

    def records():
        return Path("out/calls.jsonl").read_text()

    fleet = start_fleet()
    load = ("--users", 3, "--warmup", 0, "--duration", "10m", "--calibration", "off", "--max-failure-rate", 1)
    target = f"http://{address}"
    master = start("run", "fixed", "--set", "prompt_tokens=100", "--target", target, *load, "--out", "out")
    until(measuring, 90)
    fleet.kill()
    until(lambda: "connect_error" in records())
    start_fleet()
    until(lambda: '"outcome":"ok"' in records().rpartition("connect_error")[2])
    master.terminate()

    result = ended(master)
    assert {call["outcome"] for call in result.calls} >= {"ok", "connect_error"}
    assert result.summary["calls"]["total"] == len(result.calls)
    numbers = {int(call["session"][1:]) for call in result.records if call["session"].startswith("s")}
    for user in range(3):  # a user's sessions are numbered in steps of three, and each is one call
        own = sorted(number for number in numbers if number % 3 == user)
        assert own == list(range(user, user + 3 * len(own), 3))


def test_a_worker_joins_each_trial_of_an_experiment_with_the_target_of_its_arm_and_is_dismissed(serve, start, address):
    base = serve()
    new = serve()
    worker = start("worker", "--master", address, "--target", new.url, "--target", base.url)
    work = (*TINY, "--sessions", 4, "--users", 2, "--trials", 1, "--tool-checks", 0, "--workers", 0)
    loadgen("ab", *work, "--a", base.url, "--b", new.url, *one_remote_worker(address), "--out", "out")
    assert ended(worker).status == 0
    for arm, server in (("a", base), ("b", new)):
        (joined,) = (event for event in lines(Path(f"out/{arm}/01/events.jsonl")) if event["event"] == "worker")
        assert joined["target"].startswith(server.url)


def test_a_worker_with_one_target_does_not_send_the_other_arm_there(serve, start, address):
    new = serve()
    worker = start("worker", "--master", address, "--target", new.url)
    work = (*TINY, "--sessions", 4, "--tool-checks", 0, "--workers", 0)
    start("ab", *work, "--a", serve().url, "--b", new.url, *one_remote_worker(address), "--out", "out")
    result = ended(worker)
    assert result.status == 2
    assert "a --target for each arm" in result.stderr


@pytest.mark.slow
def test_a_worker_joins_each_level_of_a_sweep(serve, start, address):
    worker = start("worker", "--master", address)
    levels = ("--levels", "1,2", "--duration", "2s", "--max-duration", "2s", "--slo", "ttft.p50<5s", "--workers", 0)
    result = loadgen("sweep", *TINY, "--target", serve().url, *levels, *one_remote_worker(address), "--json")
    assert [level["load"] for level in result.json["levels"]] == [1, 2]
    assert ended(worker).status == 0
