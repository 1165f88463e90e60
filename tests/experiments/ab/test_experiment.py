"""Whole A/B experiments."""

import json
import signal
import subprocess
import time
from pathlib import Path

import pytest
from support.command import COMMAND, TINY, lines, loadgen, until

BRIEF = ("smoke", "--users", 8, "--duration", "2s")
CALLS = (*TINY, "--sessions", 10, "--tool-checks", 0)


def ab(*args):
    result = loadgen("ab", *args, "--out", "out", "--json", timeout=300)
    assert result.stdout, result.stderr
    return result.status, json.loads(result.stdout)


def trials():
    runs = sorted((json.loads(f.read_text())["job"]["epoch"], f) for f in Path("out").glob("[ab]/*/run.json"))
    return [(file.parts[1], json.loads(file.read_text())) for _, file in runs]


@pytest.mark.slow
def test_a_slower_engine_exits_1_after_balanced_trials_of_the_same_work():
    status, found = ab(*BRIEF, "--trials", 3, "--b-set", "sim.cost_scale=1.4")
    assert status == 1 and found["metrics"]["tpot_p50"]["ratio"] == pytest.approx(1.4, rel=0.1)
    assert found["behaviour"]["checks"]["valid_tool_calls"] == {"base": 12, "new": 12, "verdict": "pass"}
    assert "Answer quality was not tested." in found["notes"]
    assert [(arm, run["job"]["seed"]) for arm, run in trials()] == list(zip("abbaab", [0, 0, 1, 1, 2, 2], strict=True))
    assert len({run["salt"] for _, run in trials()}) == 6 and len({str(run["job"]["fit"]) for _, run in trials()}) == 1
    assert json.loads(loadgen("compare", "out/a", "out/b", "--json").stdout) == found


@pytest.mark.parametrize(
    ("fault", "shows"),
    [
        ("failure_share=0.2", lambda found: found["metrics"]["failure_rate"]["verdict"] == "regression"),
        ("reply_share=0.5", lambda found: "shorter" in found["obstacles"][0]),
        (
            "calls_tools=false",
            lambda found: found["behaviour"]["checks"]["valid_tool_calls"]["verdict"] == "regression",
        ),
    ],
    ids=["fails", "cuts", "no tools"],
)
def test_a_broken_arm_never_passes_however_wide_the_tolerances(fault, shows):
    wide = [f"--tolerance={name}=0.9" for name in ("median", "tail", "throughput", "energy", "hit_rate")]
    status, found = ab(
        *BRIEF, "--trials", 1, "--sim", "cost_scale=0.1", *wide, "--tolerance=failures=5%", "--b-set", f"sim.{fault}"
    )
    assert status in (1, 3) and shows(found)


def test_each_arm_has_its_own_key_and_model_and_both_get_the_smaller_window(serve, monkeypatch):
    old, new = serve(key="key-of-old", models=["x", "old"]), serve(key="key-of-new", models=["x", "new"], window=2048)
    monkeypatch.setenv("NEW_KEY", "key-of-new")
    own = ("--api-key", "key-of-old", "--model", "old", "--b-set", "model=new", "--b-set", "api_key=${NEW_KEY}")
    _, found = ab(*CALLS, "--set", "prompt_tokens=4000", "--a", old.url, "--b", new.url, *own, "--trials", 1)
    assert found["differences"]["model"] == {"base": "old", "new": "new"} and not found["obstacles"]
    assert sorted(str(body["messages"][1]) for body, *_ in old.load) == sorted(
        str(body["messages"][1]) for body, *_ in new.load
    )
    files = [file for file in Path("out").rglob("*") if file.is_file()]
    assert not any(b"key-of-" in file.read_bytes() for file in files)
    assert sum(len(lines(file)) for file in files if file.name == "calls.jsonl") == len(old.posts) + len(new.posts)


@pytest.mark.slow
def test_an_interrupted_experiment_goes_on_where_it_stopped(serve):
    flags = [*TINY, "--duration", "1500ms", "--tool-checks", "0", "--trials", "2", "--target", serve().url]
    with subprocess.Popen([*COMMAND, "ab", *flags, "--out", "out"], stderr=subprocess.PIPE, text=True) as process:
        until(Path("out/b/02/events.jsonl").exists, 60)
        process.send_signal(signal.SIGINT)
        said = process.stderr.read()
    assert process.returncode == 130 and said.startswith("4 trials to run: about") and "--resume" in said
    before = trials()
    assert "--resume" in loadgen("ab", *flags, "--out", "out").stderr
    assert "settings are not those" in loadgen("ab", *flags, "--out", "out", "--resume", "--users", 2).stderr
    assert ab(*flags, "--resume")[1]["trials"] == 2
    assert trials()[:2] == before[:2] and trials()[2] != before[2] and len(trials()) == 4


