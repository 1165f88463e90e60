"""Running a user's deploy command between arms, and waiting until only new processes answer."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from loadgen.config.settings import Settings
from loadgen.config.units import show_seconds
from loadgen.errors import BadInput
from loadgen.preflight.engine_observer import EngineObserver, Unproven, engines
from loadgen.preflight.probe import find_dialect
from loadgen.preflight.sources import named_telemetry
from loadgen.preflight.target import Target, chat_endpoint
from loadgen.protocols.outcome import OK
from loadgen.telemetry.reading import Reading

_LOOK_S = 0.5
_CLEAN_LOOKS = 6  # in a row: behind one URL, an old pod may answer only now and then
_CALLS_PER_ENGINE = 20


def _look(settings: Settings) -> dict[str, Reading]:
    assert settings.target
    try:
        return engines(settings, Target(chat_endpoint(settings, settings.target), [], None, None, None))
    except BadInput:  # a Service with no pods does not resolve
        return {}


def _is_new(name: str, engine: Reading, before: list[dict[str, Reading]]) -> bool:
    """By the process's start time, or, where an engine exports none, by a counter that has gone back."""
    if started := engine.info.get("started"):
        return all(started != old.info.get("started") for look in before for old in look.values())
    counts = [look[name].values.get("output_tokens", 0.0) for look in before if name in look]
    return not counts or engine.values.get("output_tokens", 0.0) < min(counts)


def _run(command: str, arm: str, timeout_s: float) -> None:
    environment = os.environ | {"LOADGEN_ARM": arm}
    process = subprocess.Popen(
        command, shell=True, stdin=subprocess.DEVNULL, stdout=sys.stderr, env=environment, start_new_session=True
    )
    try:
        if status := process.wait(timeout_s):
            raise Unproven(f"--deploy-{arm} exited with status {status}. Fix it, and go on with --resume.")
    except subprocess.TimeoutExpired:
        raise Unproven(
            f"--deploy-{arm} did not return within --deploy-timeout. It must not wait on the server."
        ) from None
    finally:
        if process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGTERM)


def _all_serve(settings: Settings, folder: Path) -> str | None:
    """None once every engine has generated a token, and otherwise what is in the way."""
    assert settings.target
    try:
        with EngineObserver(settings, settings.target, folder) as witness:
            dialect, _ = find_dialect(witness.prober)
            for topic in range(_CALLS_PER_ENGINE * len(_look(settings))):
                if (call := witness.call(dialect, topic)).outcome != OK:
                    return f"a test call failed: {call.error}"
                if all(engine.values.get("output_tokens") for engine in _look(settings).values()):
                    return None
    except BadInput as error:
        return str(error).rstrip(".")
    return "the gateway sends no call to one of the new engines"


def _in_the_way(
    now: dict[str, Reading], before: list[dict[str, Reading]], expected: int, pages: list[str]
) -> str | None:
    if not now:
        return "no engine's /metrics answers, so a new process cannot be told from an old one (--metrics)"
    if old := [name for name, engine in now.items() if not _is_new(name, engine, before)]:
        return f"{len(old)} of {len(now)} engines are still the old process; the command must restart them all"
    if silent := [page for page in pages if not any(name.startswith(f"{page} ") for name in now)]:
        return f"{silent[0]} does not answer"
    return f"only {len(now)} of {expected} engines answer" if len(now) < expected else None


def redeploy(command: str, arm: str, settings: Settings, same_pods: bool, timeout_s: float, folder: Path) -> None:
    """`same_pods` is whether both arms have the same --metrics, and so should have as many engines."""
    if any(not engine.info.get("started") for engine in _look(settings).values()):
        _all_serve(settings, folder)  # so that each counter has somewhere to fall from
    before, deadline = [_look(settings) for _ in range(_CLEAN_LOOKS)], time.monotonic() + timeout_s
    expected = len(settings.replicas) or (max(map(len, before)) if same_pods else 1)
    listed = settings.model_copy(
        update={"metrics": [url for url in settings.metrics if not url.startswith("dns+")], "gpu": []}
    )
    gateway = chat_endpoint(settings, settings.target or "").origin
    pages = [
        each.name
        for each in named_telemetry(listed).sources
        if each.flag == "metrics" and not each.name.startswith(f"{gateway}/")
    ]
    _run(command, arm, timeout_s)
    clean, obstacle = 0, None
    while clean < _CLEAN_LOOKS:
        if obstacle and time.monotonic() > deadline:
            raise Unproven(f"Arm {arm} was not redeployed within {show_seconds(timeout_s)}: {obstacle}.")
        time.sleep(_LOOK_S)
        obstacle = _in_the_way(_look(settings), before, expected, pages)
        clean = 0 if obstacle else clean + 1
    while obstacle := _all_serve(settings, folder):
        if time.monotonic() > deadline:
            raise Unproven(f"Arm {arm} did not serve within {show_seconds(timeout_s)} of its deployment: {obstacle}.")
        time.sleep(4 * _LOOK_S)
