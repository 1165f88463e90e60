"""Workers in network namespaces of their own. test_worker.py and test_coordinator.py have the quick tests."""

import os
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest
from support.command import COMMAND, ended, lines, measuring, until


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
    prefixes = [hosts[1] + skewed, *hosts[2:]]
    workers = [start("worker", "--master", "10.77.0.1:5557", command=prefix + COMMAND) for prefix in prefixes]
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
    assert three.summary["complete"]
    assert plans[0] == plans[1]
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
    assert result.status == 3
    assert "a worker was lost" in result.summary["invalid_reasons"][0]
    assert result.calls
    assert result.summary["window"]["seconds"] < 30
    assert Path("out/calls.jsonl").read_text().startswith(written)
