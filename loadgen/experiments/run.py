"""One run, from its settings to a folder of raw records."""

import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import orjson

from loadgen.config.files import read_text
from loadgen.config.settings import Settings
from loadgen.config.validation import validate
from loadgen.errors import INTERRUPTED
from loadgen.experiments.prepare import Load, Prepared, plan_load, prepare
from loadgen.net.address import listen_address
from loadgen.net.endpoint import Endpoint
from loadgen.net.proxy import Proxy
from loadgen.process import faults
from loadgen.process.children import Child
from loadgen.process.signals import interruption_noted
from loadgen.report.run.live import live_metrics
from loadgen.report.run.progress import Progress
from loadgen.store import folder
from loadgen.traces.packing import pack
from loadgen.twin.settings import SimSettings

_SETTLE_S = 0.2  # for the server's counters to take in the last call


def _unused_folder(label: str) -> Path:
    name = time.strftime("%Y%m%d-%H%M%S-") + "".join(c if c.isalnum() else "-" for c in Path(label).stem)[:60]
    paths = (Path("results") / (f"{name}-{n}" if n > 1 else name) for n in range(1, 10_000))
    return next(path for path in paths if not path.exists())


def output_folder(out: str | None, label: str) -> Path:
    path = Path(out).expanduser() if out else _unused_folder(label)
    folder.check_free(path)
    faults.note_records(path)
    return path


@contextmanager
def simulated_fleet(settings: dict[str, Any]) -> Iterator[str]:
    checked = validate(SimSettings, settings, "--sim")
    with Child("loadgen.sim.server") as fleet:
        fleet.tell(checked.model_dump())
        yield f"http://127.0.0.1:{fleet.expect('port')}"


def _follow(
    master: Child, workers: list[Child], interrupted: threading.Event, progress: Progress, live: dict[str, Any]
) -> dict | None:
    """Show progress until the master finishes. Returns why it stopped early, if it did."""
    told = False
    while (message := master.hear(0.1)) is not None:
        if "finished" in message:
            return message["finished"]
        if "progress" in message:
            live.update(message["progress"])
            progress.update(message["progress"])
        if "note" in message:
            progress.note(message["note"])
        if not told and (told := interrupted.is_set() or any(worker.crashed for worker in workers)):
            master.tell({"stop": INTERRUPTED if interrupted.is_set() else "a worker was lost"})
    return {"reason": "the process that writes the records was lost"}


def _master_order(prepared: Prepared, settings: Settings, path: Path, stack: ExitStack) -> dict[str, Any]:
    """All of `job` and `briefing` goes over Locust's channel, so neither holds a secret."""
    chat, sessions = prepared.target.chat, None
    if prepared.workload.recorded:
        sessions = stack.enter_context(tempfile.NamedTemporaryFile(prefix="loadgen-sessions-"))  # noqa: SIM115
        sessions.writelines(map(pack, prepared.workload.recorded))
        sessions.flush()
    proxy = Proxy.parse(chat.proxy) if chat.proxy else None
    briefing = {
        "endpoint": Endpoint(chat.host, chat.port, chat.tls, chat.path, proxy=proxy.url if proxy else None),
        "proxy_needs_credentials": bool(proxy and proxy.headers),
        "needs": [*chat.headers, *["a query"] * bool(chat.query)],
        "files": {name: read_text(Path(name), 64 << 20) for name in prepared.workload.files()},
    }
    listen = listen_address(settings.listen) if settings.listen else ("127.0.0.1", 0)
    where = {"folder": str(path), "sessions": sessions and sessions.name, "listen": listen}
    return where | {"job": prepared.description["job"], "briefing": briefing, "remote": settings.remote_workers}


def _drive(load: Load, url: str, path: Path, progress: Progress, stack: ExitStack) -> tuple[dict | None, bool]:
    settings, live = load.settings, dict[str, Any]()
    # Started first, so that they import Locust while we probe.
    master = stack.enter_context(Child("loadgen.drive.master"))
    workers = [stack.enter_context(Child("loadgen.drive.worker")) for _ in range(settings.workers or 0)]
    prepared = prepare(load, url)
    sampler = stack.enter_context(Child("loadgen.telemetry.sampler")) if prepared.sources else None
    order = _master_order(prepared, settings, path, stack)
    if settings.prometheus:
        stack.enter_context(live_metrics(settings.prometheus, prepared.description, live))
    progress.announce(prepared.description, prepared.job, load.calls, load.prompt_tokens_per_call, path)
    with interruption_noted() as interrupted:
        folder.create(path, prepared.description)
        prepared.prober.save(path)
        if sampler:
            sampling = {"epoch": prepared.job.epoch, "interval_s": settings.sample_interval, "folder": str(path)}
            sampler.tell(sampling | {"sources": prepared.sources})
            sampler.expect("sampling")
        master.tell(order)
        host, port = order["listen"][0].replace("0.0.0.0", "127.0.0.1"), master.expect("port")
        secrets = {"endpoint": prepared.target.chat, "whole": True, "extra_body": settings.extra_body}
        for worker in workers:
            worker.tell(secrets | {"master": (host, port)})
        if settings.remote_workers:
            progress.note(f"Waiting for {settings.remote_workers} of: loadgen worker --master THIS_HOST:{port}")
        with progress:
            stopped = _follow(master, workers, interrupted, progress, live)
        for worker in workers:
            worker.close(2.0)
        if sampler:
            time.sleep(_SETTLE_S)
            sampler.close()
    return stopped, interrupted.is_set()


def stopped_by_server(path: Path) -> bool:
    """Whether a run that stopped early did so for the server's failures or a budget, and not for a fault of ours."""
    with suppress(OSError, ValueError):
        events = map(orjson.loads, (path / folder.EVENTS).read_bytes().splitlines())
        return any(event["event"] == "stopped" and not event.get("ours") for event in events)
    return False


def run_load(load: Load, path: Path, progress: Progress) -> str | None:
    """The reason, if the run stopped early."""
    with ExitStack() as stack:
        url = load.settings.target or stack.enter_context(simulated_fleet(load.settings.sim))
        stopped, interrupted = _drive(load, url, path, progress, stack)
    return INTERRUPTED if interrupted else stopped["reason"] if stopped else None


def run(settings: Settings, progress: Progress) -> tuple[Path, str | None]:
    path = output_folder(settings.out, settings.workload)
    return path, run_load(plan_load(settings), path, progress)
