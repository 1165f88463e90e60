"""Other people's measurements of vLLM on real GPUs, as evidence to fit a twin to and as loads to predict.

The tables are not in this repository. docs/measurements.md names their sources. Give their folder in GPU_DATA.
"""

import math
import os
from dataclasses import dataclass
from functools import partial
from itertools import count, cycle
from pathlib import Path
from random import Random

import numpy as np
import pandas as pd

from loadgen.twin.content import NO_CONTENT, Segment
from loadgen.twin.fitting.evidence import Quantity, Samples
from loadgen.twin.fitting.observed import CallColumns, Observed, call_table
from loadgen.twin.request import Request
from loadgen.twin.virtual.fleet import FleetCall, VirtualFleet
from loadgen.twin.virtual.loop import EventLoop

FOLDER = Path(os.environ.get("GPU_DATA", Path(__file__).parents[2] / "shared" / "gpu-data"))
AT_ONCE = {"synchronous": 1, "throughput": 512}  # GuideLLM's closed loops
LEVEL_ENGINE = {"context_window": 131_072, "kv_tokens": 427_000, "step_tokens": 8192, "max_running": 1024}


def table(name):
    return pd.read_csv(FOLDER / f"{name}.csv")


class Traffic:
    """Calls to a twin's fleet, at times of the caller's choosing."""

    def __init__(self, settings, seed=0):
        self.loop = EventLoop()
        self.fleet = VirtualFleet(settings, self.loop, seed)
        self.sent = []  # each request, with when it was sent
        self._numbers = count()

    def send(self, prompt_tokens, output_tokens, segments=(), then=lambda: None):
        """`segments` open the prompt, and the rest of it is its own."""
        rest = Segment(("own", next(self._numbers)), prompt_tokens + output_tokens - sum(s.tokens for s in segments))
        request = Request(prompt_tokens, output_tokens, NO_CONTENT.followed_by([*segments, rest]), 0.0)
        self.sent.append((self.loop.now_s, request))
        self.fleet.send(FleetCall(request, None, then))

    def finished(self):
        rows = [
            (at_s, call.first_token_s - at_s, call.finished_s, call.finished_s - call.first_token_s, call.output_tokens)
            for at_s, call in self.sent
            if call.finished_s is not None
        ]
        calls = pd.DataFrame(rows, columns=["start_s", "ttft_s", "end_s", "decode_s", "output_tokens"])
        return calls.assign(tpot_s=calls["decode_s"] / (calls["output_tokens"] - 1))


@dataclass(frozen=True)
class LevelFigures:
    ttft_p50_s: float
    tpot_s: float  # the mean
    calls_per_s: float


def measured_level(level):
    return LevelFigures(level.ttft_p50_ms / 1000, level.itl_mean_ms / 1000, level.rps)


def predict_level(level, settings, most_calls=math.inf):
    """As GuideLLM ran it. With `most_calls`, a level that has many more is cut short once it has settled."""
    rng = Random(0)
    traffic = Traffic(settings)
    duration_s = min(level.duration_s, max(most_calls / level.rps, 4 * level.e2e_mean_s))

    def send(then=lambda: None):
        traffic.send(
            round(level.prompt_nominal * rng.uniform(0.5, 1.5)),
            round(level.output_nominal * rng.uniform(0.5, 1.5)),
            then=then,
        )

    def keep_sending():
        send(keep_sending)

    if level.strategy in AT_ONCE:
        for _ in range(AT_ONCE[level.strategy]):
            keep_sending()
    else:
        for at_s in np.arange(0, duration_s, 1 / level.offered_rps).tolist():
            traffic.loop.at(at_s, send)
    traffic.loop.run(until_s=duration_s)
    calls = traffic.finished()
    if calls.empty:
        return LevelFigures(duration_s, duration_s, 1 / duration_s)
    # What was cut off would have gone on as the second half did.
    settled = (calls["end_s"] > duration_s / 2).to_numpy()
    weights = 1 + settled * (level.duration_s - duration_s) / (duration_s / 2)
    return LevelFigures(
        ttft_p50_s=float(np.quantile(calls["ttft_s"], 0.5, weights=weights, method="inverted_cdf")),
        tpot_s=np.average(calls["tpot_s"], weights=weights),
        calls_per_s=weights.sum() / level.duration_s,
    )


def good_levels():
    levels = table("llama8b-levels")
    return levels[levels["errors"] == 0]


