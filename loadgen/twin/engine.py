"""One engine: its front end, its scheduler, and the time that its steps take."""

import heapq
import math
from itertools import count
from random import Random

from loadgen.twin.cost import StepCosts, StepWork, attention_pairs
from loadgen.twin.request import Request
from loadgen.twin.scheduler import Scheduler
from loadgen.twin.settings import CostForm, FleetSettings
from loadgen.twin.span import Span
from loadgen.twin.speculation import tokens_after_steps
from loadgen.twin.totals import EngineTotals


class Engine:
    """Its owner keeps the time: `begin`, wait until that span's `end_s`, then `finish`.

    A call that is submitted or aborted meanwhile may bring that end forward.
    """

    def __init__(self, settings: FleetSettings) -> None:
        self.settings = settings
        self.totals = EngineTotals()
        self.scheduler = Scheduler(settings, self.totals)
        self.span: Span | None = None  # in progress
        self.calls = 0  # in flight, wherever they are
        self.prompt_tokens = 0  # of those
        self._costs = StepCosts(settings)
        self._in_front_end: list[tuple[float, int, Request]] = []  # a heap, by when each reaches the queue
        self._submissions = count()
        self._to_abort: list[Request] = []  # when the span ends
        self._last_step_start_s = -math.inf
        self._rng = Random(0)

    def submit(self, request: Request) -> None:
        """Its owner refuses a call that is longer than the window, which would wait for ever."""
        settings = self.settings
        assert request.prompt_tokens <= settings.kv_tokens
        front_end_s = settings.frontend_s + settings.frontend_token_s * request.prompt_tokens
        request.queued_s = request.arrived_s + settings.cost_scale * front_end_s
        request.tokens_after = tokens_after_steps(request.output_tokens, settings, self._rng)
        heapq.heappush(self._in_front_end, (request.queued_s, next(self._submissions), request))
        self.calls += 1
        self.prompt_tokens += request.prompt_tokens
        if self.span:
            self.span.end_after(request.queued_s, more_steps=settings.async_scheduling)

    def abort(self, request: Request, now_s: float) -> None:
        """A running call stays until the step in progress ends."""
        scheduler = self.scheduler
        if request in scheduler.running and self.span:
            self._to_abort.append(request)
            self.span.end_after(now_s)
            return
        if request in scheduler.running:
            scheduler.remove(request)
        elif request in scheduler.waiting:
            scheduler.waiting.remove(request)
            if self.span:  # the calls behind it may have room
                self.span.end_after(now_s)
        else:
            self._in_front_end = sorted(entry for entry in self._in_front_end if entry[-1] is not request)
        self._forget(request)

    def waiting_calls(self, now_s: float) -> int:
        return len(self.scheduler.waiting) + sum(queued_s <= now_s for queued_s, _, _ in self._in_front_end)

    @property
    def next_ready_s(self) -> float:
        """When a call next leaves the front end, or has its KV loaded. It is infinite if none will."""
        if self.scheduler.waiting and not self.scheduler.running:
            return self.scheduler.waiting[0].queued_s
        ready_s = self._in_front_end[0][0] if self._in_front_end else math.inf
        for request in self.scheduler.prefilling:
            if request.loaded_s is not None:
                ready_s = min(ready_s, request.loaded_s)
        return ready_s

    def begin(self, now_s: float, one_step: bool = False) -> Span | None:
        """As many steps as will have the same calls. None if there is nothing to do before `next_ready_s`."""
        scheduler = self.scheduler
        batch = scheduler.batch
        plans_ahead = self.settings.async_scheduling and len(batch) > 0
        planned_s = self._last_step_start_s if plans_ahead else now_s
        while self._in_front_end and self._in_front_end[0][0] <= planned_s:
            scheduler.waiting.append(heapq.heappop(self._in_front_end)[-1])
        chunks = scheduler.schedule(now_s, planned_s)
        if chunks:
            self.span = self._mixed_step(now_s, chunks)
        elif len(batch):
            may_change = one_step or scheduler.has_preempted
            steps = 1 if may_change else batch.steps_unchanged(scheduler.memory.gpu.free)
            self.span = self._decode_steps(now_s, steps)
            self.span.end_after(self.next_ready_s, more_steps=self.settings.async_scheduling)
        return self.span

    def finish(self) -> list[Request]:
        """Apply the span in progress. Gives the calls whose replies it completed."""
        span = self.span
        assert span
        self.span = None
        scheduler = self.scheduler
        end_s = span.end_s
        self._last_step_start_s = span.start_s + span.seconds(span.steps - 1)
        scheduler.memory.gpu.allocate(scheduler.batch.blocks_needed(span.steps))
        scheduler.batch.advance(span.steps)
        self._count_steps(span)
        for request, tokens in span.chunks.items():
            request.computed += tokens
            if request.computed == request.prompt_tokens + request.generated:
                self._start_decoding(request, end_s)
        while self._to_abort:
            self.abort(self._to_abort.pop(), end_s)
        finished = []
        while ended := scheduler.batch.pop_finished():
            self._complete(ended, end_s)
            finished.append(ended)
        return finished

    def _decode_work(self, later_steps: int = 0) -> StepWork:
        batch = self.scheduler.batch
        calls = len(batch)
        needs_longest = calls and self.settings.cost_form is CostForm.ROOFLINE  # it takes a look at every call
        longest_tokens = batch.longest_context_tokens + later_steps if needs_longest else 0
        return StepWork(calls, batch.context_tokens + later_steps * calls, longest_tokens)

    def _mixed_step(self, now_s: float, chunks: dict[Request, int]) -> Span:
        """Decode gets what the step would have taken alone, and prefill the rest."""
        decode = self._decode_work()
        calls = int(decode.calls)
        pairs = sum(attention_pairs(request.computed, tokens) for request, tokens in chunks.items())
        read_tokens = decode.context_tokens + sum(request.computed for request in chunks)
        work = StepWork(calls, read_tokens, decode.longest_context_tokens, sum(chunks.values()), pairs)
        step_s = self._costs.seconds(work)
        prefill_s = step_s - self._costs.seconds(decode) if calls else step_s
        return Span(now_s, calls, self._costs.decode_watts(calls), step_s, prefill_s=prefill_s, chunks=chunks)

    def _decode_steps(self, now_s: float, steps: int) -> Span:
        """Their cost rises in a straight line from the first to the last, which is exact unless the form overlaps."""
        first_s = self._costs.seconds(self._decode_work())
        growth_s = (self._costs.seconds(self._decode_work(steps - 1)) - first_s) / (steps - 1) if steps > 1 else 0.0
        calls = len(self.scheduler.batch)
        return Span(now_s, calls, self._costs.decode_watts(calls), first_s, steps=steps, growth_s=growth_s)

    def _count_steps(self, span: Span) -> None:
        totals = self.totals
        decode_s = span.decode_s
        totals.steps += span.steps
        totals.output_tokens += span.steps * span.calls
        totals.gpu_prefill_s += span.prefill_s
        totals.gpu_decode_s += decode_s
        totals.gpu_decode_j += decode_s * span.decode_w
        if self.settings.speculation:
            totals.drafts += span.steps * span.calls
            totals.draft_tokens += span.steps * span.calls * self.settings.draft_tokens

    def _start_decoding(self, request: Request, now_s: float) -> None:
        self.scheduler.start_decoding(request)
        totals = self.totals
        totals.output_tokens += 1
        if request.first_token_s is None:
            request.first_token_s = now_s
            totals.prompt_tokens += request.prompt_tokens
            totals.first_tokens += 1
            totals.first_token_s += now_s - request.arrived_s

    def _complete(self, request: Request, now_s: float) -> None:
        assert request.scheduled_s is not None
        assert request.first_token_s is not None
        request.finished_s = now_s
        totals = self.totals
        totals.requests += 1
        totals.request_queue_s += request.scheduled_s - request.queued_s
        totals.request_prefill_s += request.first_token_s - request.scheduled_s
        totals.request_decode_s += now_s - request.first_token_s
        self.scheduler.remove(request)
        self._forget(request)

    def _forget(self, request: Request) -> None:
        self.calls -= 1
        self.prompt_tokens -= request.prompt_tokens
