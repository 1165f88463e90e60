"""Energy and money for each token, call and session."""

from dataclasses import dataclass
from enum import StrEnum

from loadgen.analysis.gpu.energy import NO_GPU
from loadgen.analysis.stats.figures import Figure, product, ratio, total
from loadgen.analysis.window import Window, ends, no_usage, output_tokens
from loadgen.protocols.outcome import Outcome
from loadgen.store.records import Unknown, omitted_if_none
from loadgen.store.run import Run
from loadgen.workload.session import MAIN

_MIN_SESSIONS = 5  # that must end in the window, for a figure of one session
_JOULES_PER_KWH = 3.6e6
_NO_WORK = "no such work in the window"


@dataclass(frozen=True)
class Prices:
    gpu_hour_price: float | None = omitted_if_none()
    kwh_price: float | None = omitted_if_none()


@dataclass(frozen=True)
class Work:
    """What ended in the window. In a steady state that is also the work that the window's energy went into."""

    output_tokens: Figure
    tokens: Figure  # of prompts and output together
    calls: int
    sessions: Figure


@dataclass(frozen=True)
class EnergyPerWork:
    joules: Figure
    joules_per_output_token: Figure
    joules_per_call: Figure
    joules_per_session: Figure


class CostPart(StrEnum):
    GPUS = "gpus"
    ELECTRICITY = "electricity"


@dataclass(frozen=True)
class Cost:
    """`cost` in summary.json, in the currency of the prices."""

    prices: Prices
    parts: dict[CostPart, Figure]  # those whose price was given
    total: Figure  # of the window
    per_session: Figure
    per_million_output_tokens: Figure
    per_million_tokens: Figure  # of prompts and output together


def work_done(run: Run, window: Window, chunk_tokens: float) -> Work:
    calls = run.calls
    ended = (calls["outcome"] == Outcome.OK) & ends(calls).between(window.start_s, window.end_s)
    sessions = int((ended & calls["last"] & (calls["agent"] == MAIN)).sum())
    enough_sessions = sessions >= min(_MIN_SESSIONS, run.job.sessions or _MIN_SESSIONS)
    output = output_tokens(run, calls, window.start_s, window.end_s, chunk_tokens)
    prompts = calls["prompt_tokens"][ended]
    prompt_tokens = Unknown(no_usage(calls)) if prompts.isna().any() else prompts.sum()
    return Work(
        output_tokens=output,
        tokens=total([output, prompt_tokens], _NO_WORK),
        calls=int(ended.sum()),
        sessions=sessions if enough_sessions else Unknown(f"only {sessions} sessions ended in the window"),
    )


def energy_per_work(joules: Figure, work: Work) -> EnergyPerWork:
    return EnergyPerWork(
        joules=joules,
        joules_per_output_token=ratio(joules, work.output_tokens, "no output token in the window"),
        joules_per_call=ratio(joules, work.calls, "no call in the window"),
        joules_per_session=ratio(joules, work.sessions, "no session in the window"),
    )


def _gpu_hours(gpus: int | Unknown, window: Window) -> Figure:
    if isinstance(gpus, Unknown):
        return gpus
    return gpus * window.seconds / 3600 if gpus else Unknown(NO_GPU)


def _kilowatt_hours(joules: Figure) -> Figure:
    return joules if isinstance(joules, Unknown) else joules / _JOULES_PER_KWH


def cost_of_work(prices: Prices, gpus: int | Unknown, joules: Figure, window: Window, work: Work) -> Cost:
    parts = {}
    if prices.gpu_hour_price is not None:
        parts[CostPart.GPUS] = product(_gpu_hours(gpus, window), prices.gpu_hour_price)
    if prices.kwh_price is not None:
        parts[CostPart.ELECTRICITY] = product(_kilowatt_hours(joules), prices.kwh_price)
    spent = total(list(parts.values()), "no price was given (--gpu-hour-price, --kwh-price)")
    return Cost(
        prices=prices,
        parts=parts,
        total=spent,
        per_session=ratio(spent, work.sessions, _NO_WORK),
        per_million_output_tokens=product(ratio(spent, work.output_tokens, _NO_WORK), 1e6),
        per_million_tokens=product(ratio(spent, work.tokens, _NO_WORK), 1e6),
    )
