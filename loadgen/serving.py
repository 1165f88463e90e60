"""Serving an aiohttp application until a signal ends it."""

import asyncio
import signal
from collections.abc import Callable

from aiohttp import web

from loadgen.errors import BadInput


def listen_address(text: str) -> tuple[str, int]:
    """Read HOST:PORT, or a port alone for loopback."""
    host, _, port = text.rpartition(":")
    if not port.isdecimal() or int(port) > 65535:
        raise BadInput(f"--listen takes HOST:PORT, such as 127.0.0.1:4000, not '{text}'.")
    return host.strip("[]") or "127.0.0.1", int(port)


def origin(host: str, port: int) -> str:
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


async def serve(app: web.Application, host: str, port: int, ready: Callable[[int], None]) -> None:
    runner, stop = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=1), asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port, backlog=4096).start()
        except OSError as error:
            raise BadInput(f"Cannot listen on {host}:{port}: {error.strerror}. Choose another --listen.") from error
        ready(runner.addresses[0][1])
        await stop.wait()
    finally:
        await runner.cleanup()
