"""How well a twin predicts real GPUs: fitted on a part of each public measurement, and tested on the rest.

usage: python benchmarks/twin_on_gpus.py [levels] [preset] [rtx] [a100] [routing] [refit]

`refit` prints the costs of the presets, each fitted to all of its data.
"""

import sys
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from gpu_data import (
    LEVEL_ENGINE,
    SETUPS,
    LevelEvidence,
    StageEvidence,
    Traffic,
    good_levels,
    measured_level,
    observed_calls,
    predict_level,
    predict_stages,
    table,
)

from loadgen.twin.content import Segment
from loadgen.twin.file import COSTS, load_twin
from loadgen.twin.fitting.fit import fit_twin
from loadgen.twin.fitting.solver import PRIORS, fit_costs, typical_cost
from loadgen.twin.settings import FleetSettings, Routing

# The shapes with 16 times as many tokens on one side as on the other. A fit gets one of each kind.
PREFILL_HEAVY = [(1024, 64), (4096, 256)]
DECODE_HEAVY = [(64, 1024), (256, 4096)]
RTX_ENGINE = {"kv_tokens": 41_408, "step_tokens": 2048, "max_running": 256, "frontend_s": 0, "frontend_token_s": 0}
RTX_FITTED_CALLS = 75
A100_ENGINE = {"kv_tokens": 10**7, "step_tokens": 8192, "context_window": 40_960}
SATURATED_TTFT_S = 10  # p90, under random routing
DENSE_COSTS = [name for name in COSTS if name != "experts_s"]


def typical_settings(step_s, **engine):
    """A start that knows one figure of the data: the time of a step."""
    costs = {"step_s": step_s}
    for name in PRIORS:
        costs[name] = typical_cost(name, costs)
    return FleetSettings(**costs | {"experts_s": 0} | engine)


def show_costs(settings, uncertainty):
    print(
        "  " + ", ".join(f"{name} {getattr(settings, name):.3g} ({spread:.0%})" for name, spread in uncertainty.items())
    )


def error(predicted, measured):
    return predicted / measured - 1


# Llama-3.1-8B at 8 shapes and 10 loads


def fit_levels(levels):
    start = typical_settings(levels["itl_mean_ms"].min() / 1000, **LEVEL_ENGINE)
    return fit_costs([LevelEvidence(levels)], start, DENSE_COSTS, rounds=6)


def level_errors(levels, settings):
    """A row for each level. Throughput is given only where the level is saturated."""
    rows = []
    for level in levels.itertuples():
        predicted = vars(predict_level(level, settings))
        rows.append({name: error(predicted[name], value) for name, value in vars(measured_level(level)).items()})
    errors = pd.DataFrame(rows, levels.index).abs()
    return errors.assign(calls_per_s=errors["calls_per_s"].where(levels["strategy"] == "throughput"))


def show_level_errors(label, errors):
    median = errors.median()
    worst_tenth = errors.quantile(0.9)
    print(
        f"{label}, {len(errors)} levels: median error {median['tpot_s']:.1%} in TPOT, {median['ttft_p50_s']:.1%} in "
        f"TTFT p50, {median['calls_per_s']:.1%} in saturated throughput; one in ten is over "
        f"{worst_tenth['tpot_s']:.0%} in TPOT and {worst_tenth['ttft_p50_s']:.0%} in TTFT"
    )


def levels():
    every = good_levels()
    for shapes in product(PREFILL_HEAVY, DECODE_HEAVY):
        is_fitted = pd.MultiIndex.from_frame(every[["prompt_nominal", "output_nominal"]]).isin(shapes)
        fitted = fit_levels(every[is_fitted])
        show_level_errors(f"Fitted on {shapes}", level_errors(every[~is_fitted], fitted.settings))
        show_costs(fitted.settings, fitted.uncertainty)


def preset():
    show_level_errors("The h100 preset, on all it was fitted to", level_errors(good_levels(), load_twin("h100").fleet))


# One overloaded run on an RTX 4090, by the engine's own clock


def rtx_calls():
    calls = table("rtx-requests")
    return calls[calls["run"] == "RTX4090/Llama-3.1-8B"]


def fit_rtx(judged_calls):
    """The later calls are load that the judged ones met, and their times are hidden from the fit."""
    calls = rtx_calls()
    is_judged = (calls["request"] < judged_calls).to_numpy()
    observed = observed_calls(
        "the RTX 4090 run",
        {},
        start_s=calls["queued_s"].to_numpy(),
        ttft_s=np.where(is_judged, calls["first_token_s"] - calls["queued_s"], np.nan),
        duration_s=np.where(is_judged, calls["last_token_s"] - calls["queued_s"], 0),
        prompt_tokens=calls["prompt_tokens"].to_numpy(),
        output_tokens=calls["output_tokens"].to_numpy(),
    )
    observed = replace(observed, calls=observed.calls.assign(is_whole=is_judged))
    return fit_twin([observed], "rtx4090", RTX_ENGINE)


def rtx_errors(settings, first_call):
    """Of mean TTFT and TPOT, from that call on."""
    calls = rtx_calls()
    traffic = Traffic(settings)
    segments = {}
    for call in calls.itertuples():
        shared = [] if np.isnan(call.shared_with) else leading(segments[call.shared_with], call.shared_prefix_tokens)
        own = Segment(call.request, call.prompt_tokens - sum(segment.tokens for segment in shared))
        segments[call.request] = [*shared, own]
        traffic.loop.at(call.queued_s, partial(traffic.send, call.prompt_tokens, call.output_tokens, [*shared, own]))
    traffic.loop.run()
    predicted = traffic.finished()[first_call:]
    held_out = calls[first_call:]
    ttft_s = held_out["first_token_s"] - held_out["queued_s"]
    tpot_s = (held_out["last_token_s"] - held_out["first_token_s"]) / (held_out["output_tokens"] - 1)
    return error(predicted["ttft_s"].mean(), ttft_s.mean()), error(predicted["tpot_s"].mean(), tpot_s.mean())


