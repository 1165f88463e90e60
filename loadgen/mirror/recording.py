"""The recorder's work: it takes the proxy's messages, sends the copies, and records both sides."""

import asyncio
import math
import sys
import time
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import orjson

from loadgen.mirror import feed
from loadgen.mirror.agents import KnownAgent, KnownAgents
from loadgen.mirror.answer import Answer
from loadgen.mirror.capture import CaptureLine, Hasher, unanswered_line
from loadgen.mirror.copies import NotCopied, why_not_copied
from loadgen.mirror.measure import fill_in
from loadgen.mirror.memory import Budget, Claim
from loadgen.mirror.request import Request, Unrecordable, read_request
from loadgen.mirror.settings import MirrorSettings
from loadgen.mirror.shadow import Shadow
from loadgen.mirror.side import SideName
from loadgen.mirror.side_folder import SideFolder
from loadgen.process.lag import Lag
from loadgen.protocols.apis import APIS
from loadgen.protocols.measurement import SentRequest
from loadgen.protocols.outcome import CLIENT_LEFT, NOT_KNOWN_FAILED, Outcome
from loadgen.protocols.reply import Reply
from loadgen.store.call import Call, CallPhase
from loadgen.store.events import ClientHealth, Finished, MirrorCounted, WindowPlanned
from loadgen.store.folder import Appender
from loadgen.store.job import Clock
from loadgen.store.mirror import MirrorCounts, Unrecorded
from loadgen.traces.capture_format import CAPTURE

_MAX_MODEL_CHARS = 100
_HEALTH_EVERY_S = 1


@dataclass
class _OpenCall:
    """What is kept of a call until both sides have answered it. Its body is not."""

    call: Call  # the primary's record
    request: SentRequest
    model: str
    line: CaptureLine
    line_claim: Claim  # a small gzip can stand for a long prompt, and so for many hashes
    copy: asyncio.Task[None] | None = None
    client_left: bool = False
    primary_was_ok: bool = False
    unpaired_copy_failed: bool = False  # the copy was an agent's first, which the verdict leaves out


