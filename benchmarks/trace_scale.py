"""The time and memory of `loadgen inspect` on made-up traces of 50 and 500 MB.

usage: python benchmarks/trace_scale.py [FORMAT ...]
"""

import json
import os
import subprocess
import sys
import tempfile
from itertools import count
from pathlib import Path
from random import Random

from meter import LOADGEN


def histories(rng, ids, calls, first, more):
    blocks = [0, *(next(ids) for _ in range(rng.randint(1, first)))]
    for _ in range(rng.randint(1, calls)):
        yield (blocks := blocks + [next(ids) for _ in range(rng.randint(1, more))])


def weka(rng):
    while True:
        calls = enumerate(histories(rng, count(1), 60, 1000, 40))
        yield {"requests": [{"t": 9 * n, "in": 64 * len(ids), "out": 300, "hash_ids": ids} for n, ids in calls]}


def mooncake(rng):
    ids, times = count(1), count(0, 300)
    while True:
        for blocks in histories(rng, ids, 4, 35, 4):
            yield {
                "timestamp": next(times),
                "input_length": 512 * len(blocks),
                "output_length": 300,
                "hash_ids": blocks,
            }


def spend_logs(rng):
    for session in count():
        for call, blocks in enumerate(histories(rng, count(), 60, 1000, 40)):
            usage = {"usage_object": {"prompt_tokens_details": {"cached_tokens": 64}}, "other fields": "x" * 600}
            row = {"request_id": f"{session}-{call}", "session_id": session, "metadata": json.dumps(usage)}
            times = {"startTime": 1.8e9 + session + 9 * call, "endTime": 1.8e9 + session + 9 * call + 4}
            yield row | times | {"prompt_tokens": 64 * len(blocks), "completion_tokens": 300}


def inspected(rows, megabytes, path):
    """CPU seconds, and peak megabytes."""
    with path.open("a") as file:
        while file.tell() < megabytes * 1e6:
            file.write(json.dumps(next(rows)) + "\n")
    process = subprocess.Popen([*LOADGEN, "inspect", path, "--json"], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6


def main():
    print("| Format | 50 MB, s | 500 MB, s | Ratio | Peak memory, MB |\n|---|--:|--:|--:|--:|")
    for make in (make for make in (weka, mooncake, spend_logs) if make.__name__ in (sys.argv[1:] or [make.__name__])):
        with tempfile.TemporaryDirectory() as folder:
            rows = make(Random(0))
            (small_s, _), (large_s, peak) = (inspected(rows, size, Path(folder) / "trace.jsonl") for size in (50, 500))
        print(f"| {make.__name__} | {small_s:.1f} | {large_s:.1f} | {large_s / small_s:.1f} | {peak:.0f} |", flush=True)


if __name__ == "__main__":
    main()