def leading(segments, tokens):
    ends = np.minimum(np.cumsum([segment.tokens for segment in segments]), tokens)
    return [Segment(segment.key, int(size)) for segment, size in zip(segments, np.diff(ends, prepend=0), strict=True)]


def rtx():
    twin = fit_rtx(RTX_FITTED_CALLS)
    ttft, tpot = rtx_errors(twin.fleet, RTX_FITTED_CALLS)
    print(
        f"RTX 4090, fitted on {RTX_FITTED_CALLS} calls and tested on the rest: mean TTFT {ttft:+.1%}, TPOT {tpot:+.1%}"
    )
    show_costs(twin.fleet, twin.uncertainty)


# Agent sessions on an A100, with the prefix cache off and on


def agent_calls(cache):
    calls = table("a100-agents")
    calls = calls[calls["cache"] == cache].sort_values(["session", "turn"])
    duration_s = (calls["ttft_ms"] + calls["tpot_ms"] * (calls["output_tokens"] - 1)) / 1000
    return calls.assign(ttft_s=calls["ttft_ms"] / 1000, tpot_s=calls["tpot_ms"] / 1000, duration_s=duration_s)


def predict_agents(calls, settings):
    """A closed loop. Each prompt begins with its session's last one, and replies are not sent back."""
    traffic = Traffic(settings)

    def send(turns):
        if not turns:
            return
        call, *later = turns

        def pause():
            traffic.loop.at(traffic.loop.now_s + call.pause_after_s, partial(send, later))

        traffic.send(call.prompt_tokens, call.output_tokens, [Segment(call.session, call.prompt_tokens)], pause)

    for _, session in calls.groupby("session"):
        traffic.loop.at(session["start_s"].iloc[0], partial(send, list(session.itertuples())))
    traffic.loop.run()
    return traffic.finished()


def a100_errors():
    off = agent_calls("off")
    columns = ("start_s", "ttft_s", "duration_s", "prompt_tokens", "output_tokens")
    twin = fit_twin(
        [observed_calls("the A100 run", {}, *(off[name].to_numpy() for name in columns))], "a100", A100_ENGINE
    )
    on = agent_calls("on")
    predicted = predict_agents(on, twin.fleet)
    errors = {
        "mean TPOT": error(predicted["tpot_s"].mean(), on["tpot_s"].mean()),
        "TPOT p50": error(predicted["tpot_s"].median(), on["tpot_s"].median()),
        "TTFT p50": error(predicted["ttft_s"].median(), on["ttft_s"].median()),
        "TTFT p90": error(predicted["ttft_s"].quantile(0.9), on["ttft_s"].quantile(0.9)),
        "length": error(predicted["end_s"].max(), (on["start_s"] + on["duration_s"]).max()),
    }
    return twin, errors


def a100():
    twin, errors = a100_errors()
    print("A100, fitted with the cache off: " + ", ".join(f"{name} {share:+.1%}" for name, share in errors.items()))
    show_costs(twin.fleet, twin.uncertainty)


# Four routers on two fleets


def routing():
    for name, setup in SETUPS.items():
        stages = table("routing-levels").query("setup == @name")
        random = stages[stages["routing"] == "random"].set_index("qps")
        precise = stages[stages["routing"] == "precise"].set_index("qps")
        start = typical_settings(0.011, **setup.engine, routing="random")
        fitted = fit_costs([StageEvidence(setup, random)], start, DENSE_COSTS, rounds=6)
        at_random = predict_stages(setup, fitted.settings)
        cache_aware = predict_stages(setup, fitted.settings.model_copy(update={"routing": Routing.CACHE_AWARE}))
        saturated = random.index[random["ttft_p90_s"] > SATURATED_TTFT_S]
        ahead = cache_aware["output_tok_s"][saturated] > at_random["output_tok_s"][saturated]
        print(f"Setup {name}, fitted on random: cache-aware leads at {ahead.sum()} of {len(ahead)} saturated loads")
        for label, predicted, measured in (("random", at_random, random), ("cache-aware", cache_aware, precise)):
            errors = error(predicted["output_tok_s"], measured["output_tok_s"])[saturated]
            print(
                f"  {label} throughput: median {errors.median():+.0%}, from {errors.min():+.0%} to {errors.max():+.0%}"
            )
        show_costs(fitted.settings, fitted.uncertainty)


def refit():
    # With no cache hits, these levels cannot tell the wait for each prompt token from its prefill.
    free = [name for name in DENSE_COSTS if name != "frontend_token_s"]
    # 512 calls at once cost more than any form gives, and a preset is for loads that a user would accept.
    evidence = LevelEvidence(good_levels(), weigh_saturation=False)
    fitted = fit_costs([evidence], load_twin("h100").fleet, free, rounds=4)
    print("h100")
    show_costs(fitted.settings, fitted.uncertainty)
    twin = fit_rtx(len(rtx_calls()))
    print(f"rtx4090: {twin.fleet.cost_form}, {twin.held_out}, {twin.measured}")
    show_costs(twin.fleet, twin.uncertainty)


def main():
    parts = {part.__name__: part for part in (levels, preset, rtx, a100, routing, refit)}
    for name in sys.argv[1:] or [name for name in parts if name != "refit"]:
        parts[name]()


if __name__ == "__main__":
    main()
