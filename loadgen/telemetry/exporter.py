"""Local NVML readings served under dcgm-exporter's names, for a load generator that runs on another host."""

import asyncio
import socket
from collections.abc import Callable, Iterator

from aiohttp import web
from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from loadgen.errors import BadInput
from loadgen.net.serving import serve
from loadgen.servers import metric_names as names
from loadgen.telemetry.nvml import LocalGpus
from loadgen.telemetry.reading import Unavailable

_LABELS = ["gpu", "UUID", "modelName", "DCGM_FI_DRIVER_VERSION", "Hostname"]


class _Gpus(Collector):
    """Reads at each scrape, so the energy counter is never stale. A refused field is left out."""

    def __init__(self, gpus: LocalGpus) -> None:
        self._gpus, self._host = gpus, socket.gethostname()

    def collect(self) -> Iterator[GaugeMetricFamily]:
        readings = self._gpus.read()
        for ours, (theirs, *_) in names.GPU.items():
            # All gauges: the library would add "_total" to a counter's name, and DCGM's has none.
            family = GaugeMetricFamily(theirs, f"{ours}, in DCGM's unit", labels=_LABELS)
            for gpu in (reading for reading in readings if ours in reading.values):
                labels = [gpu.info["index"], gpu.unit, gpu.info["name"] or "", gpu.info["driver"] or "", self._host]
                family.add_metric(labels, round(gpu.values[ours] / names.GPU_UNITS.get(ours, 1), 3))
            yield family


def run_exporter(host: str, port: int, ready: Callable[[int, int], None]) -> None:
    """`ready` is given the port and the number of GPUs."""
    try:
        count = len((gpus := LocalGpus()).read())
    except Unavailable as error:
        raise BadInput(f"No GPU to export: {error}") from None

    async def metrics(_: web.Request) -> web.Response:
        return web.Response(body=generate_latest(_Gpus(gpus)), content_type="text/plain")

    app = web.Application()
    app.router.add_get("/metrics", metrics)
    asyncio.run(serve(app, host, port, lambda bound: ready(bound, count)))
