"""`loadgen sim`"""

from typing import Annotated

import typer


def sim(
    listen: Annotated[str, typer.Option(metavar="HOST:PORT", help="Port 0 picks a free one.")] = "127.0.0.1:4000",
    preset: Annotated[str, typer.Option(metavar="h100|rtx4090", help="The GPU of each replica.")] = "h100",
    replicas: Annotated[int, typer.Option(metavar="N", help="Engines behind the gateway.")] = 2,
    affinity: Annotated[str, typer.Option(metavar="on|off", help="Whether the session header pins.")] = "on",
    changes: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Such as kv_tokens=200k or cost_scale=0.01.")
    ] = None,
) -> None:
    from loadgen.config.validation import assignments, validate
    from loadgen.net.address import listen_address, origin
    from loadgen.sim.server import run_fleet
    from loadgen.twin.settings import SimSettings

    flags = {"preset": preset, "replicas": replicas, "affinity": affinity}
    settings = validate(SimSettings, flags | assignments(changes or [], "--set"), "sim")
    host, port = listen_address(listen)

    def announce(bound_port: int) -> None:
        url = origin(host, bound_port)
        print(f"Simulated fleet at {url} ({settings.replicas} x {settings.preset}, model {settings.model})")
        print(f"Try: loadgen run --target {url} --gpu {url}/gpu/metrics", flush=True)

    run_fleet(settings, host, port, announce)
