"""Whole `ab` experiments of the simulator against itself, each with its own seeds. Any regression is a false alarm.

usage: python benchmarks/ab_repeats.py [EXPERIMENTS [AT_ONCE]]
"""

import json
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

FLAGS = "smoke --users 16 --duration 6s"


def experiment(number):
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "loadgen", "ab", *FLAGS.split(), f"--seed={100 * number}", "--json"]
        found = json.loads(subprocess.run(command, cwd=folder, capture_output=True).stdout)
    open_ones = [name for name, each in found["metrics"].items() if each["gates"] and each["verdict"] != "pass"]
    print(found["verdict"], *open_ones, *found["obstacles"], flush=True)
    return found["verdict"]


def main(experiments=10, at_once=1):
    with ThreadPoolExecutor(at_once) as pool:
        print(dict(Counter(pool.map(experiment, range(experiments)))))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
