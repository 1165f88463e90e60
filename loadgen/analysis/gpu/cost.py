"""Energy and money for each unit of work."""

from dataclasses import dataclass
from typing import Any

from loadgen.analysis.gpu.energy import NO_GPU
from loadgen.analysis.stats.figures import Figure, ratio, total
from loadgen.analysis.window import Window, ends, no_usage, output_tokens
from loadgen.protocols.outcome import OK
from loadgen.store.records import Unknown, omitted_if_none
from loadgen.store.run import Run
from loadgen.workload.session import MAIN

MIN_SESSIONS = 5
_JOULES_PER_KWH = 3.6e6


@dataclass(frozen=True)
class Prices:
    gpu_hour_price: float | None = omitted_if_none()
    kwh_price: float | None = omitted_if_none()


@dataclass(frozen=True)
class EnergyPerWork:
    joules: Figure
    joules_per_output_token: Figure
    joules_per_call: Figure
    joules_per_session: Figure


@dataclass(frozen=True)
class Cost:
    """`cost` in summary.json, in the currency of the prices."""

    prices: Prices
    parts: dict[str, Figure]  # "gpus" and "electricity", each if its price was given
    total: Figure  # of the window
    per_session: Figure
    per_million_output_tokens: Figure
    per_million_tokens: Figure  # of prompt and output together


def work_done(run: Run, window: Window, chunk_tokens: float) -> dict[str, Figure]:
    """What ended in the window. In a steady state that is also the work that the window's energy went into."""
    calls = run.calls
    ended = (calls["outcome"] == OK) & ends(calls).between(window.start_s, window.end_s)
    count = (ended & calls["last"] & (calls["agent"] == MAIN)).sum()
    enough = count >= min(MIN_SESSIONS, run.job.sessions or MIN_SESSIONS)
    sessions: Figure = count if enough else Unknown(f"only {count} sessions ended in the window")
    output, prompts = (
        output_tokens(run, calls, window.start_s, window.end_s, chunk_tokens),
        calls["prompt_tokens"][ended],
    )
    prompt = Unknown(no_usage(calls)) if prompts.isna().any() else prompts.sum()
    return {"output_token": output, "token": total([output, prompt], ""), "call": ended.sum(), "session": sessions}


def per_unit(joules: Figure, work: dict[str, Figure]) -> dict[str, Figure]:
    units = ("output_token", "call", "session")
    return {
        f"joules_per_{unit}": ratio(joules, work[unit], f"no {unit} in the window".replace("_", " ")) for unit in units
    }


def cost(
    prices: dict[str, Any], gpus: Figure, joules: Figure, window: Window, work: dict[str, Figure]
) -> dict[str, Any]:
    """In the currency of the prices. The total has whichever of the two were given."""
    hourly, per_kwh = prices.get("gpu_hour_price"), prices.get("kwh_price")
    parts: dict[str, Figure] = {}
    if hourly is not None:
        parts["gpus"] = (
            gpus if isinstance(gpus, Unknown) else gpus * window.seconds / 3600 * hourly if gpus else Unknown(NO_GPU)
        )
    if per_kwh is not None:
        parts["electricity"] = joules if isinstance(joules, Unknown) else joules / _JOULES_PER_KWH * per_kwh
    spent = total(list(parts.values()), "no price was given (--gpu-hour-price, --kwh-price)")

    def per(unit: str, many: float = 1.0) -> Figure:
        each = ratio(spent, work[unit], "no such work in the window")
        return each if isinstance(each, Unknown) else each * many

    return {
        "prices": {name: price for name, price in prices.items() if price is not None},
        "parts": parts,
        "total": spent,
        "per_session": per("session"),
        "per_million_output_tokens": per("output_token", 1e6),
        "per_million_tokens": per("token", 1e6),
    }
