"""CPU per token and time to the first request, as ratios of this checkout to another, in alternating runs.

usage: python benchmarks/beside_checkout.py OTHER_CHECKOUT [REPEATS]     such as one from `git worktree add`
"""

import os
import statistics
import sys
import tempfile
from pathlib import Path

from meter import LOADGEN, PACER, metered, pacer

LOAD = "fixed --set prompt_tokens=68k --set output_tokens=250 --users 128 --workers 1 --warmup 4 --duration 12"
FIGURES = {"cpu_us": "CPU per token, µs", "first_request_s": "First request, s", "memory_mb": "Memory, MB"}


def measure(checkout):
    environment = os.environ | {"PYTHONPATH": str(checkout), "PYTHONDONTWRITEBYTECODE": ""}
    with tempfile.TemporaryDirectory() as name, pacer(Path(name), PACER) as url:
        command = [*LOADGEN, "run", *LOAD.split(), "--target", url, "--out", "run"]
        return metered(command, url, Path(name, "log"), 240, cwd=name, env=environment)


def main():
    other = Path(sys.argv[1]).resolve()
    this = Path(__file__).resolve().parents[1]
    repeats = int(sys.argv[2]) if sys.argv[2:] else 5
    runs = {other: [], this: []}
    for number in range(repeats):
        for checkout in (other, this) if number % 2 else (this, other):
            runs[checkout].append(measure(checkout))
            print(checkout, runs[checkout][-1], file=sys.stderr, flush=True)
    print("| Median | Other | This | Ratio |\n|---|--:|--:|--:|")
    for key, title in FIGURES.items():
        theirs = statistics.median(run[key] for run in runs[other])
        ours = statistics.median(run[key] for run in runs[this])
        print(f"| {title} | {theirs:.3g} | {ours:.3g} | {ours / theirs:.2f} |")


if __name__ == "__main__":
    main()
