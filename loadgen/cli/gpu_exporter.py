"""`loadgen gpu-exporter`"""

from typing import Annotated

import typer


def gpu_exporter(
    listen: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="It has no authentication; 0.0.0.0:9400 opens it to the network.")
    ] = "127.0.0.1:9400",
) -> None:
    """Serve this machine's NVML readings under dcgm-exporter's names."""
    from loadgen.net.serving import listen_address, origin
    from loadgen.telemetry.exporter import run_exporter

    host, port = listen_address(listen)
    run_exporter(host, port, lambda bound, gpus: print(f"{gpus} GPUs at {origin(host, bound)}/metrics", flush=True))