class LevelEvidence:
    """Each level's median TTFT and mean TPOT, and the throughput of those that are saturated."""

    def __init__(self, levels, most_calls=300, weigh_saturation=True):
        self._levels = list(levels.itertuples())
        self._most_calls = most_calls
        # To weigh as much as the other two kinds of figure, each saturated level is repeated.
        saturated = np.flatnonzero(levels["strategy"] == "throughput")
        self._saturated = np.resize(saturated, len(levels)) if weigh_saturation else saturated
        observed = self._arrays([measured_level(level) for level in self._levels])
        quantities = (Quantity.TTFT, Quantity.TPOT, Quantity.THROUGHPUT)
        self.samples = [
            Samples(quantity, values, held_out=np.zeros(len(values), bool))
            for quantity, values in zip(quantities, observed, strict=True)
        ]

    def predict(self, settings):
        return self._arrays([predict_level(level, settings, self._most_calls) for level in self._levels])

    def _arrays(self, figures):
        frame = pd.DataFrame(map(vars, figures))
        return [
            frame["ttft_p50_s"].to_numpy(),
            frame["tpot_s"].to_numpy(),
            frame["calls_per_s"].to_numpy()[self._saturated],
        ]


@dataclass(frozen=True)
class RoutingSetup:
    """As llm-d's benchmark ran it. Its prompts come round again and again, and each reply has 1,000 tokens."""

    engine: dict
    prefixes: int
    prefix_tokens: int
    questions: int  # for each prefix
    question_tokens: int
    is_poisson: bool
    warmup: tuple[float, float]  # calls a second, and seconds
    stages: dict[float, float]  # likewise


_POD = {"context_window": 32_768, "step_tokens": 8192, "max_running": 1024}
SETUPS = {
    37: RoutingSetup(
        engine=_POD | {"replicas": 4, "kv_tokens": 461_376},
        prefixes=83,
        prefix_tokens=8000,
        questions=3,
        question_tokens=1000,
        is_poisson=False,
        warmup=(9, 30),
        stages={3: 210, 4: 180, 5: 120, 6: 120, 8: 90, 10: 70, 12: 60, 15: 50, 20: 50},
    ),
    73: RoutingSetup(
        engine=_POD | {"replicas": 8, "kv_tokens": 307_328},
        prefixes=150,
        prefix_tokens=6000,
        questions=5,
        question_tokens=1200,
        is_poisson=True,
        warmup=(15, 50),
        stages={3: 20, 10: 20, 15: 20, 20: 38, 22: 34, 25: 30, 30: 25, 35: 21, 40: 38, 43: 36, 46: 33, 49: 30}
        | {52: 29, 55: 27, 57: 26, 60: 25},
    ),
}


def predict_stages(setup, settings, rates=None):
    """Each stage runs to its end before the next, and finds the caches as that left them."""
    rng = Random(0)
    prompts = [
        [Segment(prefix, setup.prefix_tokens), Segment(question, setup.question_tokens)]
        for prefix in range(setup.prefixes)
        for question in range(setup.questions)
    ]
    rng.shuffle(prompts)
    next_prompts = cycle(prompts)
    traffic = Traffic(settings)
    figures = {}
    for rate, duration_s in [setup.warmup, *((rate, setup.stages[rate]) for rate in rates or setup.stages)]:
        traffic.sent.clear()
        began_s = traffic.loop.now_s
        at_s = began_s
        for _ in range(rate * duration_s):
            prompt_tokens = setup.prefix_tokens + setup.question_tokens
            traffic.loop.at(at_s, partial(traffic.send, prompt_tokens, 1000, next(next_prompts)))
            at_s += rng.expovariate(rate) if setup.is_poisson else 1 / rate
        traffic.loop.run()
        calls = traffic.finished()
        tokens_per_s = calls["output_tokens"].sum() / (calls["end_s"].max() - began_s)
        figures[rate] = {"output_tok_s": tokens_per_s, "ttft_mean_s": calls["ttft_s"].mean()}
    return pd.DataFrame(figures).T


class StageEvidence:
    """The throughput and mean TTFT of a few stages, from the lightest to one that is far past saturation."""

    def __init__(self, setup, stages):
        self._setup = setup
        self._rates = [rate for rate in (3, 5, 10, 15, 20, 40) if rate in setup.stages]
        nothing = np.zeros(len(self._rates), bool)
        self.samples = [
            Samples(Quantity.THROUGHPUT, stages["output_tok_s"][self._rates].to_numpy(), nothing),
            Samples(Quantity.TTFT, stages["ttft_mean_s"][self._rates].to_numpy(), nothing),
        ]

    def predict(self, settings):
        predicted = predict_stages(self._setup, settings, self._rates).loc[self._rates]
        return [predicted["output_tok_s"].to_numpy(), predicted["ttft_mean_s"].to_numpy()]


def observed_calls(source, known, start_s, ttft_s, duration_s, prompt_tokens, output_tokens):
    """Of one engine, with no cache hits."""
    columns = CallColumns(
        start_s=start_s,
        gateway_s=np.nan,
        ttft_s=ttft_s,
        duration_s=duration_s,
        prompt_tokens=prompt_tokens,
        cached_tokens=0,
        shared_tokens=0,
        output_tokens=output_tokens,
        is_whole=True,
        replica="one",
        conversation=np.arange(len(start_s)),
        has_session_id=False,
        head=0,
        head_tokens=0,
    )
    return Observed(source=source, simulated=False, calls=call_table(columns), known=known)
