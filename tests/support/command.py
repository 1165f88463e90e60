"""Running `loadgen` as a user does."""

import json
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

from support.forking import forked

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "tests" / "fixtures"
COMMAND = [sys.executable, "-m", "loadgen"]
TINY = ("fixed", "--set", "prompt_tokens=100", "--set", "output_tokens=4")


def public_trace(name):
    if not (path := ROOT.parent / "shared" / "traces" / name).exists():
        pytest.skip(f"the public trace '{name}' is not on this machine")
    return path


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@dataclass
class Result:
    status: int
    stdout: str
    stderr: str
    folder: Path | None = None

    @property
    def summary(self):
        assert (self.folder / "summary.json").exists(), self.stderr
        return json.loads((self.folder / "summary.json").read_text())

    @property
    def description(self):
        return json.loads((self.folder / "run.json").read_text())

    @property
    def records(self):
        return lines(self.folder / "calls.jsonl")

    @property
    def calls(self):
        return sorted((call for call in self.records if call["measured"]), key=lambda call: call["start_s"])

    def warned(self, text):
        return sum(text in warning for warning in self.summary["warnings"])


def loadgen(*args, timeout=120, **options):
    if options:
        done = subprocess.run([*COMMAND, *map(str, args)], capture_output=True, text=True, timeout=timeout, **options)
    else:
        done = forked([*COMMAND, *map(str, args)], timeout)
    assert "Traceback" not in done.stderr, done.stderr
    return Result(done.returncode, done.stdout, done.stderr)


def run(*args, out="out", **options):
    result = loadgen("run", *args, "--out", out, **options)
    result.folder = Path(out)
    return result


def until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)


def ended(process, folder="out"):
    stdout, stderr = process.communicate(timeout=90)
    return Result(process.returncode, stdout, stderr, Path(folder))


def measuring():
    return Path("out/calls.jsonl").exists() and '"measured":true' in Path("out/calls.jsonl").read_text()
