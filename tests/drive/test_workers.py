"""Workers that join from elsewhere, and servers that go away."""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
from support.command import COMMAND, TINY, ended, lines, loadgen, measuring, run, until
from support.stack import free_port


def test_a_worker_with_no_shared_disk_gets_the_trace_and_uses_its_own_key(serve, start, tmp_path):
    server, address = serve(key="the-key-1234"), f"127.0.0.1:{free_port()}"
    Path("t.csv").write_text(
        "Timestamp,Request tokens,Response tokens\n" + "".join(f"0.{n},{50 + n},2\n" for n in range(6))
    )
    (tmp_path / "elsewhere").mkdir()
    older = [
        sys.executable,
        "-c",
        "import loadgen; loadgen.__version__ = '0.0.1'; from loadgen.drive.worker import main; main()",
    ]
    flags = ("--target", server.url, "--api-key", server.key)
    master = start("replay", "t.csv", *flags, "--remote-workers", 1, "--listen", address, "--out", "out")
    other = start(command=older, stdin=subprocess.PIPE)
    print(json.dumps({"master": ["127.0.0.1", int(address.split(":")[1])]}), file=other.stdin, flush=True)
    assert "Install one version on both" in other.stdout.readline()
    assert ended(start("worker", "--master", address, *flags, cwd="elsewhere")).status == 0
    result = ended(master)
    assert result.status == 0 and [call["planned_prompt_tokens"] for call in result.calls] == list(range(50, 56))


def test_no_key_crosses_the_channel(serve, start):
    server, address = serve(key="the-key-1234"), f"127.0.0.1:{free_port()}"
    flags = ("--target", server.url, "--api-key", server.key, "--remote-workers", 1, "--listen", address)
    master, worker = start("run", *TINY, *flags, "--out", "out"), loadgen("worker", "--master", address)
    assert worker.status == 2 and "its own key" in worker.stderr
    assert ended(master).status == 3 and not server.load


def test_a_server_process_that_is_killed_and_started_again_loses_no_record(start):
    address = f"127.0.0.1:{free_port()}"

    def fleet():
        process = start("sim", "--listen", address, "--replicas", 1)
        process.stdout.readline()
        return process

    first = fleet()
    flags = ("--users", 3, "--warmup", 0, "--duration", "10m", "--calibration", "off", "--max-failure-rate", 1)
    master = start(
        "run", "fixed", "--set", "prompt_tokens=100", "--target", f"http://{address}", *flags, "--out", "out"
    )
    until(measuring)
    first.kill()
    until(lambda: "connect_error" in Path("out/calls.jsonl").read_text())
    fleet()
    until(lambda: '"outcome":"ok"' in Path("out/calls.jsonl").read_text().rpartition("connect_error")[2])
    master.terminate()
    result = ended(master)
    assert {call["outcome"] for call in result.calls} >= {"ok", "connection_lost", "connect_error"}
    numbers = sorted(int(call["session"][1:]) for call in result.records if call["session"].startswith("s"))
    for user in range(3):  # a user's sessions are numbered in steps of three, and each is one call
        own = sorted({number for number in numbers if number % 3 == user})
        assert own == list(range(user, own[-1] + 1, 3))
    assert result.summary["calls"]["total"] == len(result.calls)


def test_a_server_that_resets_and_streams_without_end_loses_no_record(serve):
    def answer(exchange):
        if exchange.number == 3:
            exchange.begin()
            while not exchange.server.stopping.is_set():
                exchange.write(b'data: {"choices":[{"delta":{"content":"%b"}}]}\n\n' % (b"a" * 100_000))
        elif 10 <= exchange.number < 14:  # some mid-stream, and some before any answer
            exchange.begin() if exchange.number % 2 else time.sleep(0.3)
            exchange.connection.setsockopt(1, 13, b"\1\0\0\0\0\0\0\0")  # SO_LINGER of 0 sends a reset
            exchange.close_connection = True
        else:
            exchange.answer()

    result = run(*TINY, "--target", (server := serve(answer)).url, "--sessions", 24, "--users", 4)
    failures = {kind: failure["count"] for kind, failure in result.summary["calls"]["failures"].items()}
    assert failures == {"bad_response": 1, "connection_lost": 4} and len(result.calls) == len(server.load) == 24


