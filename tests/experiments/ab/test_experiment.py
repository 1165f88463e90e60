"""Whole A/B experiments. Those with `scripted_runs` send nothing, and their figures are exact."""

import json
import threading
from pathlib import Path

import pytest
from support.command import TINY, interrupted_at, invoke, lines
from support.flags import each_with

from loadgen.experiments.ab import outlook
from loadgen.store.stop import INTERRUPTION, Stop, StopCause

SCRIPTED = ("fixed", "--duration", 60, "--trials", 2, "--b-set", "tag=new")
TEN_CALLS = (*TINY, "--sessions", 10, "--tool-checks", 0)
TIMED = ("smoke", "--users", 8, "--duration", "2s")


def ab(*args):
    return invoke("ab", *args, "--out", "out", "--json")


def stored_trials():
    """The run.json of each, by its folder, in the order that they ran."""
    trials = {
        f"{file.parts[1]}/{file.parts[2]}": json.loads(file.read_text()) for file in Path().glob("out/?/*/run.json")
    }
    return dict(sorted(trials.items(), key=lambda item: item[1]["job"]["epoch"]))


def done():
    return json.loads(Path("out/experiment.json").read_text())["done"]


def new_arm_decodes_in(tpot_s):
    """The base arm takes 10 ms a token."""
    return lambda settings: {"tpot_s": tpot_s if settings.tag == "new" else 0.01}


def test_a_slower_arm_exits_1_and_its_folder_gives_the_same_verdict(scripted_runs):
    scripted_runs.calls = new_arm_decodes_in(0.014)
    result = ab(*SCRIPTED)
    assert result.status == 1
    assert result.json["verdict"] == "regression"
    assert result.json["metrics"]["tpot_p50"]["ratio"] == pytest.approx(1.4)
    compared = invoke("compare", "out/a", "out/b", "--json")
    assert compared.status == 1
    assert compared.json == result.json


def test_an_arm_that_is_slower_within_the_tolerance_passes(scripted_runs):
    scripted_runs.calls = new_arm_decodes_in(0.0102)
    result = ab(*SCRIPTED, "--trials", 3)
    assert result.status == 0
    assert result.json["verdict"] == "pass"


def test_trials_alternate_and_each_pair_does_the_same_work(scripted_runs):
    scripted_runs.stops = {5: INTERRUPTION}  # the last trial: no verdict is needed here
    ab(*SCRIPTED, "--trials", 3)
    plans = scripted_runs.plans
    assert scripted_runs.folders == ["a/01", "b/01", "b/02", "a/02", "a/03", "b/03"]
    assert [plan.settings.seed for plan in plans] == [0, 0, 1, 1, 2, 2]
    assert [plan.tool_checks for plan in plans] == [12, 12, 0, 0, 0, 0]
    assert plans[0].scaling is None
    assert plans[1].scaling is not None
    assert all(plan.scaling == plans[1].scaling for plan in plans[1:])


def test_an_interrupted_experiment_goes_on_where_it_stopped(scripted_runs):
    scripted_runs.calls = new_arm_decodes_in(0.014)
    scripted_runs.stops = {2: INTERRUPTION}
    interrupted = ab(*SCRIPTED)
    assert interrupted.status == 130
    assert interrupted.stderr.startswith("4 trials to run: about")
    assert "repeat the command with --resume --out out" in interrupted.stderr
    assert done() == [[0, "a"], [0, "b"]]

    assert "Add --resume" in ab(*SCRIPTED).stderr
    assert "settings are not those" in ab(*SCRIPTED, "--resume", "--users", 2).stderr

    resumed = ab(*SCRIPTED, "--resume")
    assert scripted_runs.folders == ["a/01", "b/01", "b/02", "b/02", "a/02"]
    assert scripted_runs.plans[3].scaling == scripted_runs.plans[1].scaling
    assert [path.name[:4] for path in Path("out/discarded").iterdir()] == ["b-02"]
    assert resumed.status == 1
    assert resumed.json["trials"] == 2


