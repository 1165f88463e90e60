"""`ab --budget`, on twins for its verdicts and over HTTP for its processes."""

import json
import signal
from pathlib import Path

import pytest
from support.command import TINY, assert_refused, ended, invoke, lines, until

from loadgen.analysis.comparison import trial
from loadgen.errors import BadInput
from loadgen.experiments.ab.budget import experiment

pytestmark = pytest.mark.search

TWIN = ("copilot", "--users", 40, "--twin", "h100", "--sim", "replicas=2", "--budget", "15m", "--out", "out")
QUICK_FLEET = {"cost_scale": 0.3, "replicas": 1, "kv_tokens": 20_000, "context_window": 4096}


@pytest.fixture
def no_prediction(monkeypatch):
    monkeypatch.setattr(experiment, "predict_people", lambda *_: None)


def new_arm(*changes):
    return [word for change in changes for word in ("--b-set", f"sim.{change}")]


def trials():
    return sorted(str(file.parent.relative_to("out")) for file in Path("out").glob("[ab]/*/run.json"))


def test_a_slower_decode_is_named_with_the_people_that_it_costs_and_report_rebuilds_that():
    slower = new_arm("step_s=0.0093", "call_s=46e-6", "context_s=58e-9")
    result = invoke("ab", *TWIN, *slower, "--slo", "interactivity.p10>50")
    assert result.status == 1
    assert "Decode is 40% slower at every batch size. Prefill is unchanged." in result.stdout
    assert "TPOT p50, adjusted for load" in result.stdout
    assert "people where it carried" in result.stdout
    assert trials() == ["a/01", "b/01"]
    stored = json.loads(Path("out/comparison.json").read_text())
    assert stored["prediction"]["new"] < stored["prediction"]["base"]
    assert stored["budget"]["spent_s"] < 300
    assert stored["load"]["users"] == 40

    Path("out/comparison.json").unlink()
    assert invoke("report", "out", "--json").json == stored


@pytest.mark.usefixtures("no_prediction")
@pytest.mark.parametrize(
    ("changes", "cause", "words"),
    [
        (["token_s=28e-6", "attention_s=1.3e-9"], "prefill", "Prefill is 28% slower"),
        (["kv_tokens=213500"], "cache_size", "The KV cache holds 4"),
        (["prefix_caching=false"], "prefix_caching", "Prefix caching is broken"),
        (["gateway_delay=0.15"], "gateway", "The gateway holds each call 150 ms longer"),
        (["replica_scales=[1, 1.3]"], "slow_replica", "replica-1 is 31% slower"),
        (["max_running=8"], "batch_limit", "--max-num-seqs"),
    ],
)
def test_each_kind_of_regression_gets_its_own_cause(changes, cause, words):
    result = invoke("ab", *TWIN, *new_arm(*changes), "--json")
    assert result.status == 1
    assert result.json["causes"] == [cause]
    assert words in result.json["explanations"][0]


@pytest.mark.usefixtures("no_prediction")
def test_losing_an_offload_tier_that_is_too_large_to_fill_is_a_regression():
    result = invoke("ab", *TWIN, "--sim", "offload_tokens=4M", *new_arm("offload_tokens=0"), "--json")
    assert result.json["causes"] == ["cache_size"]


@pytest.mark.usefixtures("no_prediction")
def test_a_ranking_names_a_regression_that_its_table_does_not_show():
    invoke("ab", *TWIN, *new_arm("kv_tokens=213500"))
    invoke("ab", *TWIN, "--out", "same")
    printed = invoke("compare", "out", "same").stdout
    assert "These are worse than the tolerance: out/b (KV cache" in printed
    assert "in every metric: same/a, same/b." in printed


def test_people_are_not_predicted_from_shortened_prompts():
    result = invoke("ab", *TWIN, *new_arm("kv_tokens=60000"), "--json")
    assert result.json["prediction"]["base"] is None
    assert "lengths were scaled" in result.json["prediction"]["why_unknown"]


