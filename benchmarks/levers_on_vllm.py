"""Whether a twin of real vLLM on a CPU predicts which way TTFT and TPOT move, with smaller steps and a smaller cache.

usage: runners/stack/install.sh vllm && python benchmarks/levers_on_vllm.py FOLDER

It takes 20 minutes, and needs a quiet core for the engine. What FOLDER holds is not measured again.
"""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from twin_on_vllm import ENGINES, LENGTHS, STACK, loadgen, url

TOKEN_BYTES = 46_080  # of SmolLM2-135M in FP32
SMALL_CACHE_TOKENS = 4096
ENGINE = ["--max-model-len", "3072"]
TIMES = ["--drain", "40s", "--calibration", "off"]


@dataclass(frozen=True)
class Change:
    load: list
    vllm: list
    sim: str


CHANGES = {
    "smaller steps": Change(
        load=[
            *("fixed", "--set", "prompt_tokens=600", "--set", "output_tokens=30"),
            *("--set", "think_time={median: 2, mean: 3}", "--users", "3", "--duration", "2m", *TIMES),
        ],
        vllm=["--max-num-batched-tokens", "16"],
        sim="step_tokens=16",
    ),
    "a smaller cache": Change(
        load=["copilot", *LENGTHS, "--max-idle", "4s", "--users", "4", "--duration", "3m", *TIMES],
        vllm=["--kv-cache-memory-bytes", str(SMALL_CACHE_TOKENS * TOKEN_BYTES)],
        sim=f"kv_tokens={SMALL_CACHE_TOKENS}",
    ),
}


@contextmanager
def engine(root, *flags):
    environment = os.environ | {"STACK_RUN": str(root / "stack")}
    try:
        command = ["taskset", "-c", "0", STACK / "serve.sh", "vllm", str(ENGINES[0]), *ENGINE, *flags]
        subprocess.run(command, env=environment, stdout=sys.stderr, check=True)
        yield ["--target", url(ENGINES[0])]
    finally:
        subprocess.run([STACK / "stop.sh"], env=environment, stdout=sys.stderr)


def record(root):
    if not (root / "one.yaml").exists():
        with engine(root) as target:
            for name, change in CHANGES.items():
                loadgen(root, "run", *change.load, *target, "--out", f"before {name}")
            loadgen(root, "twin", *target, "--budget", "4m", "--out", "one.yaml", check=True)
    for name, change in CHANGES.items():
        if not (root / name).exists():
            with engine(root, *change.vllm) as target:
                loadgen(root, "run", *change.load, *target, "--out", name)


def medians(folder):
    summary = json.loads((folder / "summary.json").read_text())
    return [summary[metric]["p50"] for metric in ("ttft_s", "tpot_s")]


def predicted(root, *flags):
    with tempfile.TemporaryDirectory() as folder:
        loadgen(root, "run", *flags, "--twin", "one.yaml", "--out", folder, stderr=subprocess.DEVNULL)
        return medians(Path(folder))


def ratios(before, after):
    return [f"{new / old:.2f}x" if old and new else "n/a" for old, new in zip(before, after, strict=True)]


def main():
    root = Path(sys.argv[1]).resolve()
    root.mkdir(parents=True, exist_ok=True)
    record(root)
    print("| Change | TTFT p50, predicted | Measured | TPOT p50, predicted | Measured |")
    for name, change in CHANGES.items():
        twin = ratios(predicted(root, *change.load), predicted(root, *change.load, "--sim", change.sim))
        real = ratios(medians(root / f"before {name}"), medians(root / name))
        print(f"| {name} | {twin[0]} | {real[0]} | {twin[1]} | {real[1]} |")


if __name__ == "__main__":
    main()
