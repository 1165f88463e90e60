"""The profile of a trace, as YAML, with the trace's figures beside those that it synthesises."""

from dataclasses import replace
from typing import Any

import yaml

from loadgen.errors import BadInput
from loadgen.workload.fitting import estimate
from loadgen.workload.fitting.refine import refine, synthetic
from loadgen.workload.fitting.sizing import sizing_figures
from loadgen.workload.shape import inspected
from loadgen.workload.workload import Workload

_MAX_SESSIONS = 50_000  # that distributions are read from, evenly spread
_FEW_SESSIONS, _HELD_SESSIONS = 30, 5000
_HEADING = """# Fitted by `loadgen fit` to {calls:,} calls ({kind}). It holds no text and no identity.
# Lengths are tokens, and times seconds. Edit it freely; `loadgen inspect` shows what it sends.
"""
_KEY_OF_FIGURE = {"tool_time_s": "tool_time", "think_time_s": "think_time", "calls_per_turn": "calls_per_turn"}


def _unfitted(trace: dict[str, Any], single: bool) -> dict[str, str]:
    """The keys of the profile that the trace cannot give, each with the reason."""
    missing = {} if single else trace["missing"]
    return {key: missing[figure] for figure, key in _KEY_OF_FIGURE.items() if figure in missing}


def _cautions(trace: dict[str, Any], single: bool) -> list[str]:
    """What in the profile does not come from the trace. The file says so too, since it outlives the terminal."""
    cautions = [
        f"{key} is not fitted, and keeps its default: {reason}. Set it yourself."
        for key, reason in _unfitted(trace, single).items()
    ]
    if "output_tokens" in trace["missing"]:
        cautions.append("output_tokens is a guess from stand-ins, since no output count is known. Set it yourself.")
    return cautions


def _notes(workload: Workload, trace: dict[str, Any], ours: dict[str, Any], single: bool) -> list[str]:
    notes = list(trace["notes"]) + [f"{count:,} rows were left out: {why}." for why, count in workload.skipped.items()]
    notes += _cautions(trace, single)
    if single:
        notes.append("The trace shows no session of several calls, so the profile sends single calls, back to back.")
    elif trace["sessions"] < _FEW_SESSIONS:
        notes.append(
            f"{trace['sessions']} sessions are few: the profile describes these, and perhaps not your traffic."
        )
    if trace["sharing"] == "inferred":
        notes.append("The trace's sharing is inferred from lengths, within each session.")
    if trace["estimated_calls"]:
        notes.append(f"The token counts of {trace['estimated_calls']:,} calls are estimated from their bytes.")
    known = [name for name in ("prompt_tokens", "output_tokens") if trace[name]["p50"] is not None]
    lengths = [(name, point) for name in known for point in ("p50", "p90")]
    off = [f"{name} {p}" for name, p in lengths if abs(ours[name][p] - trace[name][p]) > 0.15 * trace[name][p] + 1]
    off += ["the hit rate"] if abs(ours["ideal_hit_rate"] - (trace["ideal_hit_rate"] or 0)) > 0.03 else []
    return notes + ([f"The profile is not close in {', '.join(off)}. To keep them, replay the trace."] if off else [])


def fit_profile(workload: Workload) -> tuple[str, dict[str, Any]]:
    """The YAML, and the figures."""
    assert workload.trace
    if len(workload.recorded) <= _HELD_SESSIONS:  # built once, rather than for each pass
        workload = replace(workload, recorded=tuple(workload.recorded))
    sessions, trace = workload.recorded, inspected(workload, 0, len(workload.recorded))
    observed = estimate.Observed(sessions[:: len(sessions) // _MAX_SESSIONS + 1])
    if not any(observed.outputs()):
        raise BadInput(f"No call of {workload.name} has any output, so there are no output lengths to fit.")
    if single := len(sessions) == trace["calls"]:
        ours = synthetic(data := estimate.single_calls(observed, trace["ideal_hit_rate"]))
    else:
        unfitted = _unfitted(trace, single)
        first = {key: value for key, value in estimate.agents(observed).items() if key not in unfitted}
        # An inferred rate leaves out replies and the prefix that sessions share, both of which a profile has.
        inferred = trace["sharing"] == "inferred"
        wanted = max(trace["ideal_hit_rate"], trace["observed_hit_rate"] or 0) if inferred else trace["ideal_hit_rate"]
        data, ours = refine(first, trace | {"ideal_hit_rate": wanted})
        trace = trace | {"fitted_hit_rate": wanted}
    text = _HEADING.format(calls=trace["calls"], kind=trace["format"])
    text += "".join(f"# {caution}\n" for caution in _cautions(trace, single))
    text += yaml.safe_dump(data, sort_keys=False, default_flow_style=None, width=160)
    shows_work = not single and "think_time_s" not in trace["missing"]
    sizing = sizing_figures(sessions, shows_work, bool(trace["sharing"])) | {"prompt_tokens": trace["prompt_tokens"]}
    sizing |= {} if workload.trace and workload.trace.common_clock else {"calls_per_hour": None}
    notes = _notes(
        workload, trace | {"ideal_hit_rate": trace.get("fitted_hit_rate", trace["ideal_hit_rate"])}, ours, single
    )
    return text, {"trace": trace, "synthetic": ours, "sizing": sizing, "notes": notes}