@pytest.mark.usefixtures("no_prediction")
def test_identical_arms_pass_and_shared_hardware_takes_them_in_turn(monkeypatch):
    result = invoke("ab", *TWIN, "--shared-hardware", "--json")
    assert result.status == 0
    assert "The arms run in turn" in result.stderr
    assert 200 < result.json["budget"]["spent_s"] < 900
    assert "already settle the verdict" in invoke("ab", *TWIN, "--shared-hardware", "--resume").stderr

    assert not any("on loopback" in note for note in result.json["notes"])
    monkeypatch.setattr(trial, "saturated_host_cpu_share", lambda _: 0.97)
    assert "CPUs were 97% busy" in invoke("compare", "out/a", "out/b", "--json").json["notes"][0]


@pytest.mark.usefixtures("no_prediction")
def test_a_difference_at_the_tolerance_uses_the_budget_and_no_more_and_resume_adds_to_it():
    flags = (*TWIN, *new_arm("cost_scale=1.1"), "--budget", "6m", "--json")
    first = invoke("ab", *flags)
    assert first.status == 3
    assert 300 < first.json["budget"]["spent_s"] <= 360
    assert first.stderr.count("not settled yet") == first.json["trials"] > 1
    assert invoke("ab", *flags, "--resume", "--trials", 1).json["trials"] == first.json["trials"] + 1


def test_affinity_opens_with_its_gain_and_keeps_the_prediction_apart():
    result = invoke("ab", *TWIN, "--vary", "affinity", "--gpu-hour-price", 2.5)
    assert result.status == 0
    assert "AFFINITY GAINS" in result.stdout.splitlines()[0]
    assert "We predict that affinity saves 1 GPU, or 1,825 USD a month" in result.stdout
    stored = json.loads(Path("out/comparison.json").read_text())
    assert stored["affinity"]["ttft_ratio"]["high"] < 1
    carried = stored["prediction"]
    saved = carried["gpus_saved"]
    assert saved["gpus"] == pytest.approx(2 * (carried["new"] / carried["base"] - 1), abs=0.05)
    assert saved["monthly_cost"] == pytest.approx(saved["gpus"] * 2.5 * 730)


@pytest.mark.usefixtures("no_prediction")
def test_a_trial_that_met_no_burst_of_subagents_does_not_decide_a_gain():
    bursts = {"count": 24, "burst": 24, "calls": 1, "system_tokens": 50, "task_tokens": 400, "result_tokens": 5}
    small = {"system_tokens": 50, "tools": {"count": 0}, "opening_tokens": 0, "output_tokens": 8, "intensity": 1}
    pace = {"turns": 1, "calls_per_turn": 2, "think_time": {"median": 30, "mean": 40}}
    Path("skewed.yaml").write_text(json.dumps({"extends": "copilot", "subagents": bursts} | small | pace))
    fleet = ("--sim", "replicas=4", "--sim", "token_s=650e-6")
    result = invoke("ab", "skewed.yaml", *TWIN[1:], *fleet, "--users", 8, "--seed", 10, "--vary", "affinity", "--json")
    assert result.json["trials"] > 1
    assert result.json["affinity"]["effect"] != "gain"


def test_a_budget_that_cannot_hold_a_trial_says_so_before_any_load(fleet):
    result = invoke("ab", "copilot", "--users", 40, "--target", fleet(), "--budget", "20s", "--out", "out", "--json")
    assert result.status == 3
    assert "cannot settle this, so no load was sent" in result.json["obstacles"][0]
    assert trials() == []
    assert {call["phase"] for call in lines(Path("out/calls.jsonl"))} == {"probe"}


