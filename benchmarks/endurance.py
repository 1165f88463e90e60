"""Memory, over all our processes, under a long and steady load of mostly idle `copilot` users.

usage: python benchmarks/endurance.py [--users 10000] [--minutes 30] [--max-idle TIME] [--pacer FILE]
"""

import argparse
import json
import subprocess
import tempfile
import time
from pathlib import Path

import psutil
from meter import LOADGEN, PACER, pacer, tree


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--users", type=int, default=10_000)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--max-idle", default="7d", help="short pauses bring users to their steady state sooner")
    parser.add_argument("--pacer", default=PACER, help="the endpoint's C source")
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as name,
        pacer(name, options.pacer, ttft_ms=1, gap_ms=0.01, lifetime_s=options.minutes * 60 + 1800) as url,
    ):
        flags = f"""copilot --users {options.users} --workers 1 --target {url} --max-idle {options.max_idle}
            --warmup 3m --duration {options.minutes + 0.5}m"""
        process = psutil.Popen([*LOADGEN, "run", *flags.split(), "--out", "run"], cwd=name, stdout=subprocess.DEVNULL)
        events = Path(name) / "run/events.jsonl"
        while process.poll() is None and not (events.exists() and '"window"' in events.read_text()):
            time.sleep(1)
        time.sleep(180)
        readings, began = [], time.monotonic()
        for step in range(31):
            time.sleep(max(0, began + step * options.minutes * 2 - time.monotonic()))
            readings.append(tree(process)[1] / 1e6)
            if process.poll() is not None:
                raise SystemExit(f"The run ended early, with status {process.returncode}.")
            print(f"{step * options.minutes / 30:.0f} min: {readings[-1]:.0f} MB", flush=True)
        if process.wait():
            print("The run is not valid, so its timings would not be either.")
        calls = json.loads((Path(name) / "run/summary.json").read_text())["calls"]
    print(f"{calls['ok']:,} calls. Peak {max(readings):.0f} MB; growth {readings[-1] / readings[0] - 1:.1%}.")


if __name__ == "__main__":
    main()
