"""Running the simulated fleet, for `loadgen sim` or as the child of a run."""

import asyncio
import gc
import os
import threading
from collections.abc import Callable

from loadgen.net.serving import serve
from loadgen.process import pipes
from loadgen.sim.fleet import SimulatedFleet
from loadgen.sim.settings import ServedSettings


def run_fleet(settings: ServedSettings, host: str, port: int, ready: Callable[[int], None]) -> None:
    gc.freeze()  # a full collection would stall every stream
    asyncio.run(serve(SimulatedFleet(settings).application(), host, port, ready))


def main() -> None:
    parent = pipes.orders()

    def end_with_parent() -> None:
        pipes.wait_until_closed(parent)
        os._exit(0)

    if order := next(parent, None):
        threading.Thread(target=end_with_parent, daemon=True).start()
        run_fleet(ServedSettings(**order), "127.0.0.1", 0, lambda port: pipes.say({"port": port}))


if __name__ == "__main__":
    main()
