"""How often the verdict is right, on made-up trials whose true difference is known.

Sessions differ in size and are the same in both arms. Within a session, calls share a replica effect and drift
together. Times have heavy tails, and each trial has noise of its own. 3% of calls miss the cache: most of them in both
arms, as after a long pause, or in one row all by chance.

usage: python benchmarks/verdict_calibration.py [COMPARISONS]
"""

import sys
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from loadgen.analysis.comparison.arms import BothArms
from loadgen.analysis.comparison.judging import overall_verdict
from loadgen.analysis.comparison.measure import measure
from loadgen.analysis.comparison.metric import Verdict
from loadgen.analysis.comparison.tolerance import Tolerance
from loadgen.analysis.comparison.trial import WINDOW_PARTS, Measurements

MISSES = 0.03


@dataclass(frozen=True)
class Scenario:
    name: str = ""
    noise: float = 0.02  # between trials
    slowdown: float = 1.0  # of the new arm
    chance_misses: float = 0.005  # of the calls: those that miss the cache in one arm alone
    sessions: int = 150  # about 2,300 calls a trial: 32 busy users for ten minutes
    trials: int = 6


SCENARIOS = [
    Scenario("identical"),
    Scenario("25% slower", slowdown=1.25),
    Scenario("identical", noise=0.05),
    Scenario("25% slower", noise=0.05, slowdown=1.25),
    Scenario("identical; all misses by chance", chance_misses=MISSES),
    Scenario("identical; 40 sessions", sessions=40),
]


def planned_calls(rng, sessions):
    lengths = np.ceil(rng.lognormal(np.log(10), 0.9, sessions)).astype(int)
    session = np.repeat(np.arange(sessions), lengths)
    call = np.concatenate([np.arange(length) for length in lengths])
    columns = {
        "prompt": rng.lognormal(np.log(50_000), 0.4, sessions)[session] + 1000 * call,
        "new": rng.lognormal(np.log(600), 1.1, len(call)),
        "turn": call // 4,
        "output": rng.lognormal(np.log(150), 0.9, len(call)),
        "tools_s": rng.lognormal(-1, 1, len(call)),
        "luck": rng.random(len(call)),
    }
    return pd.DataFrame(columns, pd.MultiIndex.from_arrays([session, ["main"] * len(call), call]))


def simulated_trial(plan, rng, scenario, slowdown):
    count = len(plan)
    session = plan.index.get_level_values(0)
    trial_noise = np.exp(scenario.noise * (0.7**0.5 * rng.normal() + 0.3**0.5 * rng.normal(size=3)))
    ttft_noise, tpot_noise, power_noise = trial_noise
    drift = lfilter([0.6], [1, -0.8], rng.normal(size=count))
    contention = np.exp(0.08 * rng.normal(size=session.max() + 1)[session] + 0.1 * drift)
    missed = (plan["luck"] < MISSES - scenario.chance_misses) | (rng.random(count) < scenario.chance_misses)
    computed = np.where(missed, plan["prompt"], np.minimum(plan["new"], plan["prompt"]))
    ttft = (0.05 + 1e-4 * computed) * contention * np.exp(0.1 * rng.standard_t(3, count)) * ttft_noise * slowdown
    tpot = (0.01 + 1e-7 * plan["prompt"]) * contention * np.exp(0.05 * rng.standard_t(3, count)) * tpot_noise * slowdown
    calls = plan.assign(ttft=ttft, tpot=tpot, cached=plan["prompt"] - computed, failed=rng.random(count) < 0.001)
    calls.loc[calls["failed"], ["ttft", "tpot"]] = np.inf
    seconds = calls["ttft"] + calls["tpot"] * calls["output"] + calls["tools_s"]
    tokens = 10_000 / tpot_noise / slowdown * rng.lognormal(0, 0.03, WINDOW_PARTS)
    return Measurements(
        calls=calls,
        turns=seconds.groupby([session, plan["turn"].to_numpy()]).sum().to_frame("turn"),
        window_parts=pd.DataFrame({"seconds": 30.0, "tokens": tokens, "joules": 15_000 * power_noise}),
        stalled_share=0.0,
    )


def simulated_pairs(rng, scenario):
    plans = [planned_calls(rng, scenario.sessions) for _ in range(scenario.trials)]
    return [
        BothArms(simulated_trial(plan, rng, scenario, 1), simulated_trial(plan, rng, scenario, scenario.slowdown))
        for plan in plans
    ]


def verdicts(comparisons, scenario):
    counts = Counter()
    for seed in range(comparisons):
        rng = np.random.default_rng([seed, round(scenario.noise * 100), round(scenario.slowdown * 100)])
        counts[overall_verdict(measure(simulated_pairs(rng, scenario), Tolerance()))] += 1
    return counts


def main(comparisons):
    print("| Noise between trials | New arm | Pass | Inconclusive | Regression |\n|--:|---|--:|--:|--:|")
    for scenario in SCENARIOS:
        counts = verdicts(comparisons, scenario)
        columns = (Verdict.PASS, Verdict.INCONCLUSIVE, Verdict.REGRESSION)
        shares = " | ".join(f"{counts[verdict] / comparisons:.1%}" for verdict in columns)
        print(f"| {scenario.noise:.0%} | {scenario.name} | {shares} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 200)
