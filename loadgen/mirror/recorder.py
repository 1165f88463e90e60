"""The mirror's second process: it samples, copies, records, and at the end writes the report."""

import asyncio
import math
import os
import signal
import socket
import sys
import time
import traceback
from collections import Counter, OrderedDict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import uvloop

from loadgen.errors import BadInput
from loadgen.lag import Lag
from loadgen.mirror import capture, feed, measure
from loadgen.mirror.relay import Seen
from loadgen.mirror.request import Request
from loadgen.mirror.settings import SIDES, MirrorSettings
from loadgen.mirror.shadow import Shadow
from loadgen.mirror.side import Side
from loadgen.protocols.outcome import CANCELLED, OK
from loadgen.store import folder
from loadgen.store.call import Call
from loadgen.store.job import Clock
from loadgen.traces.own import CAPTURE
from loadgen.workload.session import MAIN

MAX_THREADS = 100_000  # that are remembered; an older one counts as new


@dataclass
class _Thread:
    agent: str
    calls: int = 0
    copied: bool = False  # its last call was, so the shadow has seen its history


@dataclass
class _Open:
    """A call whose primary has not answered yet."""

    call: Call
    line: dict[str, Any]
    model: str
    copy: asyncio.Task[None] | None = None
    hung_up: bool = False
    signs: int = 0  # that only the shadow failed a call that is not paired: its failure, and the primary's success


@dataclass
class Counts:
    calls: int = 0
    copied: int = 0
    dropped: int = 0  # because the shadow's backlog was full
    hung_up: int = 0  # or were refused for their key
    unpaired_failures: int = 0
    not_copied: Counter[str] = field(default_factory=Counter)
    unrecorded: Counter[str] = field(default_factory=Counter)
    recording_failed: str | None = None


