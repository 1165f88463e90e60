"""The one-screen summary as rows of plain text, for any kind of report to lay out."""

from typing import Any

from loadgen.report.run import configuration
from loadgen.report.words import number, plain, seconds, share

LATENCY_COLUMNS = ("p50", "p90", "p95", "p99", "samples")
_STALLS_SHOWN = 3
_LATENCIES = {"ttft_s": "TTFT", "tpot_s": "TPOT", "turn_s": "Turn", "session_s": "Session"}
Summary = dict[str, Any]


def latency_rows(figures: Summary) -> list[list[str]]:
    rows = []
    for name, label in _LATENCIES.items():
        spread = figures[name]
        samples = f"{spread['count']:,}" + (f" (+{spread['unfinished']:,} open)" if spread.get("unfinished") else "")
        samples += f" (+{spread['held_back']:,} held back by stalls, estimated)" if spread.get("held_back") else ""
        rows.append([label, *(seconds(spread[column]) for column in LATENCY_COLUMNS[:-1]), samples])
    return rows


def _calls(summary: Summary) -> str:
    calls = summary["calls"]
    tries = f"; {summary['retries']['attempts_per_call']:.2f} attempts a call" if summary["retries"]["count"] else ""
    cancelled = f", {calls['cancelled']:,} cut off" if calls["cancelled"] else ""
    return f"{calls['ok']:,} ok, {calls['failed']:,} failed{cancelled}; {calls['by_subagents']:,} by subagents{tries}"


def _throughput(summary: Summary) -> str:
    calls, _, prompt, output = map(number, summary["throughput"].values())
    window = summary["window"]
    loaded_s = window["loaded_s"] - window["start_s"]
    span = f", over the {seconds(loaded_s)} at full load" if loaded_s < window["seconds"] else ""
    return f"{calls} calls/s; {prompt} prompt and {output} output tokens/s{span}"


def _cache(summary: Summary) -> str:
    cache = summary["cache"]
    hit = f"{share(cache['hit_rate'])} hit"
    if cache["hit_rate"] is None and cache["server_hit_rate"] is not None:
        hit = f"{share(cache['server_hit_rate'])} hit (from /metrics)"
    elif cache["hit_rate"] is None:
        hit = f"hit rate unknown: {summary['missing']['cache.hit_rate']}"
    if cache["external_hit_rate"]:
        hit += f", {share(cache['gpu_hit_rate'])} on the GPU and {share(cache['external_hit_rate'])} from other tiers"
    sticky = (
        "" if cache["stickiness"] is None else f"; {share(cache['stickiness'], 0)} of calls stayed on their replica"
    )
    return f"{hit}; ideal {share(cache['ideal_hit_rate'])}{sticky}"


def _request_time(summary: Summary) -> str:
    split = summary["split"]["request_time"]
    if split["prefill_share"] is None:
        return f"unknown: {summary['missing']['split.request_time.prefill_share']}"
    parts = {name: split[f"{name}_s"] for name in ("queue", "prefill", "decode") if split[f"{name}_s"] is not None}
    shares = ", ".join(f"{name} {share(value / sum(parts.values()))}" for name, value in parts.items())
    return shares + (
        " (engine counters)" if split["source"] == "engine" else " (our clocks: prefill includes queueing)"
    )


def _gpu_time(summary: Summary) -> str:
    split = summary["split"]["gpu_time"]
    if split["prefill_share"] is None:
        return f"unknown: {summary['missing']['split.gpu_time.prefill_share']}"
    low, high, idle = split["prefill_share_low"], split["prefill_share_high"], split["idle_s"] / split["wall_s"]
    from_engine = summary["split"]["gpu_time_source"] == "engine"
    source = "timed by the engine" if from_engine else f"estimated; {low:.0%} to {high:.0%}"
    return f"prefill {split['prefill_share']:.0%} of busy time ({source}); idle {idle:.0%}"


def _cost(summary: Summary) -> str:
    cost = summary["cost"]
    if cost["total"] is None:
        return f"unknown: {summary['missing']['cost.total']}"
    session, output, tokens = (
        number(cost[f"per_{unit}"]) for unit in ("session", "million_output_tokens", "million_tokens")
    )
    priced = " and ".join(cost["parts"]).replace("gpus", "GPU hours")
    return f"{session} a session; {output} a million output tokens; {tokens} a million with prompts (pricing {priced})"


def _energy(summary: Summary) -> str:
    energy = summary["energy"]
    if energy["joules"] is None:
        return f"unknown: {summary['missing']['energy.joules']}"
    prefill = summary["split"]["energy"]["prefill_share"]
    phases = "" if prefill is None else f"; prefill {prefill:.0%} of busy energy (estimated)"
    integrated = " (integrated from power)" if energy["method"] == "integrated" else ""
    return (
        f"{number(energy['joules'])} J{integrated}; {number(energy['mean_watts'])} W over {energy['gpus']} "
        f"GPU{'s' * (energy['gpus'] > 1)}; {number(energy['joules_per_output_token'])} J per output token{phases}"
    )


