"""A worker that joins a run on another host."""

from loadgen.config.fields import proxy_url
from loadgen.config.settings import Settings
from loadgen.errors import BadInput
from loadgen.experiments.preflight_options import target_options
from loadgen.net.address import listen_address
from loadgen.preflight.target import inference_endpoint
from loadgen.process.children import Child
from loadgen.store.drive_orders import WorkerOrder
from loadgen.store.drive_status import WorkerEnding
from loadgen.store.records import to_json

_POLL_S = 1.0


def remote_worker_order(master: str, settings: Settings, proxy: str | None) -> WorkerOrder:
    """The proxy is not among the settings, since a worker may have one of its own without a target of its own."""
    endpoint = inference_endpoint(target_options(settings), settings.target) if settings.target else None
    address = listen_address(master, "--master")
    try:
        checked_proxy = None if proxy is None else proxy_url(proxy)
    except ValueError as error:
        raise BadInput(f"--proxy: {error}.") from None
    return WorkerOrder(address, endpoint, ca_file=settings.ca_file, proxy=checked_proxy)


def join_run(order: WorkerOrder) -> WorkerEnding:
    """Returns when the run ends, or when this worker leaves it."""
    with Child("loadgen.drive.worker") as worker:
        worker.tell(to_json(order))
        while True:
            message = worker.hear(_POLL_S)
            if message is None:
                return WorkerEnding(stopped="the master did not answer")
            if message:
                return WorkerEnding.from_message(message)
