"""Serving an aiohttp application until a signal ends it."""

import asyncio
import signal
from collections.abc import Callable

from aiohttp import web

from loadgen.net.address import Address, cannot_listen


async def serve(app: web.Application, host: str, port: int, ready: Callable[[int], None]) -> None:
    """`ready` is given the port that was bound, which matters when 0 was asked for."""
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=1)
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port, backlog=4096).start()
        except OSError as error:
            raise cannot_listen(Address(host, port), error) from error
        ready(runner.addresses[0][1])
        await stop.wait()
    finally:
        await runner.cleanup()