@pytest.fixture
def hosts():
    """Four network namespaces on a bridge, which lies in the first. Each gives the prefix of its commands."""
    names = [f"loadgen-{os.getpid()}-{n}" for n in range(4)]
    if (
        not (shutil.which("ip") and shutil.which("faketime"))
        or subprocess.run(["ip", "netns", "add", names[0]]).returncode
    ):
        pytest.skip("this needs root, iproute2 and faketime")
    with ExitStack() as stack:
        for name in names:
            stack.callback(subprocess.run, ["ip", "netns", "delete", name])
        steps = [
            f"-n {names[0]} {step}"
            for step in (
                "link add hub type bridge",
                "addr add 10.77.0.1/24 dev hub",
                "link set hub up",
                "link set lo up",
            )
        ]
        for n, name in enumerate(names[1:], 2):
            steps += [f"netns add {name}", f"-n {name} link add own type veth peer name port{n} netns {names[0]}"]
            steps += [
                f"-n {names[0]} link set port{n} master hub up",
                f"-n {name} addr add 10.77.0.{n}/24 dev own",
                f"-n {name} link set own up",
            ]
        for step in steps:
            subprocess.run(["ip", *step.split()], check=True)
        yield [["ip", "netns", "exec", name] for name in names]


def spread_over(hosts, start, *flags):
    fleet = start("sim", "--listen", "10.77.0.1:4000", "--replicas", 1, command=hosts[0] + COMMAND)
    skewed = ["env", "FAKETIME_DONT_FAKE_MONOTONIC=1", "faketime", "-f", "+5s"]
    workers = [
        start("worker", "--master", "10.77.0.1:5557", command=host + skewed * (n == 0) + COMMAND)
        for n, host in enumerate(hosts[1:])
    ]
    fleet.stdout.readline()
    remote = ("--remote-workers", 3, "--listen", "10.77.0.1:5557", "--out", "out")
    return start("run", *flags, *remote, command=hosts[0] + COMMAND), workers


SESSIONS = ("smoke", "--target", "http://10.77.0.1:4000", "--users", 6)


@pytest.mark.slow
def test_three_hosts_one_with_a_wrong_clock_give_what_one_worker_does(hosts, start):
    master, _ = spread_over(hosts, start, *SESSIONS, "--sessions", 24)
    three = ended(master)
    one = ended(start("run", *SESSIONS, "--sessions", 24, "--out", "one", command=hosts[0] + COMMAND), "one")
    plans = [
        sorted((c["session"], c["agent"], c["call"], c["prompt_tokens"], c["output_tokens"]) for c in r.calls)
        for r in (one, three)
    ]
    assert three.summary["complete"] and plans[0] == plans[1]
    events = lines(Path("out/events.jsonl"))
    assert sorted(round(abs(e["clock_offset_s"])) for e in events if e["event"] == "worker") == [0, 0, 5]
    firsts = sorted(call["start_s"] for call in three.calls if call["agent"] == "main" and call["call"] == 0)
    assert firsts[5] - firsts[0] < 1
    for name, noise in (("tpot_s", 0.15), ("ttft_s", 0.3)):
        assert three.summary[name]["p50"] == pytest.approx(one.summary[name]["p50"], rel=noise)
    assert three.summary["cache"]["hit_rate"] == pytest.approx(one.summary["cache"]["hit_rate"], abs=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("fate", ["killed", "cut off"])
def test_with_a_worker_lost_the_run_ends_on_time_and_is_invalid(hosts, start, fate):
    master, workers = spread_over(hosts, start, *SESSIONS, "--duration", "10m", "--warmup", 0, "--calibration", "off")
    until(measuring, 90)
    written = Path("out/calls.jsonl").read_text()
    if fate == "killed":
        for process in [*workers[1].children(), workers[1]]:
            process.kill()
    else:
        subprocess.run([*hosts[0], "ip", "link", "set", "port4", "down"], check=True)
    result = ended(master)
    assert result.status == 3 and "a worker was lost" in result.summary["invalid_reasons"][0] and result.calls
    assert result.summary["window"]["seconds"] < 30 and Path("out/calls.jsonl").read_text().startswith(written)


def test_a_worker_that_is_told_to_stop_makes_the_run_invalid(serve, start):
    address = f"127.0.0.1:{free_port()}"
    flags = ("--target", serve().url, "--warmup", 0, "--remote-workers", 1, "--listen", address, "--out", "out")
    master, worker = start("run", *TINY, *flags), start("worker", "--master", address)
    until(measuring)
    worker.terminate()
    assert "a worker was stopped" in ended(master).summary["invalid_reasons"][0]
