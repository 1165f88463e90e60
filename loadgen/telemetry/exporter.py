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
from loadgen.telemetry import dcgm
from loadgen.telemetry.nvml import LocalGpus
from loadgen.telemetry.reading import Reading, Unavailable

_LABELS = ["gpu", "UUID", "modelName", "DCGM_FI_DRIVER_VERSION", "Hostname"]


class _GpuCollector(Collector):
    """Reads at each scrape, so the energy counter is never stale. A refused field is left out."""

    def __init__(self, gpus: LocalGpus) -> None:
        self._gpus = gpus
        self._host = socket.gethostname()

    def _label_values(self, gpu: Reading) -> list[str]:
        return [gpu.info.index or "", gpu.component, gpu.info.name or "", gpu.info.driver or "", self._host]

    def collect(self) -> Iterator[GaugeMetricFamily]:
        readings = self._gpus.read()
        for metric, dcgm_names in dcgm.METRICS.items():
            # All gauges: the library would add "_total" to a counter's name, and DCGM's has none.
            family = GaugeMetricFamily(dcgm_names[0], f"{metric}, in DCGM's unit", labels=_LABELS)
            for gpu in readings:
                if metric in gpu.values:
                    dcgm_value = gpu.values[metric] / dcgm.SCALES.get(metric, 1)
                    family.add_metric(self._label_values(gpu), round(dcgm_value, 3))
            yield family


def run_exporter(host: str, port: int, ready: Callable[[int, int], None]) -> None:
    """`ready` is given the port and the number of GPUs."""
    gpus = LocalGpus()
    try:
        gpu_count = len(gpus.read())
    except Unavailable as error:
        raise BadInput(f"No GPU to export: {error}") from None

    async def metrics(_: web.Request) -> web.Response:
        return web.Response(body=generate_latest(_GpuCollector(gpus)), content_type="text/plain")

    app = web.Application()
    app.router.add_get("/metrics", metrics)
    asyncio.run(serve(app, host, port, lambda bound_port: ready(bound_port, gpu_count)))
