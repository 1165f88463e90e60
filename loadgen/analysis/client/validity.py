"""Whether the harness did its job, and what else a reader should know before trusting the figures."""

import math
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import pandas as pd

from loadgen.analysis.client.late_reads import lumps, overstated_ttfts
from loadgen.analysis.latency.calls import lateness_s
from loadgen.analysis.stats.figures import ratio, spread
from loadgen.analysis.window import Window, measured_window
from loadgen.protocols.outcome import CANCELLED, OK
from loadgen.store.job import STREAMS_PER_WORKER
from loadgen.store.records import Unknown
from loadgen.store.run import Run

MAX_STALLED_SHARE = 0.1
MAX_MEDIAN_LATENESS_S = 0.05
MAX_MEDIAN_READ_LAG_S = 0.25
HARMLESS_LOOP_LAG_S = 0.01
MAX_LUMPED_SHARE = 0.2
MAX_OVERSTATED_SHARE, HARMLESS_CALLS = 0.01, 4  # a percentile that we give has five calls beyond it
EASY_CPU_SHARE = 0.5
PLAN_TOLERANCE = 0.05


class ProblemKind(StrEnum):
    INCOMPLETE = "incomplete"
    NO_CALLS = "no_calls"
    NO_SUCCESS = "no_success"
    CLIENT = "client"  # we were the bottleneck, or ran out of something


@dataclass(frozen=True)
class Problem:
    kind: ProblemKind
    message: str


def _beats(run: Run, window: Window) -> list[dict[str, Any]]:
    return [e for e in run.events if e["event"] == "client" and window.start_s < e["at_s"] <= window.end_s + 1]


def client(run: Run, window: Window) -> dict[str, Any]:
    """The worst worker's figures. Stalled time is lag of over 50 ms in its event loop."""
    measured = run.calls.loc[run.calls["measured"], ["start_s", "connect_s", "due_s", "resent", "read_lag_s"]]
    figures = {"lateness_s": spread(lateness_s(measured)), "read_lag_s": spread(measured["read_lag_s"])}
    if not (beats := _beats(run, window)):
        return figures | Unknown("the window was too short for a reading").each(
            "loop_lag_s", "usual_loop_lag_s", "cpu_share", "stalled_share"
        )
    by_worker = pd.DataFrame(beats, columns=["worker", "span_s", "cpu_s", "stalled_s", "mean_lag_s"]).groupby("worker")
    workers = by_worker[["span_s", "cpu_s", "stalled_s"]].sum()
    usual_s = by_worker["mean_lag_s"].agg(lambda lags: lags.astype(float).dropna().median()).max()
    return figures | {
        "loop_lag_s": max((e["max_lag_s"] for e in beats if e["max_lag_s"] is not None), default=Unknown("not read")),
        "usual_loop_lag_s": Unknown("not read") if pd.isna(usual_s) else usual_s,
        "cpu_share": (workers["cpu_s"] / workers["span_s"]).max(),
        "stalled_share": (workers["stalled_s"] / workers["span_s"]).max(),
    }


def _remedy(run: Run, figures: dict[str, Any], window: Window) -> str:
    """A worker that was late had a whole core's work or more, whatever share of a core it was given."""
    share, stalled = (0.0 if isinstance(figures[n], Unknown) else figures[n] for n in ("cpu_share", "stalled_share"))
    needed = max(run.job.workers + 1, math.ceil(run.job.workers * max(share, 1.0 if stalled else 0) / EASY_CPU_SHARE))
    streams = run.calls["duration_s"][run.calls["measured"]].sum() / max(window.seconds, 1)
    needed = max(needed, math.ceil(streams / STREAMS_PER_WORKER))
    crowded = (
        f" It got only {share:.0%} of a core, so other programs are taking this host's CPU." if 0 < share < 0.7 else ""
    )
    what = "instances of the mirror" if run.job.mirrored else f"workers (--workers {needed}, or --remote-workers)"
    return f"It needs about {needed} {what}, each with a free core.{crowded}"


