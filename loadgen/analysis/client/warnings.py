"""What a reader should know about the load that we sent, before trusting the figures."""

from typing import Any

from loadgen.analysis.client.plan import PlanFigures
from loadgen.protocols.outcome import Outcome
from loadgen.store.records import Unknown
from loadgen.store.run import Run

PLAN_TOLERANCE = 0.05


def plan_warnings(run: Run, figures: PlanFigures) -> list[str]:
    job, removed = run.job, figures.idle_removed_share
    warnings = []
    for name, what in (("prompt_tokens", "Prompts"), ("output_tokens", "Replies")):
        planned, actual = vars(getattr(figures, name)).values()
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
    if cancelled := (calls["measured"] & (calls["outcome"] == Outcome.CANCELLED)).sum():
        warnings.append(f"{cancelled} calls were still running at the end. Their TPOT is left out (--drain).")
    if retried := (calls["gateway_retries"] > 0).sum():
        warnings.append(f"The gateway retried {retried} calls, which hides failures and adds to their latency.")
    if (resent := calls["resent"].sum()) > max(5, 0.02 * len(calls)):
        warnings.append(f"{resent} calls were sent twice, because the server closed the connection without an answer.")
    if not run.job.mirrored and (cold := ((calls["phase"] == "prime") & (calls["outcome"] != Outcome.OK)).sum()):
        warnings.append(f"{cold} priming calls failed or stalled, so their sessions started cold.")
    return warnings + [f"{count} damaged records in {name} were left out." for name, count in run.damaged.items()]
