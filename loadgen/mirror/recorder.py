"""The mirror's second process: it samples, copies, records, and at the end writes the report."""

import asyncio
import math
import os
import signal
import socket
import sys
import time
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import orjson
import uvloop

from loadgen.errors import BadInput
from loadgen.mirror import capture, feed, measure, status
from loadgen.mirror.measure import UNSEEN
from loadgen.mirror.memory import Budget, Claim
from loadgen.mirror.relay import Seen
from loadgen.mirror.request import Request, Unrecordable
from loadgen.mirror.settings import SIDES, MirrorSettings
from loadgen.mirror.shadow import Shadow
from loadgen.mirror.side import Side
from loadgen.process import faults
from loadgen.process.lag import Lag
from loadgen.protocols.outcome import CANCELLED, OK, Asked
from loadgen.store import folder
from loadgen.store.call import Call
from loadgen.store.job import Clock
from loadgen.store.mirror import COUNTS_EVENT, MirrorCounts, Unrecorded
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
    line: dict[str, Any]  # of the capture, until it is written
    line_claim: Claim  # a small gzip can stand for a long prompt, and so for many hashes
    model: str
    asked: Asked
    copy: asyncio.Task[None] | None = None
    hung_up: bool = False
    signs: int = 0  # that only the shadow failed a call that is not paired: its failure, and the primary's success


class Recorder:
    def __init__(self, settings: MirrorSettings, path: Path) -> None:
        self._settings = settings
        self._hasher = capture.Hasher(settings.hash_key)
        self._budget = Budget()
        self.counts = MirrorCounts()
        self._sides = {name: Side(settings, name, path) for name in SIDES if getattr(settings, name)}
        self._shadow = Shadow(settings, self._sides["shadow"].endpoint, self._budget) if settings.shadow else None
        self._threads: OrderedDict[bytes, _Thread] = OrderedDict()
        self._open: dict[int, _Open] = {}
        self._clock = Clock(epoch := time.time())
        self.epoch = epoch
        path.mkdir(parents=True, exist_ok=True)
        self._capture = folder.Appender(path / CAPTURE)
        for side in self._sides.values():
            side.open(epoch)
        load_s = self._clock()
        self._start_s = load_s + settings.warmup_s
        self._end_s = self._start_s + (settings.duration or math.inf)
        self._heard_until_s = load_s  # the proxy has told us of every call before this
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

    def _write_line(self, opened: _Open, line: dict[str, Any]) -> None:
        self._write(self._capture.lines, [line])
        opened.line = {}
        opened.line_claim.release()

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
        except Unrecordable as refusal:
            self.counts.unrecorded[refusal.reason.value] += 1
            return
        tagged = "loadgen" in headers.get("x-litellm-tags", "").split(",")
        line = self._hasher.opened(request, self.epoch + at_s, tagged)
        line_claim = Claim(self._budget)
        if not line_claim.grow(len(line["blocks"])):
            self.counts.unrecorded[Unrecorded.NO_MEMORY.value] += 1
            return
        thread = self._thread(request)
        measured = at_s >= self._start_s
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
        opened = _Open(call, line, line_claim, str(request.body.get("model"))[:100], request.asked())
        self._copy(request, headers, thread, opened)
        if self._settings.primary:
            self._open[number] = opened
        elif not opened.copy:
            self._write_line(opened, line)

    def _copy(self, request: Request, headers: dict[str, str], thread: _Thread, opened: _Open) -> None:
        warm, thread.copied = thread.copied, False
        if not self._shadow or not request.sampled(self._settings.sample):
            return
        if obstacle := request.obstacle():
            self.counts.not_copied[obstacle] += 1
            return
        call = replace(opened.call) if warm else replace(opened.call, phase="prime", measured=False)
        try:
            opened.copy = self._shadow.send(request, headers, partial(self._on_copy, opened, call))
        except (orjson.JSONEncodeError, RecursionError):
            self.counts.not_copied["their JSON is nested too deeply"] += 1
            return
        if opened.copy:
            thread.copied = True
            self.counts.copied += 1
        else:
            self.counts.dropped += 1

    def _sign(self, opened: _Open, seen: bool) -> None:
        opened.signs += seen
        self.counts.unpaired_failures += seen and opened.signs == 2

    def _leave_out_if_unread(self, side: str, call: Call) -> None:
        """That we could not read an answer is no failure of its server."""
        if call.outcome == UNSEEN:
            call.measured = False
            self.counts.unread_answers[side] += 1

    def _on_copy(self, opened: _Open, call: Call, seen: Seen) -> None:
        reply = measure.complete(call, seen, self._clock.origin, self._settings.replica_header, opened.asked)
        call.measured &= not opened.hung_up
        self._leave_out_if_unread("shadow", call)
        self._sign(opened, call.phase == "prime" and call.outcome not in (OK, CANCELLED, UNSEEN))
        model = self._settings.shadow_model or opened.model
        self._write(self._sides["shadow"].record, call, reply.output_s, model, seen.headers)
        if not self._settings.primary:
            self._write_line(opened, capture.answered(opened.line, call, own=False))

    def _on_response(self, number: int, given: dict[str, Any]) -> None:
        if not (opened := self._open.pop(number, None)):
            return
        seen, call = Seen.from_message(given), opened.call
        reply = measure.complete(call, seen, self._clock.origin, self._settings.replica_header, opened.asked)
        opened.hung_up = call.outcome in (CANCELLED, "unauthorised")
        call.measured &= not opened.hung_up
        self._leave_out_if_unread("primary", call)
        self._sign(opened, call.outcome == OK)
        self.counts.hung_up += opened.hung_up
        if opened.hung_up and opened.copy:
            opened.copy.cancel()
        self._write(self._sides["primary"].record, call, reply.output_s, opened.model, seen.headers)
        self._write_line(opened, capture.answered(opened.line, call, own=True))

    def _on_tick(self, at: float, unrecorded: dict[str, int]) -> None:
        if self._heard_until_s < self._end_s:
            self.counts.unrecorded.update(unrecorded)
        self._heard_until_s = at - self._clock.origin

    async def _listen(self, messages: Any) -> None:
        async for kind, *message in messages:
            getattr(self, f"_on_{kind}")(*message)
            message.clear()  # a large body is not held while the next is read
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

    def _expects_more(self) -> bool:
        """Whether calls of the window are still being answered, or are still queued for us."""
        return bool(self._open) or self._heard_until_s < self._end_s

    async def run(self, messages: Any) -> None:
        watching = asyncio.create_task(self._watch())
        listening = asyncio.create_task(self._listen(messages))
        await asyncio.wait([listening], timeout=None if self._end_s == math.inf else self._end_s - self._clock())
        closed_s = self._end_s = min(self._end_s, self._clock())
        while self._expects_more() and not listening.done() and self._clock() < closed_s + self._settings.drain:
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
            self._write_line(opened, opened.line)
        for side in self._sides.values():
            side.close()
            self._write(partial(side.note, COUNTS_EVENT, closed_s, **self.counts.to_dict()))
            self._write(side.note, "finished", closed_s)


