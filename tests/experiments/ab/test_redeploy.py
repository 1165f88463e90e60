"""A trial waits until the deploy command has replaced every replica."""

import json
from pathlib import Path

import pytest
from support.command import TINY, invoke

from loadgen.experiments.ab import redeploy

SCRAPES_UNTIL_REPLACED = [0, 4]  # for each pod, after a deploy


class Clock:
    """Time passes only in sleep, and at once."""

    now_s = 0.0

    def monotonic(self):
        return self.now_s

    def sleep(self, seconds):
        self.now_s += seconds


@pytest.fixture(autouse=True)
def _virtual_time(monkeypatch):
    monkeypatch.setattr(redeploy, "time", Clock())


class RollingFleet:
    """Two pods behind one server. A deploy rewrites the file `deployed`, and the second pod takes a while to follow."""

    def __init__(self, serve):
        self._deployed = Path("deployed").absolute()
        self._deployed.write_text("0")
        self._versions = [0, 0]
        self._scrapes_behind = [0, 0]
        self.versions_at_each_call = []
        pages = {
            "/pod0": lambda: self._metrics(0),
            "/pod1": lambda: self._metrics(1),
            "/version": lambda: json.dumps({"version": f"v{self._versions[1]}"}),
        }
        url = serve(self._answer, pages=pages).url
        self.flags = ("--target", url, "--metrics", f"{url}/pod0", "--metrics", f"{url}/pod1")

    def _metrics(self, pod):
        wanted = int(self._deployed.read_text())
        if self._versions[pod] != wanted:
            self._scrapes_behind[pod] += 1
            if self._scrapes_behind[pod] > SCRAPES_UNTIL_REPLACED[pod]:
                self._versions[pod] = wanted
                self._scrapes_behind[pod] = 0
        started = 1000 + 10 * self._versions[pod] + pod
        return f"process_start_time_seconds {started}\nvllm:generation_tokens_total 1\n"

    def _answer(self, call):
        is_load = call.body["max_tokens"] > 1  # and not a check of whether it serves
        if is_load:
            self.versions_at_each_call.append(list(self._versions))
        call.answer()


def ab(fleet, deploy_b):
    work = (*TINY, "--sessions", 10, "--tool-checks", 0, "--trials", 1)
    deploys = ("--deploy-a", "echo 1 > deployed", "--deploy-b", deploy_b, "--deploy-timeout", "20s")
    return invoke("ab", *work, *fleet.flags, *deploys, "--out", "out", "--json")


def test_a_trial_waits_until_every_replica_is_a_new_process(serve):
    fleet = RollingFleet(serve)
    result = ab(fleet, "echo 2 > deployed")
    assert fleet.versions_at_each_call == [[1, 1]] * 10 + [[2, 2]] * 10
    assert result.json["differences"]["engine version"] == {"base": "v1", "new": "v2"}


@pytest.mark.parametrize(("command", "words"), [("true", "still the old process"), ("exit 7", "status 7")])
def test_an_arm_that_was_never_redeployed_exits_3(serve, scripted_runs, command, words):
    result = ab(RollingFleet(serve), command)
    assert result.status == 3
    assert result.json["verdict"] == "inconclusive"
    assert words in result.json["obstacles"][0]
    assert scripted_runs.folders == ["a/01"]
