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


def _facts(shape: dict[str, Any]) -> list[tuple[str, str]]:
    missing, totals = shape.get("missing", {}), [number(shape[n]["total"]) for n in ("prompt_tokens", "output_tokens")]
    estimated = f" (estimated for {shape['estimated_calls']:,} calls)" if shape.get("estimated_calls") else ""
    inferred = "; inferred from lengths within each session" if shape.get("sharing") == "inferred" else ""
    ideal = f"{share(shape['ideal_hit_rate'])}, with one cache that never evicts{inferred}"
    agents, subagents = share(shape["agent_initiated_share"], 0), share(shape["subagent_session_share"], 0)
    facts = {
        "Tokens": f"{totals[0]} prompt, {totals[1]} output{estimated}",
        "Ideal hit rate": f"unknown: {missing['ideal_hit_rate']}" if "ideal_hit_rate" in missing else ideal,
        "Observed": shape["observed_hit_rate"] is not None and f"{share(shape['observed_hit_rate'])} hit when recorded",
        "No output": shape["calls_without_output"] and f"{shape['calls_without_output']:,} calls, as when one fails",
        "Agents": shape["sessions"] and f"start {agents} of calls; {subagents} of sessions have subagents",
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