class Recording:
    def __init__(self, settings: MirrorSettings, path: Path) -> None:
        """Creates the mirror's folder. Raises BadInput or OSError if it cannot."""
        self.counts = MirrorCounts()
        self._settings = settings
        self._hasher = Hasher(settings.hash_key)
        self._agents = KnownAgents(self._hasher)
        self._budget = Budget()
        self._folders = {side.name: SideFolder(settings, side, path) for side in settings.sides}
        self._shadow = self._open_shadow() if settings.shadow else None
        self._awaiting_primary: dict[int, _OpenCall] = {}  # by the proxy's number

        self.epoch = time.time()
        self._clock = Clock(self.epoch)
        path.mkdir(parents=True, exist_ok=True)
        self._capture = Appender(path / CAPTURE)
        for folder in self._folders.values():
            folder.open(self.epoch)
        now_s = self._clock()
        self._window_start_s = now_s + settings.warmup_s
        self._window_end_s = self._window_start_s + (settings.duration or math.inf)
        self._heard_until_s = now_s  # the proxy has told us of every call before this
        for folder in self._folders.values():
            folder.note(WindowPlanned(now_s, now_s, self._window_start_s, self._window_end_s))

    def _open_shadow(self) -> Shadow:
        return Shadow(
            self._folders[SideName.SHADOW].endpoint,
            self._budget,
            backlog=self._settings.backlog,
            timeout_s=self._settings.timeout,
            model=self._settings.shadow_model,
            session_header=self._settings.shadow_session_header,
        )

    async def run(self, messages: AsyncIterator[feed.Message]) -> None:
        """Until the window closes or the messages end, and then while open calls drain."""
        watching = asyncio.create_task(self._watch_lag())
        listening = asyncio.create_task(self._listen(messages))
        left_s = None if self._window_end_s == math.inf else self._window_end_s - self._clock()
        await asyncio.wait([listening], timeout=left_s)
        self._window_end_s = min(self._window_end_s, self._clock())
        drained_by_s = self._window_end_s + self._settings.drain
        while self._expects_more() and not listening.done() and self._clock() < drained_by_s:
            await asyncio.sleep(0.05)
        if self._shadow:
            await self._shadow.close(max(0.0, drained_by_s - self._clock()))
        if listening.done():
            listening.result()  # raises what it raised
        listening.cancel()
        watching.cancel()
        self._finish()

    def _expects_more(self) -> bool:
        """Whether calls of the window are still being answered, or are still queued for us."""
        return bool(self._awaiting_primary) or self._heard_until_s < self._window_end_s

    def _finish(self) -> None:
        for unanswered in self._awaiting_primary.values():
            unanswered.call.duration_s = self._clock() - unanswered.call.start_s
            self._write(partial(self._folders[SideName.PRIMARY].record, unanswered.call, [], unanswered.model, {}))
            self._write_line(unanswered)
        for folder in self._folders.values():
            folder.close()
            self._write(partial(folder.note, MirrorCounted(self._window_end_s, self.counts.to_dict())))
            self._write(partial(folder.note, Finished(self._window_end_s)))

    async def _watch_lag(self) -> None:
        """The shadow is timed on this loop, so its lag is recorded like a worker's."""
        folder = self._folders.get(SideName.SHADOW)
        if not folder:
            return
        lag = Lag()
        while True:
            read_at = time.monotonic() + _HEALTH_EVERY_S
            while time.monotonic() < read_at:
                await asyncio.sleep(lag.tick())
                lag.woke()
            self._write(partial(folder.note, ClientHealth.of(self._clock(), 0, lag.take_reading())))

    async def _listen(self, messages: AsyncIterator[feed.Message]) -> None:
        async for message in messages:
            if isinstance(message, feed.RequestReceived):
                self._on_request(message)
            elif isinstance(message, feed.PrimaryAnswered):
                self._on_primary_answered(message)
            elif isinstance(message, feed.Tick):
                self._on_tick(message)
            del message  # a large body is not held while the next is read
            await asyncio.sleep(0)  # the shadow's streams are read between messages

    def _on_tick(self, tick: feed.Tick) -> None:
        if self._heard_until_s < self._window_end_s:
            self.counts.unrecorded.update({reason.value: calls for reason, calls in tick.unrecorded.items()})
        self._heard_until_s = tick.at - self._clock.origin

    def _on_request(self, received: feed.RequestReceived) -> None:
        at_s = received.at - self._clock.origin
        if at_s >= self._window_end_s:
            return
        try:
            request = read_request(APIS[received.api], received.headers, received.body)
        except Unrecordable as refusal:
            self.counts.unrecorded[refusal.reason.value] += 1
            return
        line = unanswered_line(request, self.epoch + at_s, self._hasher)
        line_claim = Claim(self._budget)
        if not line_claim.grow(len(line.blocks)):
            self.counts.unrecorded[Unrecorded.NO_MEMORY.value] += 1
            return
        agent = self._agents.sender_of(request)
        call = self._new_call(line, agent, at_s)
        opened = _OpenCall(call, request.as_sent, request.model[:_MAX_MODEL_CHARS], line, line_claim)
        opened.copy = self._copy(request, opened, shadow_has_history=agent.last_call_copied)
        agent.last_call_copied = opened.copy is not None
        agent.calls += 1
        self.counts.calls += 1
        if self._settings.primary:
            self._awaiting_primary[received.number] = opened
        elif not opened.copy:
            self._write_line(opened)

    def _new_call(self, line: CaptureLine, agent: KnownAgent, at_s: float) -> Call:
        measured = at_s >= self._window_start_s
        return Call(
            session=line.session,
            agent=agent.name,
            call=agent.calls,
            phase=CallPhase.MEASURE if measured else CallPhase.WARMUP,
            measured=measured,
            workload=line.api,
            due_s=at_s,
            start_s=at_s,
            planned_prompt_tokens=line.prompt_tokens,
        )

    def _copy(self, request: Request, opened: _OpenCall, shadow_has_history: bool) -> asyncio.Task[None] | None:
        """None if no copy was sent."""
        if not self._shadow or not request.is_in_sample(self._settings.sample):
            return None
        if reason := why_not_copied(request):
            self.counts.not_copied[reason.value] += 1
            return None
        call = replace(opened.call)
        if not shadow_has_history:  # it only fills the shadow's cache
            call.phase = CallPhase.PRIME
            call.measured = False
        try:
            copy = self._shadow.send(request, partial(self._on_shadow_answered, opened, call))
        except (orjson.JSONEncodeError, RecursionError):
            self.counts.not_copied[NotCopied.TOO_DEEP.value] += 1
            return None
        if copy:
            self.counts.copied += 1
        else:
            self.counts.dropped += 1
        return copy

    def _on_primary_answered(self, answered: feed.PrimaryAnswered) -> None:
        opened = self._awaiting_primary.pop(answered.number, None)
        if not opened:
            return
        call = opened.call
        reply = self._measure(SideName.PRIMARY, call, answered.answer, opened.request)
        if call.outcome in CLIENT_LEFT:
            opened.client_left = True
            call.measured = False
            self.counts.hung_up += 1
            if opened.copy:
                opened.copy.cancel()
        opened.primary_was_ok = call.outcome == Outcome.OK
        self._count_if_only_shadow_failed(opened)
        folder = self._folders[SideName.PRIMARY]
        self._write(partial(folder.record, call, reply.output_s, opened.model, answered.answer.headers))
        opened.line = opened.line.with_primarys_answer(call)
        self._write_line(opened)

    def _on_shadow_answered(self, opened: _OpenCall, call: Call, answer: Answer) -> None:
        reply = self._measure(SideName.SHADOW, call, answer, opened.request)
        if opened.client_left:
            call.measured = False
        opened.unpaired_copy_failed = call.phase == CallPhase.PRIME and call.outcome not in NOT_KNOWN_FAILED
        self._count_if_only_shadow_failed(opened)
        model = self._settings.shadow_model or opened.model
        self._write(partial(self._folders[SideName.SHADOW].record, call, reply.output_s, model, answer.headers))
        if not self._settings.primary:
            opened.line = opened.line.with_shadows_answer(call)
            self._write_line(opened)

    def _measure(self, side: SideName, call: Call, answer: Answer, request: SentRequest) -> Reply:
        reply = fill_in(call, answer, request, self._clock.origin, self._settings.replica_header)
        if call.outcome == Outcome.UNSEEN:  # that we could not read an answer is no failure of its server
            call.measured = False
            self.counts.unread_answers[side.value] += 1
        return reply

    def _count_if_only_shadow_failed(self, opened: _OpenCall) -> None:
        """Each side calls this once, and only the later can find both."""
        if opened.primary_was_ok and opened.unpaired_copy_failed:
            self.counts.unpaired_failures += 1

    def _write_line(self, opened: _OpenCall) -> None:
        self._write(partial(self._capture.lines, [opened.line]))
        opened.line = replace(opened.line, blocks="")  # frees the hashes, since a copy may stay open for long
        opened.line_claim.release()

    def _write(self, write: Callable[[], None]) -> None:
        """After one failure nothing more is written, so that at most the last line of a file is cut."""
        if self.counts.recording_failed:
            return
        try:
            write()
        except OSError as error:
            self.counts.recording_failed = error.strerror or "it could not be written"
            with suppress(OSError):
                print(f"Recording has stopped: {error.strerror}. Forwarding and copying go on.", file=sys.stderr)
