"""`sweep` beside `size` on simulated fleets; with capped pauses; and with affinity varied.

usage: python benchmarks/capacity.py FOLDER [CASE ...]

So that a level takes seconds, `copilot` is scaled down: every length and the KV cache by 8, and its pauses by 100.
"""

import json
import subprocess
import sys
from pathlib import Path

import yaml
from fleets import H100
from meter import LOADGEN

from loadgen.sizing.recommendation import LeverName
from loadgen.workload.library import load_profile

LENGTHS = 8
PAUSES = 100
SHORT_LEVELS = ["--duration", "10", "--warmup", "2", "--drain", "3", "--max-duration", "20"]
# Sessions are joined as if calls took their real time, so too many are busy at first. A capacity needs that to pass.
LONG_LEVELS = ["--duration", "40", "--warmup", "15", "--drain", "3", "--max-duration", "40"]
SPEED = 1 / 12.5  # of each step. With replies an eighth as long, a call then takes a hundredth of the time too
SLO = ["--slo", "ttft.p90<0.1s", "--slo", f"interactivity.p10>{20 / SPEED:g}"]
FLEETS = {
    "kv": {"replicas": 1},
    "decode": {"replicas": 1, "kv_tokens": 10**7},
    "gateway": {"replicas": 1, "kv_tokens": 10**7, "gateway_slots": 1, "gateway_token_s": 3e-6},
}
# A session sends bursts of 24 subagents under its one id, and has little to cache.
SKEWED = {
    "system_tokens": 50,
    "tools": {"count": 0},
    "opening_tokens": 0,
    "turns": 1,
    "calls_per_turn": 2,
    "output_tokens": 8,
    "intensity": 1,
    "think_time": {"median": 3, "mean": 4},
    "subagents": {"count": 24, "burst": 24, "calls": 1, "system_tokens": 50, "task_tokens": 400, "result_tokens": 5},
}
SKEWED_FLEET = {"replicas": 4, "token_s": 20 * H100["token_s"]}


def scaled(value, name=""):
    divisor = LENGTHS if name.endswith(("tokens", "window")) else PAUSES if name.endswith("_time") else None
    if isinstance(value, dict):
        return {key: scaled(item, name if divisor else key) for key, item in value.items()}
    if name == "count" and isinstance(value, int):
        return max(1, value // LENGTHS)
    return value if not divisor or value is None else value / divisor if divisor == PAUSES else round(value / divisor)


def write_scaled_profile(path, changes):
    path.write_text(yaml.safe_dump(scaled(load_profile("copilot").model_dump(mode="json")) | changes))


def scaled_fleet_flags(fleet):
    fleet = H100 | fleet
    costs = {"context_s": fleet["context_s"] * LENGTHS, "attention_s": fleet["attention_s"] * LENGTHS}
    fleet |= costs | {"kv_tokens": fleet["kv_tokens"] // LENGTHS, "step_tokens": 1024, "cost_scale": SPEED}
    return [word for key, value in fleet.items() for word in ("--sim", f"{key}={value:.12f}".rstrip("0").rstrip("."))]


def sweep(folder, name, fleet, *flags, times=SHORT_LEVELS, **changes):
    if not (result := folder / name / "sweep.json").exists():
        write_scaled_profile(folder / f"{name}.yaml", changes)
        sim = scaled_fleet_flags(fleet)
        subprocess.run(
            [*LOADGEN, "sweep", f"{name}.yaml", *sim, *times, *SLO * ("--slo" not in flags), *flags, "--out", name],
            cwd=folder,
            stdout=sys.stderr,
        )
    return json.loads(result.read_text())


def span(found):
    return "{low} to {high}".format(**found["capacity"])


def against_size(folder, name):
    found = sweep(folder, name, FLEETS[name], "--users", "20", times=LONG_LEVELS)
    people = sized(folder, name)
    error = people / ((found["capacity"]["low"] + found["capacity"]["high"]) / 2) - 1
    print(f"| {name} | {span(found)} | {len(found['levels'])} | {found['limit']} | {people} ({error:+.0%}) |")


def sized(folder, name):
    """The people that `size` says one such replica carries."""
    levers = [word for lever in LeverName for word in ("--without", lever)]
    fleet = ["--twin", "h100", *scaled_fleet_flags(FLEETS[name])]
    command = [*LOADGEN, "size", f"{name}.yaml", "--people", "8", *SLO, *fleet, *levers, "--json"]
    baseline = json.loads(subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, check=True).stdout)["baseline"]
    assert baseline["replicas"] == 1
    return baseline["people_carried"]


def capped(folder, _):
    found = sweep(folder, "capped", FLEETS["kv"], "--users", "4", "--max-idle", str(5 / PAUSES))
    print(f"Capped: {span(found)} users, or {found['people']} people; upper bound: {found['upper_bound']}")


def affinity(folder, name):
    fleet = SKEWED_FLEET if name == "skewed" else {"replicas": 4}
    flags = ("--vary", "affinity", "--users", "8" if name == "skewed" else "40", "--max-levels", "5")
    flags += ("--slo", "ttft.p90<0.8s") * (name == "skewed")
    varied = sweep(folder, name, fleet, *flags, **(SKEWED if name == "skewed" else {}))["affinity"]
    print(f"{name}: {span(varied['on'])} with affinity, {span(varied['off'])} without: {varied['verdict']}")


def main():
    (folder := Path(sys.argv[1])).mkdir(parents=True, exist_ok=True)
    cases = dict.fromkeys(FLEETS, against_size) | {"capped": capped, "copilot": affinity, "skewed": affinity}
    print("| Bound by | Sweep | Levels | Limit named | Size |")
    for name in sys.argv[2:] or cases:
        cases[name](folder, name)


if __name__ == "__main__":
    main()