class Recorder:
    def __init__(self, settings: MirrorSettings, path: Path) -> None:
        self._settings, self._hasher, self.counts = settings, capture.Hasher(settings.hash_key), Counts()
        self._sides = {name: Side(settings, name, path) for name in SIDES if getattr(settings, name)}
        self._shadow = Shadow(settings, self._sides["shadow"].endpoint) if settings.shadow else None
        self._threads: OrderedDict[bytes, _Thread] = OrderedDict()
        self._open: dict[int, _Open] = {}
        self._clock = Clock(epoch := time.time())
        self._epoch = epoch
        path.mkdir(parents=True, exist_ok=True)
        self._capture = folder.Appender(path / CAPTURE)
        for side in self._sides.values():
            side.open(epoch)
        load_s = self._clock()
        self._start_s = load_s + settings.warmup_s
        self._end_s = self._start_s + (settings.duration or math.inf)
        for side in self._sides.values():
            side.note("window", load_s, load_s=load_s, start_s=self._start_s, end_s=self._end_s)

    def _write(self, write: Callable[..., None], *data: Any) -> None:
        """After one failure nothing more is written, so that at most the last line of a file is cut."""
        try:
            if not self.counts.recording_failed:
                write(*data)
        except OSError as error:
            self.counts.recording_failed = error.strerror or "it could not be written"
            with suppress(OSError):
                print(f"Recording has stopped: {error.strerror}. Forwarding and copying go on.", file=sys.stderr)

    def _thread(self, request: Request) -> _Thread:
        """The first that we meet of a session is taken as its main agent."""
        name, first = request.digest + request.thread, self._threads.pop(request.digest, None)
        thread = self._threads.pop(name, None) or _Thread(self._hasher.name(request.thread)[:8] if first else MAIN)
        self._threads[name], self._threads[request.digest] = thread, first or thread
        while len(self._threads) > 2 * MAX_THREADS:
            self._threads.popitem(last=False)
        return thread

    def _on_request(self, number: int, at: float, api: str, headers: dict[str, str], body: bytes) -> None:
        if (at_s := at - self._clock.origin) >= self._end_s:
            return
        try:
            request = Request.read(api, headers, body)
        except ValueError as reason:
            self.counts.unrecorded[str(reason)] += 1
            return
        thread, measured = self._thread(request), at_s >= self._start_s
        line = self._hasher.opened(
            request, self._epoch + at_s, "loadgen" in headers.get("x-litellm-tags", "").split(",")
        )
        place = {
            "session": line["session"],
            "agent": thread.agent,
            "call": thread.calls,
            "due_s": at_s,
            "start_s": at_s,
        }
        call = Call(**place, phase="measure" if measured else "warmup", measured=measured, workload=api)
        call.planned_prompt_tokens = line["prompt_tokens"]
        thread.calls, self.counts.calls = thread.calls + 1, self.counts.calls + 1
        opened = _Open(call, line, str(request.body.get("model"))[:100])
        self._copy(request, headers, thread, opened)
        if self._settings.primary:
            self._open[number] = opened
        elif not opened.copy:
            self._write(self._capture.lines, [line])

    def _copy(self, request: Request, headers: dict[str, str], thread: _Thread, opened: _Open) -> None:
        warm, thread.copied = thread.copied, False
        if not self._shadow or not request.sampled(self._settings.sample):
            return
        if obstacle := request.obstacle():
            self.counts.not_copied[obstacle] += 1
        elif self._shadow.full:
            self.counts.dropped += 1
        else:
            thread.copied, self.counts.copied = True, self.counts.copied + 1
            call = replace(opened.call) if warm else replace(opened.call, phase="prime", measured=False)
            opened.copy = self._shadow.send(request, headers, lambda seen: self._on_copy(opened, call, seen))

    def _sign(self, opened: _Open, seen: bool) -> None:
        opened.signs += seen
        self.counts.unpaired_failures += seen and opened.signs == 2

    def _on_copy(self, opened: _Open, call: Call, seen: Seen) -> None:
        reply = measure.complete(call, seen, self._clock.origin, self._settings.replica_header)
        call.measured &= not opened.hung_up
        self._sign(opened, call.phase == "prime" and call.outcome not in (OK, CANCELLED, "unseen"))
        model = self._settings.shadow_model or opened.model
        self._write(self._sides["shadow"].record, call, reply.output_s, model, seen.headers)
        if not self._settings.primary:
            self._write(self._capture.lines, [capture.answered(opened.line, call, own=False)])

    def _on_response(self, number: int, given: dict[str, Any]) -> None:
        if not (opened := self._open.pop(number, None)):
            return
        seen, call = Seen(**given), opened.call
        reply = measure.complete(call, seen, self._clock.origin, self._settings.replica_header)
        opened.hung_up = call.outcome in (CANCELLED, "unauthorised")
        call.measured &= not opened.hung_up and call.outcome != "unseen"
        self._sign(opened, call.outcome == OK)
        self.counts.hung_up += opened.hung_up
        if opened.hung_up and opened.copy:
            opened.copy.cancel()
        self._write(self._sides["primary"].record, call, reply.output_s, opened.model, seen.headers)
        self._write(self._capture.lines, [capture.answered(opened.line, call, own=True)])

    def _on_unrecorded(self, counts: dict[str, int]) -> None:
        self.counts.unrecorded.update(counts)

    async def _listen(self, messages: Any) -> None:
        async for kind, *message in messages:
            getattr(self, f"_on_{kind}")(*message)
            await asyncio.sleep(0)  # the shadow's streams are read between messages

    async def _watch(self) -> None:
        """The shadow is timed on this loop, so its lag is recorded like a worker's."""
        lag = Lag()
        while shadow := self._sides.get("shadow"):
            until = time.monotonic() + 1
            while time.monotonic() < until:
                await asyncio.sleep(lag.tick())
                lag.woke()
            self._write(partial(shadow.note, "client", self._clock(), worker=0, **lag.read()))

    async def run(self, messages: Any) -> None:
        watching = asyncio.create_task(self._watch())
        listening = asyncio.create_task(self._listen(messages))
        await asyncio.wait([listening], timeout=None if self._end_s == math.inf else self._end_s - self._clock())
        closed_s = self._end_s = min(self._end_s, self._clock())
        while self._open and not listening.done() and self._clock() < closed_s + self._settings.drain:
            await asyncio.sleep(0.05)
        if self._shadow:
            await self._shadow.close(max(0.0, closed_s + self._settings.drain - self._clock()))
        if listening.done():
            listening.result()
        listening.cancel()
        watching.cancel()
        for opened in self._open.values():  # the primary was still answering
            opened.call.duration_s = self._clock() - opened.call.start_s
            self._write(self._sides["primary"].record, opened.call, [], None, {})
            self._write(self._capture.lines, [opened.line])
        for side in self._sides.values():
            side.close()
            self._write(side.note, "finished", closed_s)


async def _record() -> tuple[MirrorSettings, Path, Counts, bool] | None:
    reader, writer = await asyncio.open_connection(sock=socket.socket(fileno=os.dup(0)), limit=1 << 20)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    _, given, path, as_json = await anext(messages := feed.messages(reader))
    try:
        recorder = Recorder(settings := MirrorSettings(**given), Path(path))
    except (BadInput, OSError) as error:
        writer.write(f"Cannot record in {path}: {getattr(error, 'strerror', error)}\n".encode())
        return None
    writer.write(b"ready\n")
    await recorder.run(messages)
    writer.close()
    return settings, Path(path), recorder.counts, as_json


def _status() -> int:
    os.nice(10)  # clients come first; if that makes us late for the shadow, its events say so
    if not (recorded := uvloop.run(_record())):
        return 2
    from loadgen.mirror.result import conclude

    settings, path, counts, as_json = recorded
    return conclude(settings, path, vars(counts), as_json)


def main() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # systemd signals every process; we end when the feed does
    try:
        status = _status()
    except Exception:
        traceback.print_exc()
        status = 3  # not 1, which is a regression
    sys.exit(status)


if __name__ == "__main__":
    main()