def rolling(serve):
    """Two pods behind one server. After a deploy, which rewrites a file, the second takes a while to be replaced."""
    state = Path("deployed").absolute()
    state.write_text("old")
    born = {}

    def version(pod):
        name, changed = state.read_text().strip(), state.stat().st_mtime
        if name and (pod not in born or time.time() > changed + 1.5 * pod):
            born[pod] = (name, changed + pod)
        return born[pod]

    def answer(call):
        if call.body["max_tokens"] > 1:  # not a check of whether it serves
            call.server.served.append({version(0)[0], version(1)[0]})
        call.answer()

    server = serve(answer, served=[])
    for pod in (0, 1):
        version(pod)
        server.pages[f"/pod{pod}"] = lambda pod=pod: (
            f"process_start_time_seconds {version(pod)[1]}\nvllm:generation_tokens_total 1\n"
        )
    server.pages["/version"] = lambda: json.dumps({"version": version(1)[0]})
    return server, ("--target", server.url, "--metrics", f"{server.url}/pod0", "--metrics", f"{server.url}/pod1")


def test_a_trial_waits_until_every_replica_is_a_new_process(serve):
    server, flags = rolling(serve)
    _, found = ab(*CALLS, *flags, "--trials", 1, "--deploy-a", "echo v1 > deployed", "--deploy-b", "echo v2 > deployed")
    assert server.served == [{"v1"}] * 10 + [{"v2"}] * 10
    assert found["differences"]["engine version"] == {"base": "v1", "new": "v2"}


@pytest.mark.parametrize(("command", "words"), [("true", "still the old process"), ("exit 7", "status 7")])
def test_an_arm_that_was_never_redeployed_exits_3(serve, command, words):
    server, flags = rolling(serve)
    status, found = ab(
        *CALLS, *flags, "--deploy-a", "echo v1 > deployed", "--deploy-b", command, "--deploy-timeout", "6s"
    )
    assert (status, found["verdict"], len(server.served)) == (3, "inconclusive", 10) and words in found["obstacles"][0]


@pytest.mark.slow
def test_what_affinity_is_worth_on_the_simulated_fleet():
    _, found = ab(
        "smoke", "--users", 16, "--duration", "3s", "--trials", 2, "--vary", "affinity", "--sim", "replicas=4"
    )
    context = found["context"]
    assert found["metrics"]["cache_hit_rate"]["difference"] > 0.1 and "by the replica header" in found["notes"][0]
    assert context["gpu_prefill_s_per_call"]["new"] < context["gpu_prefill_s_per_call"]["base"]
    assert context["busiest_replica_share"]["new"] >= 0.25 and "holds for the load tested" in " ".join(found["notes"])


@pytest.mark.parametrize(
    ("fleet", "words"),
    [
        (["affinity=off"], ["ignores x-litellm-session-id", "replica header", "session_affinity"]),
        (["affinity=off", "one_deployment=true"], ["ignores x-litellm-session-id", "by the counters"]),
        (["replicas=1"], ["No two replicas"]),
    ],
)
def test_affinity_that_changes_nothing_has_no_verdict(fleet, words):
    status, found = ab(*BRIEF, "--vary", "affinity", *(f"--sim={each}" for each in fleet))
    assert (status, found["metrics"], trials()) == (3, {}, []) and all(word in found["obstacles"][0] for word in words)


def test_a_gateway_that_pins_by_prefix_has_no_verdict(serve):
    def by_prefix(call):
        call.answer(headers={"x-litellm-model-id": "ab"[ord(call.body["messages"][0]["content"][0]) % 2]})

    status, found = ab(*BRIEF, "--vary", "affinity", "--target", serve(by_prefix, by_prefix).url)
    assert status == 3 and "pins every call anyway" in found["obstacles"][0]


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["--a", "http://127.0.0.1:1"], "Only one arm"),
        (["--b-set", "users=3"], "same work"),
        (["--b-set", "modle=x"], "'model'"),
        (["--deploy-a", "true"], "--deploy-b"),
        (["--vary", "model"], "affinity"),
        (["--trials", "0"], "trials"),
        (["--resume"], "no experiment"),
    ],
)
def test_bad_input(args, words):
    result = loadgen("ab", *args, "--out", "out")
    assert result.status == 2 and words in result.stderr and not Path("out").exists()
