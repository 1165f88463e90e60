"""A workload's shape in the terminal."""

from typing import Any

from loadgen.report.terminal import console, show_facts, show_notes, table
from loadgen.report.words import number, plain, seconds, share

_SHAPE_ROWS = {
    "prompt_tokens": "Prompt tokens",
    "new_tokens": "  new since the last call",
    "output_tokens": "Output tokens",
    "calls_per_session": "Calls per session",
    "turns_per_session": "Turns per session",
    "calls_per_turn": "Calls per turn",
    "subagents_where_present": "Subagents, where present",
    "think_time_s": "Think time",
    "tool_time_s": "Tool time",
}

_FIT_ROWS = {
    "prompt_tokens": ("p50", "p90"),
    "output_tokens": ("p50", "p90"),
    "calls_per_session": ("p50", "mean", "p90"),
    "think_time_s": ("p50",),
    "tool_time_s": ("p50",),
}


def _output_total(shape: dict[str, Any]) -> str:
    unknown = shape["calls_with_unknown_output"]
    if unknown == shape["calls"]:
        return "output unknown"
    total = f"{number(shape['output_tokens']['total'])} output"
    return f"{total} in the {shape['calls'] - unknown:,} calls whose count is known" if unknown else total


def _facts(shape: dict[str, Any]) -> list[tuple[str, str]]:
    missing = shape.get("missing", {})
    estimated = f" (estimated for {shape['estimated_calls']:,} calls)" if shape.get("estimated_calls") else ""
    inferred = "; inferred from lengths within each session" if shape.get("sharing") == "inferred" else ""
    ideal = f"{share(shape['ideal_hit_rate'])}, with one cache that never evicts{inferred}"
    agents = f"{share(shape['subagent_session_share'], 0)} of sessions have subagents"
    if shape["agent_initiated_share"] is not None:
        agents = f"start {share(shape['agent_initiated_share'], 0)} of calls; {agents}"
    facts = {
        "Tokens": f"{number(shape['prompt_tokens']['total'])} prompt, {_output_total(shape)}{estimated}",
        "Ideal hit rate": f"unknown: {missing['ideal_hit_rate']}" if "ideal_hit_rate" in missing else ideal,
        "Observed": shape["observed_hit_rate"] is not None and f"{share(shape['observed_hit_rate'])} hit when recorded",
        "No output": shape["calls_without_output"] and f"{shape['calls_without_output']:,} calls, as when one fails",
        "Agents": shape["sessions"] and agents,
        "Rewrites": ", ".join(f"{count:,} by {why.replace('_', ' ')}" for why, count in shape["rewrites"].items()),
    }
    skipped = [("Skipped", f"{count:,}: {plain(why)}") for why, count in shape.get("skipped", {}).items()]
    return [(label, text) for label, text in facts.items() if text] + skipped


def show_shape(name: str, shape: dict[str, Any]) -> None:
    out, columns = console(), ("p50", "mean", "p95", "max")
    kind = f" ({shape['format']})" if "format" in shape else ""
    sessions = f"{shape['sessions']:,} sessions" if shape["sessions"] else "no session ids"
    out.print(f"{plain(name)}{kind}: {sessions}, {shape['calls']:,} calls", style="bold")
    rows = [
        [label, *((seconds if key.endswith("_s") else number)(shape[key][column]) for column in columns)]
        for key, label in _SHAPE_ROWS.items()
        if shape[key]["max"] is not None
    ]
    out.print(table(columns, rows))
    out.print()
    show_facts(out, _facts(shape))
    show_notes(out, "Note", shape.get("notes", []), "yellow")
    for member, figures in shape.get("classes", {}).items():
        out.print()
        show_shape(member, figures)


def show_fit(figures: dict[str, Any], path: object) -> None:
    out, trace, ours, sizing = console(), figures["trace"], figures["synthetic"], figures["sizing"]
    rows = [
        [
            f"{_SHAPE_ROWS[key]}, {point}",
            *((seconds if key.endswith("_s") else number)(s[key][point]) for s in (trace, ours)),
        ]
        for key, points in _FIT_ROWS.items()
        for point in points
        if trace[key][point] is not None
    ]
    rows.append(["Ideal hit rate", share(trace["ideal_hit_rate"]), share(ours["ideal_hit_rate"])])
    rows += [["Observed hit rate", share(trace["observed_hit_rate"]), ""]] if trace["observed_hit_rate"] else []
    out.print(table(("Trace", "Synthetic"), rows, f"{trace['format']}, {trace['calls']:,} calls"))
    out.print()
    worked = sizing["calls_per_hour_of_work"]
    why_unknown = (
        "with times this coarse" if trace["sessions"] and "think_time_s" in trace["missing"] else "with no sessions"
    )
    rate = f"{number(worked)} per hour of work" if worked else f"per hour of work unknown, {why_unknown}"
    duty = f"; a duty cycle of {sizing['duty_cycle']:.2g}" if sizing["duty_cycle"] else ""
    in_all = f"; {number(sizing['calls_per_hour'])} an hour in all" if sizing["calls_per_hour"] else ""
    lengths = ", ".join(f"{point} {number(sizing['prompt_tokens'][point])}" for point in ("p50", "mean", "p95", "max"))
    show_facts(out, [("Calls", f"{rate}{duty}{in_all}"), ("Prompts", lengths)])
    out.print()
    bins = [
        [seconds(b["from_s"]), f"{b['calls']:,}", share(b["ideal"]), share(b["observed"])]
        for b in sizing["hit_rate_over_time"]
    ]
    out.print(table(("Calls", "Ideal", "Observed"), bins, "Hit rate from" if in_all else "Hit rate, into a session"))
    out.print()
    show_notes(out, "Note", figures["notes"], "yellow")
    out.print(f"The profile is in {plain(path)}.")
