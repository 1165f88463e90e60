"""A worker that joins a run on another host, and the experiment's side of that."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from loadgen.config.fields import proxy_url
from loadgen.config.settings import Settings
from loadgen.errors import BadInput
from loadgen.experiments.preflight_options import target_options
from loadgen.net.address import listen_address
from loadgen.preflight.target import inference_endpoint
from loadgen.process.children import Child
from loadgen.store.drive_orders import DismissalOrder, WorkerOrder
from loadgen.store.drive_status import WorkerEnding
from loadgen.store.records import to_json

_POLL_S = 1.0
_BETWEEN_RUNS_S = 3600.0  # the longest wait for a series' next run, which may follow a deployment
_MASTER_EXIT_S = 0.5
_DISMISSAL_S = 6.0  # for the workers to come back after the last run
_NO_MASTER = WorkerEnding(stopped="the master did not answer")


def remote_worker_order(master: str, settings: Settings, targets: list[str], proxy: str | None) -> WorkerOrder:
    """The proxy is not among the settings, since a worker may have one of its own without a target of its own."""
    endpoints = [inference_endpoint(target_options(settings), target) for target in targets]
    address = listen_address(master, "--master")
    try:
        checked_proxy = None if proxy is None else proxy_url(proxy)
    except ValueError as error:
        raise BadInput(f"--proxy: {error}.") from None
    return WorkerOrder(
        address,
        next(iter(endpoints), None),
        ca_file=settings.ca_file,
        proxy=checked_proxy,
        other_endpoints=endpoints[1:],
    )


def join_run(order: WorkerOrder) -> WorkerEnding:
    """Returns when the run ends, or when this worker leaves it."""
    with Child("loadgen.drive.worker") as worker:
        worker.tell(to_json(order))
        while True:
            message = worker.hear(_POLL_S)
            if message is None:
                return _NO_MASTER
            if message:
                return WorkerEnding.from_message(message)


def join_runs(order: WorkerOrder, note: Callable[[str], None]) -> WorkerEnding:
    """One run, or each of a series."""
    ending = join_run(order)
    while ending.more_runs:
        note("That run has ended. Waiting for the experiment's next.")
        time.sleep(_MASTER_EXIT_S)
        give_up_at = time.monotonic() + _BETWEEN_RUNS_S
        ending = join_run(order)
        while ending == _NO_MASTER and time.monotonic() < give_up_at:
            ending = join_run(order)
    return ending


@contextmanager
def workers_dismissed_after(settings: Settings) -> Iterator[None]:
    """Around a series of runs."""
    try:
        yield
    finally:
        if settings.listen:
            with Child("loadgen.drive.dismissal") as master:
                master.tell(to_json(DismissalOrder(listen_address(settings.listen), settings.remote_workers)))
                master.hear(_DISMISSAL_S)
