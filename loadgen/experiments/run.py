"""One run, from its settings to a folder of raw records."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from loadgen.experiments.children import Child
from loadgen.experiments.prepare import Load, plan_load, prepare
from loadgen.experiments.settings import Settings
from loadgen.report.progress import Progress
from loadgen.schema import validate
from loadgen.sim.settings import SimSettings
from loadgen.store import folder

INTERRUPTED = "it was interrupted"
_SETTLE_S = 0.2  # for the server's counters to take in the last call


def output_folder(out: str | None, label: str) -> Path:
    if out:
        folder.check_free(path := Path(out).expanduser())
        return path
    name = time.strftime("%Y%m%d-%H%M%S-") + "".join(c if c.isalnum() else "-" for c in Path(label).stem)[:60]
    paths = (Path("results") / (f"{name}-{n}" if n > 1 else name) for n in range(1, 10_000))
    folder.check_free(path := next(path for path in paths if not path.exists()))
    return path


@contextmanager
def simulated_fleet(settings: dict[str, Any]) -> Iterator[str]:
    checked = validate(SimSettings, settings, "--sim")
    with Child("loadgen.sim.server") as fleet:
        fleet.tell(checked.model_dump())
        yield f"http://127.0.0.1:{fleet.expect('port')}"


@contextmanager
def _signals_noted() -> Iterator[threading.Event]:
    """While the load runs, Ctrl-C and SIGTERM stop it in good order."""
    noted = threading.Event()
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, lambda *_: noted.set()) for number in numbers}
    try:
        yield noted
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _follow(master: Child, workers: list[Child], interrupted: threading.Event, progress: Progress) -> dict | None:
    """Show progress until the master finishes. Returns why it stopped early, if it did."""
    told = False
    while (message := master.hear(0.1)) is not None:
        if "finished" in message:
            return message["finished"]
        if "progress" in message:
            progress.update(message["progress"])
        if not told and (told := interrupted.is_set() or any(worker.crashed for worker in workers)):
            master.tell({"stop": INTERRUPTED if interrupted.is_set() else "a worker was lost"})
    return {"reason": "the process that writes the records was lost"}


def _drive(load: Load, url: str, path: Path, progress: Progress, stack: ExitStack) -> tuple[dict | None, bool]:
    settings = load.settings
    # Started first, so that they import Locust while we probe.
    master = stack.enter_context(Child("loadgen.drive.master"))
    workers = [stack.enter_context(Child("loadgen.drive.worker")) for _ in range(settings.workers)]
    sampler = stack.enter_context(Child("loadgen.telemetry.sampler"))
    prepared = prepare(load, url)
    port = master.expect("port")
    progress.announce(prepared.description, prepared.job, load.calls, load.prompt_tokens_per_call, path)
    with _signals_noted() as interrupted:
        folder.create(path, prepared.description)
        prepared.prober.save(path)
        sampling = {"epoch": prepared.job.epoch, "interval_s": settings.sample_interval, "sources": prepared.sources}
        sampler.tell(sampling | {"folder": str(path)})
        sampler.expect("sampling")
        master.tell({"job": prepared.job, "folder": str(path)})
        master.expect("listening")
        for worker in workers:
            worker.tell({"endpoint": prepared.target.chat, "master_port": port})
        with progress:
            stopped = _follow(master, workers, interrupted, progress)
        for worker in workers:
            worker.close(2.0)
        time.sleep(_SETTLE_S if prepared.sources else 0)
        sampler.close()
    return stopped, interrupted.is_set()


def run_load(load: Load, path: Path, progress: Progress) -> str | None:
    """The reason, if the run stopped early."""
    with ExitStack() as stack:
        url = load.settings.target or stack.enter_context(simulated_fleet(load.settings.sim))
        stopped, interrupted = _drive(load, url, path, progress, stack)
    return INTERRUPTED if interrupted else stopped["reason"] if stopped else None


def run(settings: Settings, progress: Progress) -> tuple[Path, str | None]:
    path = output_folder(settings.out, settings.workload)
    return path, run_load(plan_load(settings), path, progress)
