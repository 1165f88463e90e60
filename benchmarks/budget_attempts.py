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

from capacity import SKEWED, SKEWED_FLEET, scaled_fleet_flags, write_scaled_profile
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
    "affinity-skewed": ["skewed.yaml", "--users", "8", *scaled_fleet_flags(SKEWED_FLEET), *AFFINITY],
}
# The new arm's further flags for vLLM
ON_VLLM = {f"vllm-same-{number}": [] for number in (1, 2, 3)} | {"vllm-no-caching": ["--no-enable-prefix-caching"]}
VLLM_LOAD = ["copilot", "--users", "4", "--context-window", "3072", "--budget", "10m"]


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
    write_scaled_profile(root / "skewed.yaml", SKEWED)
    print("| Case | Verdict | Cause or effect | Pairs of trials | Time |")
    for name in sys.argv[2:] or [*ON_SIMULATOR, *ON_VLLM]:
        if name in ON_SIMULATOR:
            attempt(root, name, ON_SIMULATOR[name])
        else:
            with two_engines(root, ON_VLLM[name]) as arms:
                attempt(root, name, [*VLLM_LOAD, *arms, "--seed", str(10 * list(ON_VLLM).index(name))])


if __name__ == "__main__":
    main()
