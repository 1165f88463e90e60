"""`size --slo`."""

import json
import shlex
from itertools import product
from pathlib import Path

import pytest
from support.browser import opened
from support.command import assert_refused, invoke
from support.sizing import AGENTS, trials_of, write_profile

from loadgen.experiments.size.fleet import Fleet, Tuning
from loadgen.experiments.size.hardware import Hardware
from loadgen.experiments.size.levers import LEVERS
from loadgen.experiments.size.search import Search
from loadgen.sizing.models.model import KvDtype
from loadgen.sizing.recommendation import LeverName
from loadgen.traces.source import load_workload
from loadgen.twin.file import load_twin

pytestmark = pytest.mark.search

SLO = "ttft.p70<0.6s"
SMALL_CACHE = ("--twin", "h100", "--sim", "kv_tokens=150000")


def only(*kept):
    return [word for name in LeverName if name not in kept for word in ("--without", name)]


def size(*flags, profile=AGENTS, people=20):
    return invoke("size", write_profile(profile), "--people", people, *flags, "--out", "out")


def stored():
    return json.loads(Path("out/size.json").read_text())


def test_the_search_finds_the_same_cheapest_fleet_as_trying_them_all():
    levers = [lever for lever in LEVERS if lever.name in (LeverName.FP8_KV, LeverName.CACHE_AWARE, LeverName.CATALOGUE)]
    with trials_of(AGENTS, SLO, kv_tokens=100_000) as trials:
        (hardware,) = trials.question.hardware
        values = {lever: lever.options(hardware, trials.question).values for lever in levers}
        search = Search(trials, levers)
        baseline = search.cheapest_with(Tuning())
        best = search.best(
            baseline, {lever: search.alone(lever, values[lever], hardware, baseline) for lever in levers}
        )

        choices = product(*([None, *values[lever]] for lever in levers))
        tunings = [Tuning(**dict(zip([lever.key for lever in levers], each, strict=True))) for each in choices]
        fleets = (Fleet(hardware, tuning, replicas) for replicas in range(1, 20) for tuning in tunings)
        assert best.replicas == next(filter(trials.meets, fleets)).replicas < baseline.replicas


def test_a_recommendation_is_priced_explained_and_can_be_confirmed():
    result = size(*SMALL_CACHE, "--slo", SLO, "--gpu-hour-price", 2, *only("fp8_kv", "affinity", "pools"))
    assert result.status == 0
    baseline, recommended = stored()["baseline"], stored()["recommended"]
    assert recommended["levers"] == ["fp8_kv"]
    assert recommended["gpus"] == recommended["replicas"] + 1 < baseline["gpus"]
    assert recommended["monthly_cost"] == recommended["gpus"] * 2 * 730
    assert 122 * 0.73 < recommended["monthly_kwh"] / recommended["gpus"] < 700 * 0.73
    assert recommended["runs_out_first"]["resource"] == "kv_cache"
    effects = {worth["lever"]: worth["effect"] for worth in stored()["levers"]}
    assert effects == {"affinity": "in_use", "fp8_kv": "saves", "pools": "not_applicable"}
    assert "--kv-cache-dtype fp8" in result.stdout
    assert "run your own evaluation" in result.stdout
    assert "[searching]" in result.stderr
    with opened(Path("out/size.html")) as page:
        assert page.locator(".chart").count() == 2
        assert "SIMULATED PREDICTION" in page.inner_text("h1")

    (confirm,) = stored()["instructions"]["confirm"]
    command = [word for word in shlex.split(confirm)[1:] if word not in ("--target", "URL")]
    fleet = [word for item in recommended["settings"].items() for word in ("--sim", "{}={}".format(*item))]
    assert invoke(*command, "--twin", "h100", *fleet).status == 0
    assert invoke(*command, *SMALL_CACHE, "--sim", f"replicas={recommended['replicas']}").status == 1


def test_a_changed_workload_is_written_for_the_command_that_confirms_it():
    profile = AGENTS | {"opening_tokens": 0, "tools": {"count": 40, "tokens": 30_000}}
    result = size("--slo", "ttft.p50<0.08s", *only("catalogue"), profile=profile, people=3)
    assert stored()["baseline"] is None
    assert "Without any, no fleet meets the SLOs." in result.stdout
    assert "loadgen run out/workload.yaml" in result.stdout
    assert "count: 20" in Path("out/workload.yaml").read_text()
    assert invoke("inspect", "out/workload.yaml").status == 0


def test_slos_that_no_fleet_meets_are_named_with_the_reason():
    result = size("--slo", "ttft.p50<10s", "--slo", "interactivity.p50>400", *only("fp8_kv"), people=3)
    assert result.status == 1
    assert stored()["recommended"] is None
    (unmet,) = stored()["unmet"]
    assert unmet.startswith("interactivity.p50>400 is missed even on 5 replicas")
    assert "tokens/s when it is alone" in unmet


def test_a_cache_that_cannot_hold_a_call_is_not_met_by_scaling_the_call():
    result = invoke("size", "--people", 3, "--gpu", "rtx4090", "--slo", "ttft.p90<60s")
    assert result.status == 1
    assert "cache holds 41,408 tokens" in result.stdout


def test_a_model_gets_the_tensor_parallelism_that_needs_the_fewest_gpus():
    size("--model", "llama-3.3-70b", "--slo", "ttft.p50<2s", "--spares", 0, *only(), people=4)
    recommended = stored()["recommended"]
    assert (recommended["tensor_parallel"], recommended["gpus"], recommended["monthly_cost"]) == (4, 4, None)


def test_affinity_is_kept_for_one_replica_whose_spare_takes_traffic():
    size("--twin", "h100", "--sim", "routing=random", "--slo", "ttft.p85<0.5s", *only("affinity"), people=6)
    assert (stored()["recommended"]["replicas"], stored()["recommended"]["levers"]) == (1, ["affinity"])


def test_each_group_of_a_large_team_gets_the_roles_that_were_simulated():
    fleet = Fleet(Hardware(load_twin("h100")), Tuning(prefill_share=0.25), replicas=2)
    (pool,) = fleet.pools(load_workload("copilot"), people=1600, groups=4)
    assert pool.changes == {"replicas": 4, "prefill_replicas": 4}


def test_a_saved_twin_keeps_what_fp8_would_gain():
    invoke("size", "--people", 1, "--model", "llama-3.1-8b", "--save-twin", "fleet.yaml")
    twin = load_twin("fleet.yaml")
    assert Hardware(twin).with_kv_dtype(KvDtype.FP8)["kv_tokens"] == 2 * twin.fleet.kv_tokens
    hybrid = Hardware(twin.changed({"fp8_kv_gain": 1.5})).with_kv_dtype(KvDtype.FP8)
    assert hybrid["kv_tokens"] == round(1.5 * twin.fleet.kv_tokens)
    assert "fp8_kv_gain: 2.0" in Path("fleet.yaml").read_text()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--twin", "h100"), "Add an SLO"),
        (("--slo", SLO, "--twin", "h100", "--model", "qwen3-32b"), "does not go with --twin"),
        (("--slo", SLO, "--duty-cycle", 0.1), "for the arithmetic"),
        (("--slo", SLO, "--without", "fp8kv"), "Did you mean 'fp8_kv'"),
        (("--slo", "ttft<1s"), "ttft"),
        (("--gpu-hour-price", 2), "Add an SLO"),
        (("--slo", SLO, "--model", "llama-3.1-8b", "--tensor-parallel", 3), "32 attention heads"),
    ],
)
def test_flags_that_would_be_ignored_are_refused(flags, cause):
    assert_refused(size(*flags), cause)
