"""Each lever where it helps, and where it does not."""

from dataclasses import dataclass, field, replace

import pytest
from support.sizing import AGENTS, trials_of

from loadgen.experiments.size.fleet import Fleet, Tuning
from loadgen.experiments.size.levers import LEVERS
from loadgen.sizing.recommendation import LeverName

pytestmark = pytest.mark.search

ROOMY = {"kv_tokens": 10**7}
RANDOM = {"routing": "random", "kv_tokens": 300_000}
CHAT = {"prompt_tokens": 300, "output_tokens": 50, "think_time": {"median": 2, "mean": 3}}
DOCUMENTS = {"prompt_tokens": 40_000, "output_tokens": 50, "think_time": {"median": 40, "mean": 60}}
BUSY_AGENTS = AGENTS | {"tool_time": 0.2, "think_time": 1}
BOTH = {"mix": {"chat": {"weight": 30, "profile": CHAT}, "agents": {"weight": 1, "profile": AGENTS | {"turns": 1}}}}
LONG_AND_SHORT = {"mix": {"chat": {"weight": 15, "profile": CHAT}, "long": {"weight": 1, "profile": DOCUMENTS}}}


@dataclass(frozen=True)
class Case:
    profile: dict = field(default_factory=lambda: AGENTS)
    slo: str = "ttft.p80<0.6s"
    replicas: int = 1
    sim: dict = field(default_factory=dict)


def pair(helped, **otherwise):
    return (helped, replace(helped, **otherwise))


CASES = {
    LeverName.AFFINITY: pair(Case(replicas=4, sim=RANDOM), replicas=1),
    LeverName.CACHE_AWARE: pair(Case(replicas=4, sim=RANDOM), replicas=1),
    LeverName.GATEWAY_WORKERS: pair(
        Case(slo="ttft.p50<1s", sim=ROOMY | {"gateway_slots": 1, "gateway_token_s": 2e-5}),
        sim=ROOMY | {"gateway_slots": 1, "gateway_token_s": 1e-9},
    ),
    LeverName.STEP_TOKENS: pair(Case(slo="ttft.p50<0.25s", sim=ROOMY | {"step_tokens": 16}), profile=CHAT, sim=ROOMY),
    LeverName.LONG_PREFILL: pair(Case(LONG_AND_SHORT, "chat:ttft.p80<0.4s"), profile=CHAT, slo="ttft.p80<20ms"),
    LeverName.OFFLOAD: pair(Case(slo="ttft.p70<0.6s", sim={"kv_tokens": 250_000}), profile=CHAT),
    LeverName.FP8_KV: pair(Case(slo="ttft.p70<0.6s", sim={"kv_tokens": 350_000}), sim=ROOMY),
    LeverName.QUEUE_LIMIT: pair(
        Case(CHAT | {"think_time": 0.3}, "interactivity.p50>50", sim={"max_running": 16, "call_s": 1e-3}),
        slo="ttft.p80<0.3s",
    ),
    LeverName.POOLS: pair(Case(BOTH, "chat:ttft.p95<0.1s", 2, {"kv_tokens": 60_000}), slo="agents:ttft.p50<1s"),
    LeverName.DISAGGREGATION: pair(
        Case(DOCUMENTS | {"output_tokens": 300}, "tpot.p80<15ms", replicas=2), slo="ttft.p50<2.5s"
    ),
    LeverName.CATALOGUE: pair(
        Case(AGENTS | {"opening_tokens": 0, "tools": {"count": 40, "tokens": 30_000}}, "ttft.p50<0.1s", sim=ROOMY),
        slo="ttft.p80<5s",
    ),
}


def helps(lever, case):
    """Whether some value of it makes the fleet meet the SLO that it missed, and surely so."""
    with trials_of(case.profile, case.slo, **case.sim) as trials:
        (hardware,) = trials.question.hardware
        plain = Fleet(hardware, Tuning(), case.replicas)
        tuned = [plain.changed(lever.key, value) for value in lever.options(hardware, trials.question).values]
        better = [fleet for fleet in tuned if trials.is_surely_better(fleet, plain)]
        return any(map(trials.meets, better)) and not trials.meets(plain)


@pytest.mark.parametrize("lever", LEVERS, ids=lambda lever: lever.name)
def test_a_lever_helps_where_it_should(lever):
    assert helps(lever, CASES[lever.name][0])


@pytest.mark.parametrize("lever", LEVERS, ids=lambda lever: lever.name)
def test_a_lever_does_not_help_elsewhere(lever):
    case = CASES[lever.name][1]
    with trials_of(case.profile, case.slo, **case.sim) as trials:
        (hardware,) = trials.question.hardware
        plain = Fleet(hardware, Tuning(), case.replicas)
        value = lever.options(hardware, trials.question).values[-1]
        assert not trials.is_surely_better(plain.changed(lever.key, value), plain)
