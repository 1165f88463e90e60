"""The estimated prefill share of GPU time, beside step timings taken inside real vLLM on a CPU.

usage: runners/stack/install.sh vllm litellm && python benchmarks/split_on_vllm.py FOLDER
Runs that FOLDER already holds are analysed again, not repeated.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from loadgen.analysis.summary import analyse
from loadgen.store.run import load

HERE = Path(__file__).parent.resolve()
STACK, ENGINE, GATEWAY = HERE.parent / "runners/stack", 18100, 18120
REGIMES = {
    "One user": "copilot --users 1 --max-idle 1s --duration 2m",
    "Four users": "smoke --users 4 --set output_tokens=40 --duration 2m",
    "Standing queue": "fixed --users 12 --set prompt_tokens=200 --duration 3m "
    "--set output_tokens.median=40 --set output_tokens.mean=50",
}


def record(root, names):
    environment = os.environ | {"STACK_RUN": str(root / "stack")}
    logging = {"PYTHONPATH": str(HERE / "step_log"), "STEP_LOG": str(root / "steps.jsonl")}
    try:
        subprocess.run([STACK / "serve.sh", "vllm", str(ENGINE)], env=environment | logging, check=True)
        subprocess.run([STACK / "serve.sh", "litellm", str(GATEWAY), "on", str(ENGINE)], env=environment, check=True)
        environment["LOADGEN_API_KEY"] = (root / "stack/litellm.key").read_text().strip()
        for name in names:
            flags = (
                f"{REGIMES[name]} --target http://127.0.0.1:{GATEWAY} --metrics http://127.0.0.1:{ENGINE} --drain 1m"
            )
            command = [sys.executable, "-m", "loadgen", "run", *flags.split(), "--out", name]
            subprocess.run(command, env=environment, cwd=root, capture_output=True)
    finally:
        subprocess.run([STACK / "stop.sh"], env=environment)


def true_share(steps, start, end):
    """Decode in a mixed step is the mean of the 20 decode-only steps most like it, as timed in the engine."""
    sizes = np.log1p([(len(step["contexts"]), sum(step["contexts"])) for step in steps])
    seconds = np.array([step["end"] - step["start"] for step in steps])
    pure, decode_s = np.array([not step["prefills"] for step in steps]), seconds.copy()
    for row in np.flatnonzero(~pure):
        nearest = np.argsort(np.abs(sizes[pure] - sizes[row]) @ [3, 1])[:20]
        decode_s[row] = min(seconds[row], seconds[pure][nearest].mean()) if steps[row]["contexts"] else 0
    inside = np.array([max(0, min(end, step["end"]) - max(start, step["start"])) for step in steps]) / seconds
    return 1 - inside @ decode_s / (inside @ seconds), inside @ seconds / (end - start)


def main(root):
    root.mkdir(exist_ok=True)
    if missing := [name for name in REGIMES if not (root / name).exists()]:
        record(root, missing)
    steps = [json.loads(line) for line in (root / "steps.jsonl").read_text().splitlines()]
    print("| Regime | Request time | GPU time: in the engine | estimated | Busy: in the engine | estimated |")
    print("|---|--:|--:|--:|--:|--:|")
    for name in REGIMES:
        run = load(root / name)
        summary = analyse(run).figures.to_json()
        share, busy = true_share(steps, *(run.job.epoch + summary["window"][edge] for edge in ("start_s", "end_s")))
        time, waited = summary["split"]["gpu_time"], summary["split"]["request_time"]["prefill_share"]
        if time["prefill_share"] is None:
            print(f"| {name} | {waited:.1%} | {share:.1%} | {summary['missing']['split.gpu_time.prefill_share']} |")
            continue
        estimate = "{prefill_share:.1%} ({prefill_share_low:.1%}-{prefill_share_high:.1%})".format(**time)
        our_busy = 1 - time["idle_s"] / time["wall_s"]
        print(f"| {name} | {waited:.1%} | {share:.1%} | {estimate} | {busy:.1%} | {our_busy:.1%} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
