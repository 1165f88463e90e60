"""`ab --budget` in real time: its verdict and its time, on the simulator over HTTP and on real vLLM on a CPU.

usage: python benchmarks/budget_attempts.py FOLDER [CASE ...]

The cases with `vllm` in their names need `runners/stack/install.sh vllm`, and two quiet cores. Each engine gets one.
"""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import yaml
from meter import LOADGEN

STACK = Path(__file__).resolve().parents[1] / "runners/stack"
PORTS = (18100, 18101)
FEW_USERS = ["copilot", "--users", "6", "--max-idle", "1s", "--budget", "10m"]
AFFINITY = ["--vary", "affinity", "--gpu-hour-price", "2.5", "--budget", "15m"]
ON_SIMULATOR = {
    "40-users": ["copilot", "--users", "40", "--budget", "10m"],
    "40-users-slower": [
        "copilot",
        "--users",
        "40",
        "--trials",
        "3",
        "--budget",
        "10m",
        "--b-set",
        "sim.cost_scale=1.2",
    ],
    "6-users": FEW_USERS,
    "6-users-slower": [*FEW_USERS, "--b-set", "sim.cost_scale=1.2"],
    "affinity": ["copilot", "--users", "40", *AFFINITY],
    "affinity-skewed": ["skewed.yaml", "--users", "8", "--sim", "replicas=4", "--sim", "token_s=650e-6", *AFFINITY],
}
# The new arm's further flags for vLLM
ON_VLLM = {f"vllm-same-{number}": [] for number in (1, 2, 3)} | {"vllm-no-caching": ["--no-enable-prefix-caching"]}
VLLM_LOAD = ["copilot", "--users", "4", "--context-window", "3072", "--budget", "10m"]
# A session sends bursts of 24 subagents under its one id, and has little to cache.
SKEWED = {
    "extends": "copilot",
    "system_tokens": 50,
    "tools": {"count": 0},
    "opening_tokens": 0,
    "turns": 1,
    "calls_per_turn": 2,
    "output_tokens": 8,
    "intensity": 1,
    "think_time": {"median": 30, "mean": 40},
    "subagents": {"count": 24, "burst": 24, "calls": 1, "system_tokens": 50, "task_tokens": 400, "result_tokens": 5},
}


@contextmanager
def two_engines(root, new_flags):
    environment = os.environ | {"STACK_RUN": str(root / "stack")}
    try:
        for core, (port, flags) in enumerate(zip(PORTS, ([], new_flags), strict=True)):
            command = ["taskset", "-c", str(core), STACK / "serve.sh", "vllm", str(port), *flags]
            subprocess.run(command, env=environment, stdout=sys.stderr, check=True)
        yield ["--a", f"http://127.0.0.1:{PORTS[0]}", "--b", f"http://127.0.0.1:{PORTS[1]}"]
    finally:
        subprocess.run([STACK / "stop.sh"], env=environment, stdout=sys.stderr)


def attempt(root, name, flags):
    began = time.monotonic()
    subprocess.run([*LOADGEN, "ab", *flags, "--out", name], cwd=root, stdout=sys.stderr)
    minutes = (time.monotonic() - began) / 60
    result = json.loads((root / name / "comparison.json").read_text())
    found = result["affinity"]["effect"] if "affinity" in result else ", ".join(result.get("causes", []))
    print(f"| {name} | {result['verdict']} | {found} | {result['trials']} | {minutes:.1f} min |", flush=True)


def main():
    root = Path(sys.argv[1]).resolve()
    root.mkdir(parents=True, exist_ok=True)
    (root / "skewed.yaml").write_text(yaml.safe_dump(SKEWED))
    print("| Case | Verdict | Cause or effect | Pairs of trials | Time |")
    for name in sys.argv[2:] or [*ON_SIMULATOR, *ON_VLLM]:
        if name in ON_SIMULATOR:
            attempt(root, name, ON_SIMULATOR[name])
        else:
            with two_engines(root, ON_VLLM[name]) as arms:
                attempt(root, name, [*VLLM_LOAD, *arms, "--seed", str(10 * list(ON_VLLM).index(name))])


if __name__ == "__main__":
    main()