def _lateness(summary: Summary) -> str:
    late, due = summary["client"]["lateness_s"], summary["ttft_from_due_s"]
    return (
        f"calls left {seconds(late['p50'])} late at the median and {seconds(late['p95'])} at p95; "
        f"TTFT from the due time is {seconds(due['p50'])} and {seconds(due['p95'])}"
    )


def slo_line(rule: dict[str, Any]) -> str:
    show = {"seconds": seconds, "share": share, "tokens/s": number}[rule["unit"]]
    if rule["met"] is None:
        return f"{rule['slo']}: not settled ({rule['note']})"
    value = "; ".join(filter(None, ["" if rule["value"] is None else show(rule["value"]), rule["note"]]))
    return f"{rule['slo']}: {'met' if rule['met'] else 'MISSED'} ({value})"


def _slos(summary: Summary) -> list[tuple[str, str]]:
    slo = summary["slo"]
    good, sessions = slo["goodput"], slo["sessions"]
    whole = f"; {share(sessions['met_share'], 0)} of {sessions['count']:,} whole sessions" if sessions["count"] else ""
    rates = f"{number(good['calls_per_s'])} calls/s and {number(good['output_tokens_per_s'])} output tokens/s"
    goodput = f"{rates}: {share(good['call_share'])} of calls met every limit{whole}"
    if good["call_share"] is None:
        goodput = f"unknown: {summary['missing']['slo.goodput.call_share']}"
    return [*(("SLO", slo_line(rule)) for rule in slo["rules"]), ("Goodput", goodput)]


def _stall(stall: dict[str, Any]) -> str:
    who = {"fleet": "The fleet", "replica": f"One replica, {stall['name']},", "call": "One call"}[stall["scope"]]
    when = f"from {seconds(stall['start_s'])} into the window" if stall["start_s"] > 0 else "from before the window"
    waiting = "" if stall["scope"] == "call" else f", while {stall['calls']:,} call{'s' * (stall['calls'] > 1)} waited"
    ending = "" if stall["recovered"] else ", and had not recovered when we gave up"
    return f"{who} gave no token for {seconds(stall['seconds'])}, {when}{waiting}{ending}."


def stalls(summary: Summary) -> list[str]:
    """Sentences that lead a report, since the latency of calls does not show an outage."""
    found = summary["stalls"]
    if not found["count"]:
        return []
    lines = [
        f"Stalls took {share(found['share'])} of the fleet's time in the window.",
        *map(_stall, found["longest"][:_STALLS_SHOWN]),
    ]
    if (more := found["count"] - _STALLS_SHOWN) > 0:
        lines.append(f"There {'was' if more == 1 else 'were'} {more:,} more.")
    return list(map(plain, lines))


def facts(summary: Summary) -> list[tuple[str, str]]:
    speed, failures = summary["interactivity"], summary["calls"]["failures"]
    rows = [
        ("Calls", _calls(summary)),
        *(("", f"{failure['count']:,} {kind}: {failure['message'][:160]}") for kind, failure in failures.items()),
        ("Throughput", _throughput(summary)),
        (
            "Interactivity",
            f"{number(speed['p50'])} tokens/s at the median; the slowest tenth below {number(speed['p10'])}",
        ),
        ("Cache", _cache(summary)),
        ("Request time", _request_time(summary)),
        ("GPU time", _gpu_time(summary)),
        ("Energy", _energy(summary)),
        *([("Fleet", "; ".join(found))] if (found := configuration.traits(summary)) else []),
        *([("Lateness", _lateness(summary))] if summary["replay"] else []),
        *(_slos(summary) if summary["slo"] else []),
        *([("Cost", _cost(summary))] if summary["cost"]["prices"] else []),
    ]
    return [(label, plain(text)) for label, text in rows]


CLASS_COLUMNS = ("ok", "failed", "TTFT p50", "TTFT p95", "TPOT p50", "hit rate")


def class_rows(summary: Summary) -> list[list[str]]:
    return [
        [
            plain(name),
            f"{figures['calls']['ok']:,}",
            f"{figures['calls']['failed']:,}",
            seconds(figures["ttft_s"]["p50"]),
            seconds(figures["ttft_s"]["p95"]),
            seconds(figures["tpot_s"]["p50"]),
            share(figures["cache"]["hit_rate"]),
        ]
        for name, figures in summary["classes"].items()
    ]


def time_lost(finding: dict[str, Any]) -> str:
    lost = finding["time_lost_share"]
    return "time lost unknown" if lost is None else f"an estimated {share(min(lost, 1), 0)} of request time"


def finding_line(finding: dict[str, Any]) -> str:
    return f"{finding['title']} ({time_lost(finding)}). {finding['evidence']} {finding['advice']}"
