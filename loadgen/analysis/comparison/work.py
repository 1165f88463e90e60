"""What differed between the arms, and whether they did the same work."""

from typing import Any

import pandas as pd

from loadgen.analysis.comparison.metrics import Pairs, match
from loadgen.analysis.comparison.trial import Trial
from loadgen.analysis.gpu.roles import GpuRole
from loadgen.workload.library import parse_profile

MAX_REPLY_GAP, MAX_PROMPT_GAP = 0.03, 0.05
_NOT_THE_ENGINE = {
    "gateway_cache": "were answered by the gateway's response cache",
    "fallback": "were answered by a fallback",
    "key_limit": "were refused by the key's own limit",
}


def _plan(trial: Trial) -> dict[str, Any]:
    job = trial.description["job"]
    workload = {name: job["workload"].get(name) for name in ("name", "sessions", "replay")}
    if profile := job["workload"].get("profile"):  # through today's schema, since releases add keys
        workload = parse_profile(profile, "run.json").model_dump(mode="json")
    return {
        "workload": {name: value for name, value in workload.items() if name not in ("description", "run")},
        "scale": job["fit"]["scale"],
        "cap on pauses": job["max_idle_s"],
        **{name: job[name] for name in ("seed", "users", "rate", "sessions")},
    }


def other_plans(pairs: Pairs) -> list[str]:
    """Ways in which the arms were not asked the same thing. No verdict can rest on such runs."""
    reasons = []
    for base, new in ([_plan(trial) for trial in pair] for pair in pairs):
        for name in (name for name in base if base[name] != new[name]):
            values = "" if name == "workload" else f" ({base[name] or 'none'} and {new[name] or 'none'})"
            reasons.append(f"The arms differ in {name}{values}.")
    for side, arm in enumerate(("base", "new")):
        if any(_plan(pair[side]) | {"seed": 0} != _plan(pairs[0][side]) | {"seed": 0} for pair in pairs):
            reasons.append(f"The {arm} arm's trials differ in workload or load.")
    if len({trial.summary["simulated"] for pair in pairs for trial in pair}) > 1:
        reasons.append("Only some of the runs are simulated.")
    return list(dict.fromkeys(reasons))[:5]


def invalid_runs(pairs: Pairs) -> list[str]:
    return [
        f"Trial {number} of the {arm} arm is not valid. {trial.summary['invalid_reasons'][0]}"
        for number, pair in enumerate(pairs, 1)
        for arm, trial in zip(("base", "new"), pair, strict=True)
        if not trial.summary["valid"]
    ]


def unequal_work(pairs: Pairs) -> list[str]:
    """Ways in which an arm was asked the same and did less, or did not do it itself."""
    reasons = []
    for name, what, limit in (("output", "replies", MAX_REPLY_GAP), ("prompt", "prompts", MAX_PROMPT_GAP)):
        both = [pd.concat([trial.calls[name] for trial in pair], axis=1, join="inner").dropna() for pair in pairs]
        before, after = (sum(rows.iloc[:, side].sum() for rows in both) for side in (0, 1))
        if before and abs(gap := after / before - 1) > limit:
            reasons.append(
                f"The new arm's {what} were {abs(gap):.0%} {'longer' if gap > 0 else 'shorter'} for the same calls."
            )
    calls = match(pairs, "calls", common=False)
    for side, (arm, rows) in enumerate((("base", calls.base), ("new", calls.new))):
        if rows["output"].isna().all() and not rows["failed"].all():
            reasons.append(
                f"The {arm} arm reported no usage that can be true, so we cannot tell that its replies were as long."
            )
        for name in ("engine version", "model"):
            if len(seen := set().union(*(_setup(pair[side]).get(name, ()) for pair in pairs))) > 1:
                reasons.append(f"The {arm} arm's {name} changed between trials: {', '.join(sorted(seen))}.")
    return reasons + not_the_engine(pairs, "fallback")


def not_the_engine(pairs: Pairs, *kinds: str) -> list[str]:
    return [
        f"In the {arm} arm, {count:,} calls {_NOT_THE_ENGINE[kind]}."
        for side, arm in enumerate(("base", "new"))
        for kind in kinds
        if (count := sum(pair[side].summary["calls"]["failures"].get(kind, {}).get("count", 0) for pair in pairs))
    ]


def _serving(gpus: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [gpu for gpu in gpus if gpu["role"] == GpuRole.SERVING]


def _setup(trial: Trial) -> dict[str, set[Any]]:
    description, summary = trial.description, trial.summary
    server, settings, gpus = description["server"], description["settings"], _serving(summary["gpus"])
    single = {
        "target": server["url"] if settings["target"] else None,
        "proxy": settings.get("proxy"),
        "model": ", ".join(summary["models"]),
        "engine version": server["version"],
        "engine fingerprint": server["fingerprint"],
        "LiteLLM version": server["litellm"],
        "loadgen version": description["versions"]["loadgen"],
        "affinity": "on" if summary["load"]["affinity"] else "off",
        "engines": len(summary["engines"]) or None,
        "GPUs": len(gpus) or None,
        "stream interval": summary["traits"]["stream_interval"],
        "speculation": "on" if summary["traits"]["speculation"] else None,
        "asked for hidden tokens": summary["traits"]["hidden_tokens"]["asked_for"],
        "length controls": ", ".join(description["job"]["dialect"]["length_fields"]),
        **{name: settings[name] for name in ("duration", "warmup", "tool_choice", "gateway_features")},
        **{f"{group}.{name}": value for group in ("sim", "extra_body") for name, value in settings[group].items()},
    }
    setup: dict[str, set[Any]] = {name: {str(value)} for name, value in single.items() if value is not None}
    for gpu in gpus:
        limit = gpu.get("power_limit_w", {}).get("max")
        for name, value in (
            ("GPU", gpu["info"].get("name")),
            ("driver", gpu["info"].get("driver")),
            ("power limit, W", limit),
        ):
            setup.setdefault(name, set()).update([str(value)] if value else [])
    for engine in summary["engines"]:
        for name, value in engine["info"].get("settings", {}).items():
            setup.setdefault(f"engine.{name}", set()).add(str(value))
    return setup


def differences(pairs: Pairs) -> dict[str, dict[str, str | None]]:
    arms = [[_setup(pair[side]) for pair in pairs] for side in (0, 1)]
    names, found = dict.fromkeys(name for arm in arms for setup in arm for name in setup), {}
    for name in names:
        base, new = (", ".join(sorted(set().union(*(setup.get(name, ()) for setup in arm)))) or None for arm in arms)
        if base != new:
            found[name] = {"base": base, "new": new}
    return found
