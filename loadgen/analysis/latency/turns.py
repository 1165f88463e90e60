"""Where a turn's time went, along its critical path: the main agent's calls, and the waits between them."""

from typing import Any

import numpy as np
import pandas as pd

from loadgen.analysis.fleet.replicas import Replica
from loadgen.analysis.stats.figures import Figure, ratio
from loadgen.analysis.stats.spans import Spans
from loadgen.protocols.outcome import CANCELLED, OK
from loadgen.store.records import Unknown
from loadgen.workload.session import MAIN

PARTS = ("gateway", "queue", "prefill", "decode", "tools", "subagents", "retries", "client")
LONG_PREFILL_TOKENS = 4096
_COLUMNS = "session turn outcome starts_turn ends_turn due_s start_s duration_s ttft_s wait_s gateway_s engine_queue_s"


def _call_parts(calls: pd.DataFrame, queue_share: Figure) -> dict[str, pd.Series]:
    good = calls["outcome"] == OK
    waited = calls["ttft_s"].fillna(calls["duration_s"]).where(good, 0)
    gateway = calls["gateway_s"].fillna(0).clip(0, waited)
    apportioned = (waited - gateway) * (0.0 if isinstance(queue_share, Unknown) else queue_share)
    queue = calls["engine_queue_s"].fillna(apportioned).clip(0, waited - gateway)
    before = calls.assign(end_s=calls["start_s"] + calls["duration_s"], failed=~good).groupby(
        ["session", "turn"], sort=False
    )
    pause = (calls["due_s"] - before["end_s"].shift()).fillna(0)
    planned = calls["wait_s"].clip(upper=pause)
    after_failure = before["failed"].shift(fill_value=False)
    return {
        "gateway": gateway,
        "queue": queue,
        "prefill": waited - gateway - queue,
        "decode": calls["duration_s"].where(good, 0) - waited,
        "tools": planned.where(~after_failure, 0),
        "subagents": pause - planned,
        "retries": calls["duration_s"].where(~good, 0) + planned.where(after_failure, 0),
        "client": calls["start_s"] - calls["due_s"],
    }


def turn_table(calls: pd.DataFrame, queue_share: Figure) -> pd.DataFrame:
    """A row for each turn that began in the window and finished. Its parts add up to `latency_s`.

    Where the engine gives no queue time per call, `queue_share` of each wait is taken as queueing.
    """
    calls = calls.loc[(calls["agent"] == MAIN) & calls["measured"], _COLUMNS.split()]
    keys = [calls["session"], calls["turn"]]
    marks = {
        "start_s": calls["due_s"].where(calls["starts_turn"]),
        "end_s": (calls["start_s"] + calls["duration_s"]).where(calls["ends_turn"] & (calls["outcome"] != CANCELLED)),
    }
    parts = {f"{name}_s": values for name, values in _call_parts(calls, queue_share).items()}
    table = pd.DataFrame(marks | parts | {"calls": 1}, copy=False).groupby(keys, sort=False).sum(min_count=1).dropna()
    table.insert(1, "latency_s", table.pop("end_s") - table["start_s"])
    return table.reset_index().astype({"turn": int, "calls": int})


def turn_time(calls: pd.DataFrame, table: pd.DataFrame, queue_share: Figure) -> dict[str, Any]:
    """The mean turn, and the mean of the slowest tenth."""
    unknown = {}
    if calls["gateway_s"].isna().all():
        unknown["gateway_s"] = Unknown("no gateway reported its overhead, so any is under prefill")
    if isinstance(queue_share, Unknown) and calls["engine_queue_s"].isna().all():
        unknown["queue_s"] = Unknown("the engine's queue time is not known, so it is under prefill")

    def mean(turns: pd.DataFrame, needed: int) -> dict[str, Any]:
        names = ["latency_s", *(f"{part}_s" for part in PARTS)]
        if len(turns) < needed:
            return Unknown(f"only {len(table)} turns began and ended in the window").each(*names)
        return {name: unknown.get(name, turns[name].mean()) for name in names}

    slowest = table.nlargest(len(table) // 10, "latency_s")
    return {"turns": len(table), "mean": mean(table, 1), "slowest_tenth": mean(slowest, 5)}


def interference(calls: pd.DataFrame, replicas: list[Replica], scale: float) -> dict[str, Any]:
    """By class: the TPOT of calls that decoded while their replica had a long prefill to do, and of the others."""
    threshold = LONG_PREFILL_TOKENS * scale
    first_s, end_s = (
        (calls["start_s"] + calls["ttft_s"]).to_numpy(),
        (calls["start_s"] + calls["duration_s"]).to_numpy(),
    )
    long = (calls["prompt_tokens"] - calls["cached_tokens"] >= threshold).to_numpy() & np.isfinite(first_s)
    timed = (
        calls["measured"] & (calls["outcome"] == OK) & calls["tpot_s"].notna() & calls["cached_tokens"].notna()
    ).to_numpy()
    beside = np.full(len(calls), np.nan)
    for replica in (replica for replica in replicas if not replica.doubt):
        prefills, rows = replica.rows[long[replica.rows]], replica.rows[timed[replica.rows]]
        spans = Spans(calls["start_s"].to_numpy()[prefills], first_s[prefills])
        beside[rows] = spans.within(first_s[rows], end_s[rows]) > 0.01
    classes = {}
    for name, group in calls[["workload", "tpot_s"]].assign(beside=beside).dropna().groupby("workload"):
        sides = {side: group["tpot_s"][group["beside"] == flag] for side, flag in (("beside", 1), ("apart", 0))}
        medians = {
            side: v.median() if len(v) >= 10 else Unknown(f"only {len(v)} such calls") for side, v in sides.items()
        }
        classes[name] = {
            **{side: {"calls": len(sides[side]), "tpot_p50_s": median} for side, median in medians.items()},
            "slowdown": ratio(medians["beside"], medians["apart"], "no TPOT"),
        }
    return {"long_prefill_tokens": round(threshold), "classes": classes}