@pytest.mark.parametrize(
    ("cause", "finished"), [(StopCause.FAILURES, [[0, "a"], [0, "b"]]), (StopCause.HARNESS, [[0, "b"]])]
)
def test_a_stopped_trial_ends_the_experiment_and_is_repeated_only_if_the_fault_was_ours(scripted_runs, cause, finished):
    scripted_runs.stops = {0: Stop(cause, "it could not go on")}
    assert ab(*SCRIPTED).status == 3
    assert scripted_runs.folders == ["a/01", "b/01"]
    assert done() == finished


def test_ctrl_c_in_a_real_trial_loses_only_that_trial(serve):
    second_trial_began = threading.Event()
    interrupted = threading.Event()

    def answer_once_interrupted(exchange):
        second_trial_began.set()
        interrupted.wait(90)
        exchange.answer()

    base = serve()
    new = serve(answer_once_interrupted)
    flags = (*TEN_CALLS, "--a", base.url, "--b", new.url, "--trials", 1, "--drain", 0)
    assert interrupted_at(second_trial_began, "ab", *flags, "--out", "out") == 130
    interrupted.set()
    before = stored_trials()

    assert ab(*flags, "--resume").json["trials"] == 1
    after = stored_trials()
    assert len(base.load) == 10
    assert after["a/01"] == before["a/01"]
    assert after["b/01"]["salt"] != before["b/01"]["salt"]
    assert done() == [[0, "a"], [0, "b"]]


WIDE_TOLERANCES = each_with("--tolerance", ["median=0.9", "tail=0.9", "throughput=0.9", "energy=0.9", "hit_rate=0.9"])


def ab_with_broken_arm(fault, *flags):
    work = ("fixed", "--set", "prompt_tokens=100", "--set", "output_tokens=20", "--sessions", 40, "--users", 2)
    return ab(*work, "--trials", 1, "--sim", "cost_scale=0.01", *WIDE_TOLERANCES, "--b-set", f"sim.{fault}", *flags)


def test_the_forecast_for_a_very_fast_fleet_simulates_no_more_calls_than_it_needs(scripted_runs, monkeypatch):
    simulated = []
    simulate = outlook.simulate
    monkeypatch.setattr(outlook, "simulate", lambda *args: simulated.append(simulate(*args)) or simulated[-1])
    ab(*SCRIPTED, "--set", "prompt_tokens=100", "--set", "output_tokens=20", "--users", 2, "--sim", "cost_scale=0.01")
    assert 400 <= sum(len(result.calls) for result in simulated) < 20_000


def test_an_arm_that_fails_calls_exits_1_however_wide_the_other_tolerances():
    result = ab_with_broken_arm("failure_share=0.4", "--tolerance", "failures=5%", "--tool-checks", 0)
    assert result.json["metrics"]["failure_rate"]["verdict"] == "regression"
    assert result.status == 1


def test_an_arm_that_calls_no_tools_exits_1_however_wide_the_tolerances():
    result = ab_with_broken_arm("calls_tools=false")
    assert result.json["behaviour"]["checks"]["valid_tool_calls"] == {"base": 12, "new": 0, "verdict": "regression"}
    assert result.status == 1


def test_an_arm_that_cuts_its_replies_short_has_no_verdict():
    result = ab_with_broken_arm("reply_share=0.8", "--tool-checks", 0)
    assert any("shorter" in obstacle for obstacle in result.json["obstacles"])
    assert result.status == 3


