"""The stages of the check. Each runs loadgen's own commands, in a folder of its own."""

import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

import orjson

from gpu_check.folder import DEVICE, MEASURED, PREDICTED, TWIN
from gpu_check.meter import Meter
from gpu_check.replica import REPLAY_S, REST_S
from gpu_check.server import ModelServer
from loadgen.errors import ExitStatus
from loadgen.store.folder import RUN, SUMMARY

_PROFILES = Path(__file__).parent / "profiles"
_REGIME_S = 25
_FIT_S = 100
_LONG_CONTEXT_S = 45
_LEAST_FIT_S = 20  # that `loadgen twin` takes
_WITH_CALIBRATION = 1.1  # a run takes so many times its window
_WARMUP_S = 3
_DRAIN_S = 1  # the split needs only the window
_LONG_DRAIN_S = 5  # TTFT and TPOT need the calls' ends
_SPARE_S = 60  # beyond a command's own time, for its start and its report; it is then taken to hang
_LONG_PRIMING_S = 240  # at most, on a slow CPU
_LONG_USERS = 4
_LONG_SHARED_TOKENS = 17_000  # of that profile's sessions
_LONG_OWN_TOKENS = 80_000


class Stage(StrEnum):
    """In the order that they run. Each but the fit has a profile of its name."""

    DECODE_HEAVY = "decode-heavy"
    PREFILL_HEAVY = "prefill-heavy"
    FIT = "fit"
    SATURATED = "saturated"
    LONG_CONTEXT = "long-context"


class StageFailed(Exception):
    """The message says how, and holds no path."""


@dataclass(frozen=True)
class Bench:
    """What a stage works with."""

    server: ModelServer
    meter: Meter | None
    work: Path  # it has a folder for each stage
    scale: float  # on every duration

    @property
    def target(self) -> list[str]:
        gpu = ["--gpu", f"nvml:{self.meter.index}"] if self.meter else []
        return ["--target", self.server.url, *gpu]


def load_s(stage: Stage, scale: float) -> float:
    """Its window, or the budget of the fit."""
    if stage is Stage.FIT:
        return max(_LEAST_FIT_S, scale * _FIT_S)
    return scale * (_LONG_CONTEXT_S if stage is Stage.LONG_CONTEXT else _REGIME_S)


def _loadgen(folder: Path, args: list[str], planned_s: float, must_write: str) -> None:
    """A run that is not valid still has its figures, and the table says that it is not."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("OPENAI_", "LOADGEN_"))}
    command = [sys.executable, "-m", "loadgen", *args]
    limit_s = planned_s + _SPARE_S
    try:
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=limit_s)
    except subprocess.TimeoutExpired:
        raise StageFailed(f"loadgen {args[0]} did not end within {limit_s:.0f} s") from None
    if done.returncode not in (ExitStatus.OK, ExitStatus.INCONCLUSIVE) or not (folder / must_write).exists():
        print(done.stderr, file=sys.stderr)
        raise StageFailed(f"loadgen {args[0]} ended with status {done.returncode}")


def _load_args(stage: Stage, folder: Path, duration_s: float, drain_s: float) -> list[str]:
    profile = shutil.copy(_PROFILES / f"{stage}.yaml", folder)
    times = ["--duration", f"{duration_s:g}", "--warmup", f"{_WARMUP_S}", "--drain", f"{drain_s}"]
    return ["run", Path(profile).name, *times]


def _measure(bench: Bench, folder: Path, load_args: list[str], planned_s: float) -> None:
    began_s = time.time()
    _loadgen(folder, [*load_args, *bench.target, "--out", MEASURED], planned_s, f"{MEASURED}/{SUMMARY}")
    epoch = orjson.loads((folder / MEASURED / RUN).read_bytes())["job"]["epoch"]
    window = orjson.loads((folder / MEASURED / SUMMARY).read_bytes())["window"]
    rest_s = REST_S if bench.meter else 0.0
    record = bench.server.examine(epoch + window["start_s"], epoch + window["end_s"], REPLAY_S, rest_s)
    if bench.meter:
        record.counter = bench.meter.since(began_s)
    (folder / DEVICE).write_text(record.model_dump_json())


def _calibration_of_fit(bench: Bench, folder: Path) -> list[str]:
    """The flags that reuse the decode steps which the fit measured, if it did.

    A saturated engine has no decode-only steps, so loadgen's split rests on its calibration. That gets a tenth of the
    window: a minute in a run of the usual length, but too little in ours.
    """
    measurement = next((bench.work / Stage.FIT).glob("results/*/measure"), None)
    if not measurement or not (bench.work / Stage.FIT / TWIN).exists():
        return []
    relative = os.path.relpath(measurement, folder)
    _loadgen(folder, ["report", relative], 0, f"{relative}/{SUMMARY}")
    return ["--calibration", relative]


def _run_regime(bench: Bench, stage: Stage, folder: Path) -> None:
    duration_s = load_s(stage, bench.scale)
    load_args = _load_args(stage, folder, duration_s, _DRAIN_S)
    if stage is Stage.SATURATED:
        load_args += _calibration_of_fit(bench, folder)
    _measure(bench, folder, load_args, _WITH_CALIBRATION * duration_s)


def _fit(bench: Bench, folder: Path) -> None:
    budget_s = load_s(Stage.FIT, bench.scale)
    _loadgen(folder, ["twin", *bench.target, "--budget", f"{budget_s:g}", "--out", TWIN], budget_s, TWIN)


def _run_long_context(bench: Bench, folder: Path) -> None:
    """With as many agents as the cache holds. For a window that is too small, loadgen scales the lengths down."""
    fitting_users = (bench.server.started.served.kv_tokens - _LONG_SHARED_TOKENS) // _LONG_OWN_TOKENS
    duration_s = load_s(Stage.LONG_CONTEXT, bench.scale)
    load_args = _load_args(Stage.LONG_CONTEXT, folder, duration_s, _LONG_DRAIN_S)
    load_args += ["--users", str(min(_LONG_USERS, max(1, fitting_users)))]
    _measure(bench, folder, load_args, _WITH_CALIBRATION * duration_s + _LONG_PRIMING_S)
    if (bench.work / Stage.FIT / TWIN).exists():
        shutil.copy(bench.work / Stage.FIT / TWIN, folder)
        _loadgen(folder, [*load_args, "--twin", TWIN, "--out", PREDICTED], 0, f"{PREDICTED}/{SUMMARY}")


def run_stage(bench: Bench, stage: Stage) -> None:
    """Raises StageFailed or ServerFailed."""
    folder = bench.work / stage
    if stage is Stage.FIT:
        _fit(bench, folder)
    elif stage is Stage.LONG_CONTEXT:
        _run_long_context(bench, folder)
    else:
        _run_regime(bench, stage, folder)
