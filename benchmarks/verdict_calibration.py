"""How often the verdict is right, on made-up trials whose true difference is known.

Sessions differ in size and are the same in both arms. Within a session, calls share a replica effect and drift
together. Times have heavy tails, and each trial has noise of its own. 3% of calls miss the cache: most of them in both
arms, as after a long pause, or in one row all by chance.

usage: python benchmarks/verdict_calibration.py [COMPARISONS]
"""

import sys
from collections import Counter

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from loadgen.analysis.comparison.metrics import Tolerance, measure, overall
from loadgen.analysis.comparison.trial import BLOCKS, Trial

TRIALS, SESSIONS = 6, 150  # about 2,300 calls a trial: 32 busy users for ten minutes
MISSES = 0.03


def plan(rng, sessions):
    lengths = np.ceil(rng.lognormal(np.log(10), 0.9, sessions)).astype(int)
    session = np.repeat(np.arange(sessions), lengths)
    call = np.concatenate([np.arange(length) for length in lengths])
    prompt = rng.lognormal(np.log(50_000), 0.4, sessions)[session] + 1000 * call
    work = {"prompt": prompt, "new": rng.lognormal(np.log(600), 1.1, len(call)), "turn": call // 4}
    work |= {"output": rng.lognormal(np.log(150), 0.9, len(call)), "tools_s": rng.lognormal(-1, 1, len(call))}
    work["luck"] = rng.random(len(call))
    return pd.DataFrame(work, pd.MultiIndex.from_arrays([session, ["main"] * len(call), call]))


def play(work, rng, noise, slowdown, by_chance):
    count, session = len(work), work.index.get_level_values(0)
    first, step, power = np.exp(noise * (0.7**0.5 * rng.normal() + 0.3**0.5 * rng.normal(size=3)))
    drift = lfilter([0.6], [1, -0.8], rng.normal(size=count))
    crowding = np.exp(0.08 * rng.normal(size=session.max() + 1)[session] + 0.1 * drift)
    missed = (work["luck"] < MISSES - by_chance) | (rng.random(count) < by_chance)
    computed = np.where(missed, work["prompt"], np.minimum(work["new"], work["prompt"]))
    ttft = (0.05 + 1e-4 * computed) * crowding * np.exp(0.1 * rng.standard_t(3, count)) * first * slowdown
    tpot = (0.01 + 1e-7 * work["prompt"]) * crowding * np.exp(0.05 * rng.standard_t(3, count)) * step * slowdown
    calls = work.assign(ttft=ttft, tpot=tpot, cached=work["prompt"] - computed, failed=rng.random(count) < 0.001)
    calls.loc[calls["failed"], ["ttft", "tpot"]] = np.inf
    seconds = calls["ttft"] + calls["tpot"] * calls["output"] + calls["tools_s"]
    turns = seconds.groupby([session, work["turn"].to_numpy()]).sum().to_frame("turn")
    tokens = 10_000 / step / slowdown * rng.lognormal(0, 0.03, BLOCKS)
    return Trial({}, {}, calls, turns, pd.DataFrame({"seconds": 30.0, "tokens": tokens, "joules": 15_000 * power}))


def verdicts(comparisons, noise, slowdown, by_chance=0.005, sessions=SESSIONS):
    counts = Counter()
    for seed in range(comparisons):
        rng = np.random.default_rng([seed, round(noise * 100), round(slowdown * 100)])
        plans = [plan(rng, sessions) for _ in range(TRIALS)]
        pairs = [tuple(play(work, rng, noise, pace, by_chance) for pace in (1, slowdown)) for work in plans]
        counts[overall(measure(pairs, Tolerance()))] += 1
    return counts


def main(comparisons):
    print("| Noise between trials | New arm | Pass | Inconclusive | Regression |\n|--:|---|--:|--:|--:|")
    rows = [(name, noise, pace) for noise in (0.02, 0.05) for name, pace in (("identical", 1), ("25% slower", 1.25))]
    rows += [("identical; all misses by chance", 0.02, 1, MISSES), ("identical; 40 sessions", 0.02, 1, 0.005, 40)]
    for name, noise, *rest in rows:
        counts = verdicts(comparisons, noise, *rest)
        shares = " | ".join(f"{counts[each] / comparisons:.1%}" for each in ("pass", "inconclusive", "regression"))
        print(f"| {noise:.0%} | {name} | {shares} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 200)