def test_each_arm_has_its_own_key_and_model_and_both_get_the_smaller_window(serve, monkeypatch):
    old = serve(key="key-of-old", models=["x", "old"])
    new = serve(key="key-of-new", models=["x", "new"], window=2048)
    monkeypatch.setenv("NEW_KEY", "key-of-new")
    base_arm = ("--a", old.url, "--api-key", "key-of-old", "--model", "old")
    new_arm = ("--b", new.url, "--b-set", "model=new", "--b-set", "api_key=${NEW_KEY}")
    comparison = ab(*TEN_CALLS, "--set", "prompt_tokens=4000", *base_arm, *new_arm, "--trials", 1).json
    assert comparison["differences"]["model"] == {"base": "old", "new": "new"}
    assert [trial["job"]["fit"]["window"] for trial in stored_trials().values()] == [2048, 2048]

    def user_messages(server):
        return sorted(str(body["messages"][1]) for body, *_ in server.load)

    assert user_messages(old) == user_messages(new)
    files = [file for file in Path("out").rglob("*") if file.is_file()]
    assert not any(b"key-of-" in file.read_bytes() for file in files)
    assert sum(len(lines(file)) for file in files if file.name == "calls.jsonl") == len(old.posts) + len(new.posts)


def test_affinity_is_proven_once_and_is_off_in_the_base_arm(scripted_runs):
    flags = ("fixed", "--vary", "affinity", "--trials", 1, "--sim", "cost_scale=0.01")
    assert "by the replica header" in ab(*flags).json["notes"][0]
    assert [plan.settings.affinity for plan in scripted_runs.plans] == [False, True]
    proof_calls = len(lines(Path("out/calls.jsonl")))
    assert "by the replica header" in ab(*flags, "--resume").json["notes"][0]
    assert len(lines(Path("out/calls.jsonl"))) == proof_calls


@pytest.mark.parametrize(
    ("fleet", "words"),
    [
        (["affinity=off"], ["ignores x-litellm-session-id", "replica header", "session_affinity"]),
        (["affinity=off", "one_deployment=true"], ["ignores x-litellm-session-id", "by the counters"]),
        (["replicas=1"], ["No two replicas"]),
    ],
)
def test_affinity_that_changes_nothing_has_no_verdict(fleet, words):
    result = ab(*TIMED, "--vary", "affinity", *each_with("--sim", [*fleet, "cost_scale=0.01"]))
    assert result.status == 3
    assert result.json["metrics"] == {}
    assert stored_trials() == {}
    for word in words:
        assert word in result.json["obstacles"][0]


def test_a_gateway_that_pins_by_prefix_has_no_verdict(serve):
    def by_prefix(call):
        first_character = call.body["messages"][0]["content"][0]
        call.answer(headers={"x-litellm-model-id": "ab"[ord(first_character) % 2]})

    result = ab(*TIMED, "--vary", "affinity", "--target", serve(by_prefix, by_prefix).url)
    assert result.status == 3
    assert "pins every call anyway" in result.json["obstacles"][0]


@pytest.mark.slow
def test_a_slower_engine_exits_1_after_balanced_trials_of_the_same_work():
    result = ab(*TIMED, "--trials", 3, "--b-set", "sim.cost_scale=1.4")
    comparison = result.json
    assert result.status == 1
    assert comparison["metrics"]["tpot_p50"]["ratio"] == pytest.approx(1.4, rel=0.1)
    assert comparison["behaviour"]["checks"]["valid_tool_calls"] == {"base": 12, "new": 12, "verdict": "pass"}
    assert "Answer quality was not tested." in comparison["notes"]
    trials = stored_trials()
    assert list(trials) == ["a/01", "b/01", "b/02", "a/02", "a/03", "b/03"]
    assert len({trial["salt"] for trial in trials.values()}) == 6
    assert len({str(trial["job"]["fit"]) for trial in trials.values()}) == 1


@pytest.mark.slow
def test_what_affinity_is_worth_on_the_simulated_fleet():
    load = ("smoke", "--users", 16, "--duration", "3s", "--sim", "replicas=4")
    comparison = ab(*load, "--trials", 2, "--vary", "affinity").json
    context = comparison["context"]
    assert comparison["metrics"]["cache_hit_rate"]["difference"] > 0.1
    assert context["gpu_prefill_s_per_call"]["new"] < context["gpu_prefill_s_per_call"]["base"]
    assert context["busiest_replica_share"]["new"] >= 0.25
    assert "holds for the load tested" in " ".join(comparison["notes"])
