"""The estimated prefill share of GPU time and energy, beside the simulator's truth, in whole runs.

usage: python benchmarks/split_accuracy.py FOLDER [NAME...]
Runs that FOLDER already holds are analysed again, not repeated.
"""

import json
import subprocess
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from loadgen.analysis.summary import analyse
from loadgen.experiments.simulator import simulated_fleet
from loadgen.store.run import load

BUSY = "copilot --max-idle 1s"
SMALL = "demo --set output_tokens=200"
# name: the flags of the run, and the fleet
REGIMES = {
    "one user": (f"{BUSY} --users 1", {"replicas": 1}),
    "light load": ("demo --users 4", {}),
    "large batches": ("chat --users 64 --max-idle 1s", {"replicas": 1}),
    "cold cache": ("rag-agent --users 3 --max-idle 1s", {"replicas": 1}),
    "large tool results": (f"{SMALL} --users 12 --set tool_result_tokens=5k", {}),
    "no affinity": (f"{SMALL} --users 12 --affinity off", {"replicas": 3}),
    "standing queue, preemptions": (
        "fixed --users 24 --set prompt_tokens=3k --set output_tokens.median=300 --set output_tokens.mean=400",
        {"replicas": 1, "kv_tokens": 40_000},
    ),
    "thrashing cache": (f"{BUSY} --users 10", {"replicas": 1}),
    "unequal replicas": (f"{SMALL} --users 16", {"replica_scales": [1, 2.5]}),
}
OTHER_FORM = ("large batches", "large tool results", "standing queue, preemptions", "thrashing cache")
CASES = {
    f"{name}; {gpu}": (flags, fleet | {"preset": gpu})
    for gpu in ("h100", "rtx4090")
    for name, (flags, fleet) in REGIMES.items()
}
CASES |= {
    f"{name}; h100, roofline": (REGIMES[name][0], REGIMES[name][1] | {"cost_form": "roofline"}) for name in OTHER_FORM
}


def record(folder, flags, fleet, duration="100s"):
    """Run, and keep the simulator's truth beside the run folder, where the analysis does not look."""
    truth = []
    with simulated_fleet(fleet) as url:
        command = [sys.executable, "-m", "loadgen", "run", *flags.split(), "--target", url, "--out", folder / "run"]
        command += ["--gpu", f"{url}/gpu/metrics", "--duration", duration, "--drain", "2s"]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            while process.poll() is None:
                truth.append((time.time(), json.load(urllib.request.urlopen(f"{url}/truth"))))
                time.sleep(0.2)
    (folder / "truth.json").write_text(json.dumps(truth))


def true_shares(folder, run, window, replicas=None):
    times, readings = zip(*json.loads((folder / "truth.json").read_text()), strict=True)
    edges = [run.job.epoch + window["start_s"], run.job.epoch + window["end_s"]]

    def spent(name):
        totals = [sum(reading[each][name] for each in replicas or reading) for reading in readings]
        return np.diff(np.interp(edges, times, totals))[0]

    return [spent(f"prefill_{unit}") / (spent(f"prefill_{unit}") + spent(f"decode_{unit}")) for unit in "sj"]


def percent(value):
    return "null" if value is None else f"{value * 100:.1f}"


def row(root, name):
    folder = root / name.replace(" ", "-").replace(";", "").replace(",", "")
    if not (folder / "truth.json").exists():
        record(folder, *CASES[name])
    summary = analyse(run := load(folder / "run")).summary
    split, (seconds, joules) = summary["split"], true_shares(folder, run, summary["window"])
    time_share, energy_share = split["gpu_time"]["prefill_share"], split["energy"]["prefill_share"]
    pairs = [(time_share, seconds), (energy_share, joules)] + [
        (each["gpu_time"]["prefill_share"], true_shares(folder, run, summary["window"], [replica])[0])
        for replica, each in summary["replicas"].items()
    ]
    worst = max(1.0 if estimate is None else abs(estimate - true) for estimate, true in pairs)
    interval = "-".join(percent(split["gpu_time"][f"prefill_share_{end}"]) for end in ("low", "high"))
    cells = [split["request_time"]["prefill_share"], seconds, time_share, joules, energy_share, worst]
    cells = list(map(percent, cells))
    cells[2] += f" ({interval})"
    return f"| {name} | {' | '.join(cells)} |"


def main():
    root, names = Path(sys.argv[1]), [name for name in CASES if all(part in name for part in sys.argv[2:])]
    print("| Regime | Request time | GPU time: true | estimated | Energy: true | estimated | Worst error |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    with ThreadPoolExecutor(4) as pool:
        for line in pool.map(lambda name: row(root, name), names):
            print(line, flush=True)


if __name__ == "__main__":
    main()
