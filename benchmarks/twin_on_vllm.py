"""A twin of one real vLLM on a CPU, beside agent runs on that engine, and on two of them behind LiteLLM.

usage: runners/stack/install.sh vllm litellm && python benchmarks/twin_on_vllm.py FOLDER

It takes half an hour, and needs two quiet cores. Each engine is pinned to one. What FOLDER holds is not measured again.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from meter import LOADGEN

from loadgen.twin.file import load_twin
from loadgen.twin.fitting.from_runs import observe_run
from loadgen.twin.fitting.replay import CallEvidence
from loadgen.twin.fitting.solver import fit_costs

STACK = Path(__file__).resolve().parents[1] / "runners/stack"
ENGINES = (18100, 18101)
GATEWAY = 18120
# The engine prefills 300 tokens a second. So that a run has enough calls, prompts are scaled down more than replies.
LENGTHS = ["--context-window", "3072", "--set", "output_tokens={median: 500, mean: 700, max: 4000}"]
LOAD = ["copilot", *LENGTHS, "--max-idle", "4s", "--duration", "4m", "--drain", "40s", "--calibration", "off"]
ON_ONE = {"2 users": ["--users", "2"], "4 users": ["--users", "4"]}
ON_TWO = {f"affinity {setting}": ["--users", "4", "--affinity", setting] for setting in ("on", "off")}


def url(port):
    return f"http://127.0.0.1:{port}"


def loadgen(root, *args, **options):
    subprocess.run([*LOADGEN, *map(str, args)], cwd=root, stdout=sys.stderr, **options)


def record(root):
    environment = os.environ | {"STACK_RUN": str(root / "stack")}

    def serve(*args, core=None):
        pinned = [] if core is None else ["taskset", "-c", str(core)]
        subprocess.run([*pinned, STACK / "serve.sh", *map(str, args)], env=environment, check=True)

    def missing(runs):
        return {name: flags for name, flags in runs.items() if not (root / name).exists()}

    try:
        serve("vllm", ENGINES[0], core=0)
        if not (root / "one.yaml").exists():
            loadgen(root, "twin", "--target", url(ENGINES[0]), "--out", "one.yaml", check=True)
        for name, flags in missing(ON_ONE).items():
            loadgen(root, "run", *LOAD, *flags, "--target", url(ENGINES[0]), "--out", name)
        if not missing(ON_TWO):
            return
        serve("vllm", ENGINES[1], core=1)
        serve("litellm", GATEWAY, "on", *ENGINES)
        environment["LOADGEN_API_KEY"] = (root / "stack/litellm.key").read_text().strip()
        fleet = ["--target", url(GATEWAY), *(word for port in ENGINES for word in ("--metrics", url(port)))]
        for name, flags in missing(ON_TWO).items():
            loadgen(root, "run", *LOAD, *flags, *fleet, "--out", name, env=environment)
    finally:
        subprocess.run([STACK / "stop.sh"], env=environment)


def figures(folder):
    summary = json.loads((folder / "summary.json").read_text())
    return summary["calls"]["ok"], summary["cache"]["hit_rate"], summary["tpot_s"]["p50"], summary["ttft_s"]["p50"]


def compare(root, name, flags):
    with tempfile.TemporaryDirectory() as folder:
        loadgen(root, "run", *LOAD, *flags, "--twin", "one.yaml", "--out", folder, stderr=subprocess.DEVNULL)
        _, hit_rate, tpot_s, ttft_s = figures(Path(folder))
    calls, real_hit_rate, real_tpot_s, real_ttft_s = figures(root / name)
    cells = [
        name,
        str(calls),
        f"{hit_rate:.1%} and {real_hit_rate:.1%} ({100 * (hit_rate - real_hit_rate):+.1f})",
        f"{1000 * tpot_s:.0f} and {1000 * real_tpot_s:.0f} ({tpot_s / real_tpot_s - 1:+.0%})",
        f"{1000 * ttft_s:.0f} and {1000 * real_ttft_s:.0f} ({ttft_s / real_ttft_s - 1:+.0%})",
    ]
    print(f"| {' | '.join(cells)} |")


def cost_of_sharing(root):
    """How much slower each pinned engine is while the other core is busy too: the same calls, by both twins."""

    alone = load_twin(str(root / "one.yaml")).fleet
    for label, names in (("One engine", ON_ONE), ("Two engines", ON_TWO)):
        evidence = CallEvidence([observe_run(root / name) for name in names])
        scale = fit_costs([evidence], alone, ["cost_scale"], rounds=6).settings.cost_scale
        print(f"{label}: the runs fit best with cost_scale={scale:.2f}")


def main():
    root = Path(sys.argv[1]).resolve()
    root.mkdir(parents=True, exist_ok=True)
    if not all((root / name).exists() for name in ["one.yaml", *ON_ONE, *ON_TWO]):
        record(root)
    print("| Run | Calls | Hit rate: predicted and measured | TPOT p50, ms | TTFT p50, ms |")
    for name, flags in ON_ONE.items():
        compare(root, name, flags)
    for name, flags in ON_TWO.items():
        compare(root, name, [*flags, "--sim", "replicas=2"])
    cost_of_sharing(root)


if __name__ == "__main__":
    main()
