"""A replica of the simulator whose steps a model really computes."""

import asyncio
import time
from collections.abc import Callable
from functools import partial
from itertools import cycle
from multiprocessing.connection import Connection
from random import Random
from typing import NamedTuple

from gpu_check.placement import Placement
from gpu_check.records import Device, DeviceRecord, Replay, ReplayKind, Served, StepRecord
from gpu_check.step import Step, Timing
from gpu_check.step_queue import StepQueue
from loadgen.sim.replica import RealTimeReplica, Stream
from loadgen.twin.request import Request
from loadgen.twin.settings import FleetSettings
from loadgen.twin.span import Span

REPLAY_S = 2.5  # of each kind: some twenty updates of the energy counter, once power has settled
REST_S = 2.0
# The kinds of step that are replayed together, taking turns. On a GPU each is alone, so that its power can be read. A
# shared CPU changes speed within seconds, which must touch the decode parts and the steps that correct them alike.
# Their power cannot be told apart then, but a rehearsal has none to measure.
_REPLAY_GROUPS = {
    Device.CUDA: [[kind] for kind in ReplayKind],
    Device.CPU: [[ReplayKind.DECODE_ONLY, ReplayKind.DECODE_PART], [ReplayKind.WITH_PREFILL]],
}


def _record_of(step: Step, timing: Timing) -> StepRecord:
    return StepRecord(
        end_s=round(timing.end_s, 6),
        device_s=round(timing.device_s, 6),
        calls=step.decode.calls if step.decode else 0,
        context_tokens=step.decode.context_tokens if step.decode else 0,
        prefill_tokens=len(step.prefill.rows.tokens) if step.prefill else 0,
    )


def _shuffled_places(records: list[StepRecord], kind: ReplayKind) -> list[int]:
    """In random order, so that the steps which there is time to replay stand for them all."""
    places = [place for place, record in enumerate(records) if record.is_of(kind)]
    Random(0).shuffle(places)
    return places


def _keep_timing(replay: Replay, timing: Timing) -> None:
    replay.timings.append(Timing(round(timing.end_s, 6), round(timing.device_s, 6)))


class _Token(NamedTuple):
    """One that a step gives."""

    request: Request
    generated: int  # with it
    stream: Stream


class ComputingReplica(RealTimeReplica):
    """Like vLLM's async scheduling, it plans each step while the one before runs, so that the device does not wait.

    The engine therefore takes a step as finished when the device begins it. Its tokens are held until it really ends.
    """

    def __init__(
        self, name: str, settings: FleetSettings, clock: Callable[[], float], model: Connection, served: Served
    ) -> None:
        super().__init__(name, settings, clock)
        self._placement = Placement(self.engine.scheduler, served.slots, served.vocabulary)
        self._queue = StepQueue(model)
        self._device = asyncio.Lock()
        self._replay_groups = _REPLAY_GROUPS[served.device]
        self._taken: list[tuple[Step, Timing]] = []  # since the last replay
        self._held: list[_Token] = []  # of the latest step
        self.failure = self._queue.failure

    async def run(self) -> None:
        try:
            await super().run()
        except Exception as error:
            self.failure.set_exception(error)

    def stream(self, request: Request, on_chunk: Callable[[], None]) -> Stream:
        computed = Stream(on_chunk)
        super().stream(request, lambda: self._held.append(_Token(request, request.generated, computed)))
        return computed

    async def take_step(self, step: Span) -> float:
        work = self._placement.plan(step.chunks)
        self._held = []
        async with self._device:
            await self._queue.begin(work, partial(self._step_ended, step, work, self._held))
        step.first_step_s = self._clock() - step.start_s
        return step.end_s

    def _step_ended(self, step: Span, work: Step, tokens: list[_Token], timing: Timing) -> None:
        self._taken.append((work, timing))
        late_s = self._clock() - step.end_s
        for token in tokens:
            self._correct_totals(token, late_s)
            token.stream.chunk_ends.append(token.generated)
            token.stream.on_chunk()

    def _correct_totals(self, token: _Token, late_s: float) -> None:
        """The engine counted this token so much too early. /metrics must give a call's real times, as vLLM's does."""
        totals = self.engine.totals
        request = token.request
        is_last = token.generated == request.output_tokens
        if token.generated == 1:
            assert request.first_token_s is not None
            request.first_token_s += late_s
            totals.first_token_s += late_s
            totals.request_prefill_s += late_s if is_last else 0
        elif is_last:
            totals.request_decode_s += late_s

    async def examine(self, start_s: float, end_s: float, replay_s: float, rest_s: float) -> DeviceRecord:
        """Once a load has ended: the steps of its window, and how long their parts take when they run again alone."""
        async with self._device:
            await self._queue.drain()
            taken = [
                (step, timing)
                for step, timing in self._taken
                if timing.end_s > start_s and timing.end_s - timing.device_s < end_s
            ]
            self._taken = []
            steps = [step for step, _ in taken]
            records = [_record_of(step, timing) for step, timing in taken]
            replays: dict[ReplayKind, Replay] = {}
            for kinds in self._replay_groups:
                replays |= await self._replay(kinds, steps, records, replay_s)
            rest_start_s = time.time()
            await asyncio.sleep(rest_s)
        return DeviceRecord(
            window_start_s=start_s,
            window_end_s=end_s,
            steps=records,
            replays=replays,
            rest_start_s=rest_start_s,
            rest_end_s=time.time(),
        )

    async def _replay(
        self, kinds: list[ReplayKind], steps: list[Step], records: list[StepRecord], replay_s: float
    ) -> dict[ReplayKind, Replay]:
        """For `replay_s` for each kind that the window had a step of."""
        orders = {kind: cycle(places) for kind in kinds if (places := _shuffled_places(records, kind))}
        if not orders:
            return {}
        replays = {kind: Replay(steps=[], timings=[]) for kind in orders}
        until_s = self._clock() + replay_s * len(orders)
        while True:
            for kind, order in orders.items():
                place = next(order)
                step = steps[place].without_prefill() if kind is ReplayKind.DECODE_PART else steps[place]
                replays[kind].steps.append(place)
                await self._queue.begin(step.for_replay(), partial(_keep_timing, replays[kind]))
            if self._clock() >= until_s:
                break
        await self._queue.drain()
        return replays
