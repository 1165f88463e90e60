"""Running a mirror: the proxy in this process, and the recorder as its child."""

import asyncio
import gc
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import uvloop
from aiohttp import web

from loadgen.address import free_address, origin
from loadgen.endpoint import Endpoint
from loadgen.errors import BadInput
from loadgen.experiments.prepare import allow_open_files
from loadgen.experiments.run import output_folder
from loadgen.experiments.sources import named_telemetry
from loadgen.experiments.target import chat_endpoint
from loadgen.mirror.feed import Feed
from loadgen.mirror.proxy import READY, Proxy
from loadgen.mirror.settings import SIDES, MirrorSettings
from loadgen.report.words import plain

NO_RESULT = 3


def _checked(settings: MirrorSettings, port: int) -> Endpoint | None:
    """The primary, once all that can be checked has been."""
    for side in (side for side in SIDES if getattr(settings, side)):
        endpoint = Endpoint.parse(getattr(settings, side), f"--{side}", settings.ca_file)
        if endpoint.port == port and endpoint.host in ("127.0.0.1", "localhost", "::1", "0.0.0.0"):
            raise BadInput(f"--{side} is the mirror's own address, so every request would go round for ever.")
        chat_endpoint(settings.side(side), getattr(settings, side))
        named_telemetry(settings.side(side))
    primary = Endpoint.parse(settings.primary, "--primary", settings.ca_file) if settings.primary else None
    if primary and (primary.headers or primary.query):
        raise BadInput("--primary takes no password or query: each client's own credentials are passed on.")
    return primary


async def _start_recorder(settings: MirrorSettings, path: Path, as_json: bool) -> tuple[subprocess.Popen[bytes], Feed]:
    ours, theirs = socket.socketpair()
    with suppress(OSError):
        ours.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4 << 20)
    with theirs:  # in a group of its own, so that Ctrl-C reaches only us
        command = (sys.executable, "-P", "-m", "loadgen.mirror.recorder")
        recorder = subprocess.Popen(command, stdin=theirs.fileno(), process_group=0)
    reader, writer = await asyncio.open_connection(sock=ours)
    (feed := Feed(writer)).tell("start", settings.model_dump(), str(path), as_json)
    if (answer := (await reader.readline()).decode().strip()) != "ready":
        recorder.wait()
        raise BadInput(answer or "The recorder did not start. Its own message, if any, is above.")
    return recorder, feed


async def _serve(settings: MirrorSettings, host: str, port: int, path: Path, as_json: bool) -> int:
    primary, stop = _checked(settings, port), asyncio.Event()
    recorder, feed = await _start_recorder(settings, path, as_json)
    proxy, app = Proxy(primary, feed), web.Application()
    app.router.add_route("*", "/{path:[\\s\\S]*}", proxy.handle)
    limits = {"max_line_size": 1 << 16, "max_field_size": 1 << 16, "auto_decompress": False, "read_bufsize": 1 << 20}
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=1, **limits)  # type: ignore[arg-type]
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    await runner.setup()
    listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 << 20)  # a prompt arrives without waiting for our reads
    await (site := web.SockSite(runner, listener, backlog=4096)).start()
    url = origin(host, runner.addresses[0][1])
    print(f"Mirror at {url} (ready: {url}{READY}). Results go to {plain(path)}.", file=sys.stderr, flush=True)
    ended = asyncio.ensure_future(asyncio.to_thread(recorder.wait))
    ended.add_done_callback(lambda _: _recorder_ended(feed, proxy))
    gc.freeze()
    await stop.wait()
    stop.clear()
    await proxy.drain(settings.timeout, stop)  # meanwhile a load balancer sees that we are not ready
    await site.stop()
    await proxy.drain(settings.timeout, stop)  # those that came meanwhile
    await runner.cleanup()
    await proxy.close()
    feed.close()
    return status if 0 <= (status := await ended) <= NO_RESULT else NO_RESULT


def _recorder_ended(feed: Feed, proxy: Proxy) -> None:
    feed.close()
    with suppress(OSError):
        if not proxy.draining:
            print("Copying and recording have ended. Forwarding goes on until SIGTERM.", file=sys.stderr, flush=True)


def run_mirror(settings: MirrorSettings, as_json: bool) -> int:
    """The exit status: that of the verdict, where there is one."""
    (host, port), path = free_address(settings.listen), output_folder(settings.out, "mirror")
    allow_open_files(0)
    return uvloop.run(_serve(settings, host, port, path, as_json))
