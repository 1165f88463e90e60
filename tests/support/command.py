"""Running `loadgen` as a user does."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import pytest

from loadgen.cli.main import run_command
from support.forking import Forked, forked

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "tests" / "fixtures"
COMMAND = [sys.executable, "-m", "loadgen"]
TINY = ("fixed", "--set", "prompt_tokens=100", "--set", "output_tokens=4")


def public_trace(name):
    path = ROOT.parent / "shared" / "traces" / name
    if not path.exists():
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

    @property
    def json(self):
        assert self.stdout, self.stderr
        return json.loads(self.stdout)

    def assert_run_status(self, expected):
        """Of a real run. Where this host was too busy to keep up, the summary says so, and the status is 3."""
        host_was_busy = "client" in self.summary["invalid_kinds"]
        assert self.status == (3 if host_was_busy else expected), self.stdout + self.stderr

    def warned(self, text):
        return sum(text in warning for warning in self.summary["warnings"])


def loadgen(*args, timeout=120, **options):
    if options:
        done = subprocess.run([*COMMAND, *map(str, args)], capture_output=True, text=True, timeout=timeout, **options)
    else:
        done = forked([*COMMAND, *map(str, args)], timeout)
    assert "Traceback" not in done.stderr, done.stderr
    return Result(done.returncode, done.stdout, done.stderr)


def invoke(*args):
    """The command within this process, where a test's patches apply. Its children are processes as ever."""
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        with redirect_stdout(stdout), redirect_stderr(stderr):
            status = run_command([str(arg) for arg in args])
        stdout.seek(0)
        stderr.seek(0)
        return Result(status, stdout.read(), stderr.read())


def interrupted_at(moment, *args):
    """Runs a command, presses Ctrl-C once the event `moment` is set, and gives the exit status."""
    process = Forked([*COMMAND, *map(str, args)], stdout=1)
    try:
        assert moment.wait(90)
        os.kill(process.pid, signal.SIGINT)
        return process.wait(90)
    finally:
        if process.poll() is None:
            process.kill()


def assert_refused(result, *words):
    """Bad input gives status 2, one line that has these words, and no folder."""
    assert result.status == 2, result.stderr
    assert result.stdout == ""
    assert result.stderr.count("\n") == 1, result.stderr
    for word in words:
        assert word in result.stderr
    assert not Path("out").exists()


def run(*args, out="out", **options):
    result = loadgen("run", *args, "--out", out, **options)
    result.folder = Path(out)
    return result


def until(condition, seconds=90):
    """The limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)


def ended(process, folder="out"):
    stdout, stderr = process.communicate(timeout=90)
    return Result(process.returncode, stdout, stderr, Path(folder))


def measuring():
    return Path("out/calls.jsonl").exists() and '"measured":true' in Path("out/calls.jsonl").read_text()