def _bottleneck(run: Run, figures: dict[str, Any]) -> list[str]:
    if (ours := run.calls["error"][run.calls["outcome"] == "client_error"]).size:
        return [f"The client ran out of a resource of its own ({ours.iloc[0]}). Raise its limits, or add workers."]
    window = measured_window(run)
    harm = _late(figures) or _lumped(run, figures, window)
    return [f"The client was the bottleneck: {harm}. {_remedy(run, figures, window)}"] if harm else []


def _late(figures: dict[str, Any]) -> str | None:
    """Only lateness counts: a worker can use a whole core and still be on time."""
    stalled, late_s, unread_s = figures["stalled_share"], figures["lateness_s"]["p50"], figures["read_lag_s"]["p50"]
    if not isinstance(stalled, Unknown) and stalled > MAX_STALLED_SHARE:
        return f"a worker was stalled {stalled:.0%} of the time"
    if not isinstance(late_s, Unknown) and late_s > MAX_MEDIAN_LATENESS_S:
        return f"the median call left {late_s * 1000:.0f} ms late"
    if not isinstance(unread_s, Unknown) and unread_s > MAX_MEDIAN_READ_LAG_S:
        return f"in the median call, tokens lay unread for {unread_s * 1000:.0f} ms"
    return None


def _lumped(run: Run, figures: dict[str, Any], window: Window) -> str | None:
    """A server can send chunks in lumps too, so they count only where our loop was late."""
    calls = run.calls.loc[run.calls["measured"], ["start_s", "ttft_s", "duration_s", "chunks", "chunk_offset"]]
    late = not isinstance(lag_s := figures["usual_loop_lag_s"], Unknown) and lag_s > HARMLESS_LOOP_LAG_S
    if late and (share := lumps(run, calls)[0]) > MAX_LUMPED_SHARE:
        return f"a worker usually ran {lag_s * 1000:.0f} ms late, and {share:.0%} of chunks have no time of their own"
    overstated = overstated_ttfts(run, calls, _beats(run, window))
    if overstated > max(HARMLESS_CALLS, MAX_OVERSTATED_SHARE * len(calls)):
        return f"a worker stalled for up to {figures['loop_lag_s']:.2g} s, which overstates {overstated} TTFTs"
    return None


def _incomplete(run: Run, stop_reason: str | None) -> str | None:
    """Why the folder does not hold the whole of the run that was asked for."""
    if stop_reason := stop_reason or (run.event("stopped") or {}).get("reason"):
        return stop_reason.rstrip(".")
    if not run.event("finished"):
        return "its records stop short, with no end in events.jsonl, as after a kill or on a full disk"
    if run.damaged["calls.jsonl"]:
        return f"{run.damaged['calls.jsonl']} lines of calls.jsonl are damaged"
    return run.inconsistency


def _nothing_measured(run: Run) -> str:
    if run.job.mirrored:
        return "No call was measured: none came in the window, or none was the second that an agent sent."
    return "No call started in the measured window. Raise --duration or --users, or cap pauses (--max-idle)."


def problems(run: Run, client_figures: dict[str, Any], stop_reason: str | None) -> list[Problem]:
    """What makes the run not valid."""
    found, measured = [], run.calls.loc[run.calls["measured"], ["outcome", "error"]]
    if why := _incomplete(run, stop_reason):
        found.append(Problem(ProblemKind.INCOMPLETE, f"The run is incomplete: {why}."))
    elif measured.empty:
        found.append(Problem(ProblemKind.NO_CALLS, _nothing_measured(run)))
    if not measured.empty and not (measured["outcome"] == OK).any():
        errors = measured["error"].dropna()
        ending = f": {errors.mode().iloc[0].rstrip('.')}." if len(errors) else "."
        found.append(Problem(ProblemKind.NO_SUCCESS, f"No call succeeded{ending}"))
    return found + [Problem(ProblemKind.CLIENT, message) for message in _bottleneck(run, client_figures)]


