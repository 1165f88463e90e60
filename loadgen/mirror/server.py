"""Running a mirror: the proxy in this process, and the recorder as its child."""

import asyncio
import gc
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import uvloop
from aiohttp import web

from loadgen.errors import BadInput
from loadgen.experiments.prepare import allow_open_files
from loadgen.experiments.run import output_folder
from loadgen.mirror import status
from loadgen.mirror.feed import Feed
from loadgen.mirror.memory import READ_BUFFER_BYTES
from loadgen.mirror.proxy import READY, Proxy
from loadgen.mirror.settings import SIDES, MirrorSettings
from loadgen.net.address import free_address, origin
from loadgen.net.endpoint import Endpoint
from loadgen.preflight.sources import named_telemetry
from loadgen.preflight.target import chat_endpoint
from loadgen.process.faults import ChildFailed
from loadgen.report.words import plain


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


@dataclass(frozen=True)
class _RecorderProcess:
    feed: Feed
    exit_code: asyncio.Future[int]


async def _start_recorder(settings: MirrorSettings, path: Path, as_json: bool) -> _RecorderProcess:
    ours, theirs = socket.socketpair()
    with suppress(OSError):
        ours.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4 << 20)
    with theirs:  # in a group of its own, so that Ctrl-C reaches only us
        command = (sys.executable, "-P", "-m", "loadgen.mirror.recorder")
        process = subprocess.Popen(command, stdin=theirs.fileno(), process_group=0)
    reader, writer = await asyncio.open_connection(sock=ours)
    feed = Feed(writer)
    feed.tell("start", settings.model_dump(), str(path), as_json)
    answer = (await reader.readline()).decode().strip()
    if answer == "ready":
        return _RecorderProcess(feed, asyncio.ensure_future(asyncio.to_thread(process.wait)))
    process.wait()
    if answer:
        raise BadInput(answer)
    raise ChildFailed("The recorder did not start. Its own message, if any, is above.")


async def _forward_until_stopped(proxy: Proxy, settings: MirrorSettings, host: str, port: int, path: Path) -> None:
    app = web.Application()
    app.router.add_route("*", "/{path:[\\s\\S]*}", proxy.handle)
    runner = web.AppRunner(
        app,
        access_log=None,
        handler_cancellation=True,
        shutdown_timeout=1,
        max_line_size=1 << 16,
        max_field_size=1 << 16,
        auto_decompress=False,
        read_bufsize=READ_BUFFER_BYTES,
    )
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):  # the command passes SIGHUP on as SIGTERM
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    await runner.setup()
    listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 << 20)  # a prompt arrives without waiting for our reads
    site = web.SockSite(runner, listener, backlog=4096)
    await site.start()
    url = origin(host, runner.addresses[0][1])
    print(f"Mirror at {url} (ready: {url}{READY}). Results go to {plain(path)}.", file=sys.stderr, flush=True)
    gc.freeze()
    await stop.wait()
    stop.clear()
    await proxy.drain(settings.timeout, stop)  # meanwhile a load balancer sees that we are not ready
    await site.stop()
    await proxy.drain(settings.timeout, stop)  # those that came meanwhile
    await runner.cleanup()
    await proxy.close()


async def _serve(settings: MirrorSettings, host: str, port: int, path: Path, as_json: bool) -> int:
    primary = _checked(settings, port)
    recorder = await _start_recorder(settings, path, as_json)
    try:
        proxy = Proxy(primary, recorder.feed)
        recorder.exit_code.add_done_callback(lambda _: _recorder_ended(recorder.feed, proxy))
        await _forward_until_stopped(proxy, settings, host, port, path)
    finally:  # even if we crash, the recorder must see its feed end, and write what it has
        recorder.feed.close()
        exit_code = await recorder.exit_code
    return status.status_of_recorder(exit_code)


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