@pytest.mark.usefixtures("no_prediction")
def test_a_fault_in_a_later_pair_keeps_the_verdict_of_the_earlier(monkeypatch):
    run = experiment.Trials.run

    def run_only_the_first_pair(self, trial, *rest):
        if trial.pair:
            raise BadInput("The target went away.")
        return run(self, trial, *rest)

    monkeypatch.setattr(experiment.Trials, "run", run_only_the_first_pair)
    result = invoke("ab", *TWIN, *new_arm("cost_scale=1.1"), "--json")
    assert (result.status, result.json["trials"]) == (3, 1)
    assert "The target went away" in result.json["notes"][0]


@pytest.mark.usefixtures("no_prediction")
def test_a_trial_that_the_budget_cut_short_can_still_decide_affinity(monkeypatch):
    limited = experiment._limited
    monkeypatch.setattr(experiment, "_limited", lambda plan, limit_s: limited(plan, 360))
    result = invoke("ab", *TWIN, "--vary", "affinity", "--json")
    assert "time_budget" in Path("out/b/01/events.jsonl").read_text()
    assert result.json["affinity"]["effect"] == "gain"


def test_a_budget_plans_the_sessions_itself():
    assert_refused(invoke("ab", *TWIN, "--sessions", 5), "Leave out --sessions")


def test_without_a_budget_the_estimate_holds_priming_and_too_few_calls_get_a_warning(scripted_runs):
    result = invoke("ab", "copilot", "--users", 40, "--duration", "20s", "--trials", 3, "--out", "out")
    minutes = float(result.stderr.split("6 trials to run: about ")[1].split(" min")[0])
    assert 6 < minutes < 20  # 3 without priming
    assert "cannot give a pass" in result.stderr
    assert "needs about 300" in result.stderr


@pytest.mark.usefixtures("no_prediction")
def test_two_fleets_are_measured_at_the_same_time(fleet):
    arms = ("--a", fleet(**QUICK_FLEET), "--b", fleet(**QUICK_FLEET, prefix_caching=False))
    result = invoke("ab", "smoke", *arms, "--trials", 1, "--budget", "30s", "--out", "out", "--json")
    base, new = (json.loads(Path(f"out/{arm}/01/run.json").read_text())["job"] for arm in "ab")
    assert abs(base["epoch"] - new["epoch"]) < base["duration_s"]
    assert base["fit"] == new["fit"]
    assert result.json["metrics"]["cache_reuse"]["verdict"] == "regression"


@pytest.mark.slow
def test_an_interrupted_experiment_gives_the_verdict_so_far_and_can_go_on(fleet, start):
    arms = ("--a", fleet(**QUICK_FLEET), "--b", fleet(**QUICK_FLEET))
    flags = ("smoke", *arms, "--tolerance", "median=0", "--budget", "10m", "--out", "out", "--json")
    process = start("ab", *flags)
    until(Path("out/b/02/calls.jsonl").exists)
    process.send_signal(signal.SIGINT)
    result = ended(process)
    assert result.status == 130
    assert result.json["trials"] == 1
    assert invoke("ab", *flags, "--resume", "--trials", 1, "--budget", "40s").json["trials"] == 2


@pytest.mark.usefixtures("no_prediction")
def test_with_deploy_commands_each_arm_is_deployed_once(serve, monkeypatch):
    deployed = []
    monkeypatch.setattr(
        "loadgen.experiments.ab.trials.Redeployment.run", lambda _, command, __: deployed.append(command)
    )
    monkeypatch.setattr(experiment.BudgetExperiment, "_run", record_trials(deployed))
    monkeypatch.setattr(experiment.BudgetExperiment, "_judge", lambda _: None)
    deploys = ("--deploy-a", "old", "--deploy-b", "new")
    invoke("ab", *TINY, "--target", serve().url, *deploys, "--budget", "15m", "--out", "out")
    assert deployed == ["old", "a0", "a1", "new", "b0", "b1"]


def record_trials(events):
    def run(self, together, *_):
        (trial,) = together
        events.append(f"{trial.arm}{trial.pair}")
        self._trials.state.done.append(trial)

    return run
