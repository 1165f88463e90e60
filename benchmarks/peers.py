"""TTFT error and CPU per token, for loadgen and for a plain Locust HttpUser, against an endpoint with known timing.

usage: python benchmarks/client_cost.py [--streams 128] [--seconds 20] [--repeats 3]
"""

import argparse
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil

HERE = Path(__file__).parent
TTFT_MS, GAP_MS, RAMP_S = 100, 15, 4


@contextmanager
def pacer(program):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    with subprocess.Popen([program, str(port), str(TTFT_MS), str(GAP_MS)]) as process:
        time.sleep(0.2)
        try:
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()


def metered(command, url, **environment):
    """CPU microseconds per token over the whole process tree, for the middle three fifths of the tokens."""
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process, cpu_s, readings = psutil.Popen(command, env=os.environ | environment, **quiet), {}, []
    while process.poll() is None:
        with suppress(psutil.Error):
            cpu_s |= {each.pid: sum(each.cpu_times()[:2]) for each in [process, *process.children(recursive=True)]}
        readings.append((json.load(urllib.request.urlopen(f"{url}/stats"))["tokens"], sum(cpu_s.values())))
        time.sleep(0.5)
    steady = [reading for reading in readings if 0.2 <= reading[0] / readings[-1][0] <= 0.8]
    tokens, spent_s = np.subtract(steady[-1], steady[0])
    return spent_s / tokens * 1e6


def ours(url, folder, options):
    flags = f"--set prompt_tokens=68k --set output_tokens=250 --users {options.streams} --target {url}"
    flags += f" --warmup {RAMP_S} --duration {options.seconds}"
    cost = metered([sys.executable, "-m", "loadgen", "run", "fixed", *flags.split(), "--out", folder / "run"], url)
    calls = map(json.loads, (folder / "run/calls.jsonl").read_text().splitlines())
    return cost, [call["ttft_s"] for call in calls if call["measured"] and call["outcome"] == "ok"]


def plain(url, folder, options):
    flags = f"--headless -H {url} -u {options.streams} -r {options.streams / RAMP_S} -t {options.seconds + RAMP_S}"
    command = [sys.executable, "-m", "locust", "-f", HERE / "plain_locustfile.py", *flags.split()]
    return metered(command, url, TTFT_FILE=str(folder / "ttft")), json.loads((folder / "ttft").read_text())


def measure(client, options):
    with tempfile.TemporaryDirectory() as name:
        subprocess.run(["cc", "-O2", "-o", program := Path(name) / "pacer", options.pacer], check=True)
        with pacer(program) as url:
            cost, ttfts = client(url, Path(name), options)
    return [cost, *(np.percentile(ttfts, [50, 99]) * 1000 - TTFT_MS)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streams", type=int, default=128)
    parser.add_argument("--seconds", type=int, default=20)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--pacer", default=HERE / "pacer.c", help="the endpoint's C source")
    options = parser.parse_args()
    rows = np.median([[measure(client, options) for client in (ours, plain)] for _ in range(options.repeats)], axis=0)
    print("| Client | CPU per token, µs | TTFT error p50, ms | p99, ms |\n|---|--:|--:|--:|")
    for name, (cost, median, tail) in zip(("loadgen", "Locust `HttpUser`"), rows, strict=True):
        print(f"| {name} | {cost:.0f} | {median:.2f} | {tail:.1f} |")
    print(f"\nCPU ratio: {rows[0][0] / rows[1][0]:.3f}")


if __name__ == "__main__":
    main()