def plan(run: Run) -> dict[str, Any]:
    """Planned lengths beside the server's counts, over good measured calls, and the idle time that was cut."""
    calls, figures = run.calls, dict[str, Any]()
    for name in ("prompt_tokens", "output_tokens"):
        counted = calls["measured"] & (calls["outcome"] == OK) & calls[name].notna()
        planned, actual = calls[f"planned_{name}"][counted].sum(), calls[name][counted].sum()
        totals = {"planned": planned, "actual": actual}
        figures[name] = totals if counted.any() else Unknown("no measured call reported its usage").each(*totals)
    cut_s, kept_s = (calls[name][calls["measured"]].sum() for name in ("wait_cut_s", "wait_s"))
    return figures | {"scale": run.job.fit.scale, "idle_removed_share": ratio(cut_s, cut_s + kept_s, "no call waited")}


def plan_warnings(run: Run, figures: dict[str, Any]) -> list[str]:
    job, warnings, removed = run.job, [], figures["idle_removed_share"]
    for name, what in (("prompt_tokens", "Prompts"), ("output_tokens", "Replies")):
        planned, actual = figures[name].values()
        if not (job.mirrored or isinstance(planned, Unknown)) and abs(actual - planned) > PLAN_TOLERANCE * planned:
            warnings.append(
                f"{what} are off plan: {planned:,.0f} tokens planned, and the server counted {actual:,.0f}."
            )
    if job.fit.scale < 1:
        warnings.append(
            f"Every length was scaled by {job.fit.scale:g} to fit a window of {job.fit.window:,} tokens. "
            "Capacity measured this way is an upper bound."
        )
    if job.max_idle_s is not None and not isinstance(removed, Unknown) and removed > 0:
        warnings.append(
            f"Pauses were capped at {job.max_idle_s:g} s, which removed {removed:.0%} of idle time. The hit rate and "
            "capacity are upper bounds, and any gain from affinity does not carry over to real pauses."
        )
    return warnings + (_trace_warnings(job.workload) if "trace" in job.workload else [])


def _trace_warnings(trace: dict[str, Any]) -> list[str]:
    sharing = {
        "recorded": "The trace's block ids fix each prompt, so the model's replies were not sent back.",
        "inferred": "The trace has only lengths. Sharing is inferred within each session; there is none between them.",
        None: "The trace does not show what its prompts share, so they shared nothing: the hit rate is not its own.",
    }
    warnings = [f"{count:,} rows of the trace were skipped: {why}." for why, count in trace.get("skipped", {}).items()]
    warnings += [sharing[trace.get("sharing", "recorded")], *trace.get("notes", [])]
    if estimated := trace.get("estimated_calls"):
        warnings.append(f"The token counts of {estimated:,} calls in the trace are estimated from their bytes.")
    if (replay := trace.get("replay")) and replay["too_long_calls"]:
        fate = {"scale": "", "cut": " and were cut", "skip": " and were skipped"}[replay["too_long"]]
        warnings.append(f"{replay['too_long_calls']:,} calls were too long for the window{fate} (--too-long).")
    if replay and not trace["common_clock"]:
        warnings.append("Each session of this trace has a clock of its own, so all started together.")
    return warnings


def call_warnings(run: Run) -> list[str]:
    calls, warnings = run.calls, []
    if cancelled := (calls["measured"] & (calls["outcome"] == CANCELLED)).sum():
        warnings.append(f"{cancelled} calls were still running at the end. Their TPOT is left out (--drain).")
    if retried := (calls["gateway_retries"] > 0).sum():
        warnings.append(f"The gateway retried {retried} calls, which hides failures and adds to their latency.")
    if (resent := calls["resent"].sum()) > max(5, 0.02 * len(calls)):
        warnings.append(f"{resent} calls were sent twice, because the server closed the connection without an answer.")
    if not run.job.mirrored and (cold := ((calls["phase"] == "prime") & (calls["outcome"] != OK)).sum()):
        warnings.append(f"{cold} priming calls failed or stalled, so their sessions started cold.")
    return warnings + [f"{count} damaged records in {name} were left out." for name, count in run.damaged.items()]
