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
from typing import NamedTuple

import numpy as np
from fleets import H100, RTX4090

from loadgen.analysis.summary import analyse
from loadgen.experiments.simulator import simulated_fleet
from loadgen.store.records import known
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
    f"{name}; {gpu}": (flags, costs | fleet)
    for gpu, costs in (("h100", H100), ("rtx4090", RTX4090))
    for name, (flags, fleet) in REGIMES.items()
}
CASES |= {
    f"{name}; h100, roofline": (REGIMES[name][0], H100 | REGIMES[name][1] | {"cost_form": "roofline"})
    for name in OTHER_FORM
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


class Shares(NamedTuple):
    """Prefill's, of prefill and decode together."""

    time: float
    energy: float


def true_shares(folder, run, window, replicas=None):
    times, readings = zip(*json.loads((folder / "truth.json").read_text()), strict=True)
    edges = [run.job.epoch + window.start_s, run.job.epoch + window.end_s]

    def spent(total):
        so_far = [sum(reading[replica][total] for replica in replicas or reading) for reading in readings]
        return np.diff(np.interp(edges, times, so_far))[0]

    return Shares(
        time=spent("prefill_s") / (spent("prefill_s") + spent("decode_s")),
        energy=spent("prefill_j") / (spent("prefill_j") + spent("decode_j")),
    )


def percent(share):
    return "null" if known(share) is None else f"{share * 100:.1f}"


def error(estimate, true):
    return 1.0 if known(estimate) is None else abs(estimate - true)


def row(root, name):
    folder = root / name.replace(" ", "-").replace(";", "").replace(",", "")
    if not (folder / "truth.json").exists():
        record(folder, *CASES[name])
    run = load(folder / "run")
    summary = analyse(run).figures
    gpu_time = summary.split.gpu_time
    energy = summary.split.energy
    true = true_shares(folder, run, summary.window)

    errors = [error(gpu_time.prefill_share, true.time), error(energy.prefill_share, true.energy)]
    for replica_name, replica in summary.replicas.items():
        true_of_replica = true_shares(folder, run, summary.window, [replica_name])
        errors.append(error(replica.gpu_time.prefill_share, true_of_replica.time))
    interval = f"{percent(gpu_time.prefill_share_low)}-{percent(gpu_time.prefill_share_high)}"
    cells = [
        percent(summary.split.request_time.prefill_share),
        percent(true.time),
        f"{percent(gpu_time.prefill_share)} ({interval})",
        percent(true.energy),
        percent(energy.prefill_share),
        percent(max(errors)),
    ]
    return f"| {name} | {' | '.join(cells)} |"


def main():
    root = Path(sys.argv[1])
    names = [name for name in CASES if all(part in name for part in sys.argv[2:])]
    print("| Regime | Request time | GPU time: true | estimated | Energy: true | estimated | Worst error |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    with ThreadPoolExecutor(4) as pool:
        for line in pool.map(lambda name: row(root, name), names):
            print(line, flush=True)


if __name__ == "__main__":
    main()