@dataclass(frozen=True)
class _Recording:
    settings: MirrorSettings
    path: Path
    epoch: float
    counts: MirrorCounts
    as_json: bool


async def _record() -> _Recording | None:
    """None if it could not start, and has told the proxy why."""
    reader, writer = await asyncio.open_connection(sock=socket.socket(fileno=os.dup(0)), limit=1 << 20)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    messages = feed.messages(reader)
    _, given, path, as_json = await anext(messages)
    settings = MirrorSettings(**given)
    try:
        recorder = Recorder(settings, Path(path))
    except (BadInput, OSError) as error:
        writer.write(f"Cannot record in {path}: {getattr(error, 'strerror', error)}\n".encode())
        return None
    writer.write(b"ready\n")
    await recorder.run(messages)
    writer.close()
    return _Recording(settings, Path(path), recorder.epoch, recorder.counts, as_json)


def _record_and_conclude() -> int:
    os.nice(10)  # clients come first; if that makes us late for the shadow, its events say so
    if not (recording := uvloop.run(_record())):
        return status.NO_RESULT
    from loadgen.mirror.result import conclude

    return conclude(recording.settings, recording.path, recording.epoch, recording.counts, recording.as_json)


def main() -> None:
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)  # systemd signals every process; we end when the feed does
    try:
        result = _record_and_conclude()
    except Exception as error:
        result = faults.report(error)
    sys.exit(status.recorder_exit_code(result))


if __name__ == "__main__":
    main()
