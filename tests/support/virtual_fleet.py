"""The simulator's engines under a closed loop of users, in virtual time. virtual.py makes run folders of it."""

import heapq
import math
from dataclasses import asdict, dataclass
from functools import partial
from itertools import count
from random import Random

from loadgen.protocols.outcome import Outcome
from loadgen.protocols.timing import Hidden
from loadgen.sim import metrics
from loadgen.sim.gpus import Exporter
from loadgen.sim.replica import StreamingReplica
from loadgen.store.call import Call, CallPhase, WaitKind
from loadgen.store.metadata import SampledSource, SourceFlag
from loadgen.store.samples import Sample
from loadgen.telemetry.prometheus import parse
from loadgen.twin.content import content_of_blocks
from loadgen.twin.replica import PhaseTotals
from loadgen.twin.request import Request

REST_S = 4  # before the calibration, to show the GPUs' idle power
WARMUP_S = 3
METRICS = SampledSource("http://fleet/metrics", SourceFlag.METRICS)
GPUS = SampledSource("http://fleet/gpu/metrics", SourceFlag.GPU)


@dataclass(frozen=True)
class Load:
    users: int = 8
    duration_s: float = 60
    drain_s: float = 10
    prompt_tokens: float = 1500  # this and the next are the medians of a spread of lengths
    output_tokens: float = 200
    think_s: float = 0.3  # the mean pause between a user's calls
    calls_per_conversation: int = 1  # each later one repeats the last prompt and its reply, and adds `prompt_tokens`
    swing_s: float | None = None  # the period over which the users at work go from few to all, and back
    long_prompt_every: int | None = None  # calls, one of which has 120,000 tokens
    hidden_share: float = 0.0  # of replies, whose tokens a tool parser hid behind a gateway
    named: bool = True  # whether responses name their replica
    calibrate: bool = True
    foreign_users: int = 0  # of `users`, those whose calls are not ours, and are not in the run folder
    seed: int = 0


@dataclass(frozen=True)
class Truth(PhaseTotals):
    """What some replicas really spent in the measured window."""

    window_s: float = 0.0

    @property
    def prefill_share(self):
        return self.prefill_s / self.busy_s

    @property
    def prefill_energy_share(self):
        return self.prefill_j / (self.prefill_j + self.decode_j)

    @property
    def mean_watts(self):
        return self.joules / self.window_s


@dataclass
class _Stream:
    """A call, as the client and the engine each have it."""

    call: Call
    request: Request
    hidden: bool
    chunks_s: list[float]  # from the call's start


class VirtualFleet:
    """An event loop whose clock jumps from each event to the next."""

    def __init__(self, load, settings):
        self.load = load
        self.settings = settings
        self.now_s = 0.0
        self.start_s = math.inf  # of the measured window
        self.end_s = math.inf
        self.streams = []  # ours
        self.samples = []  # as the lines of samples.jsonl
        self._rng = Random(load.seed)
        self._events = []
        self._event_order = count()
        self._block_hashes = count()
        self._stepping = set()  # the replicas that have work
        self._totals_at_start = {}
        self._totals_at_end = {}
        self._replicas = {
            number: StreamingReplica(f"replica-{number}", settings.for_replica(number), self._clock)
            for number in range(settings.replicas)
        }
        self._exporter = Exporter(settings, self._replicas, self._clock)

    def run(self):
        self._at(0.01, partial(self._repeat, 1, self._sample))
        if refresh_s := self.settings.gpu_refresh:
            self._at(0.4 * refresh_s, partial(self._repeat, refresh_s, self._exporter.collect))
        self._run_until(REST_S)
        if self.load.calibrate:
            self._calibrate()

        self.start_s = self.now_s + WARMUP_S
        self.end_s = self.start_s + self.load.duration_s
        for user in range(self.load.users):
            self._at(self.now_s + self._rng.random(), partial(self._next_call, user, 0, None))
        self._run_until(self.start_s)
        self._totals_at_start = self._true_totals()
        self._run_until(self.end_s)
        self._totals_at_end = self._true_totals()

        self._run_until(self.end_s + self.load.drain_s)
        self._sample()
        for stream in self.streams:
            if stream.call.outcome != Outcome.OK:
                stream.call.duration_s = self.now_s - stream.call.start_s

    def truth(self, replica_names=None):
        """Of these replicas, or of all."""
        names = replica_names or list(self._totals_at_end)

        def spent(total):
            return sum(self._totals_at_end[name][total] - self._totals_at_start[name][total] for name in names)

        return Truth(**{total: spent(total) for total in asdict(PhaseTotals())}, window_s=self.load.duration_s)

    def _true_totals(self):
        return {replica.name: asdict(replica.phase_totals()) for replica in self._replicas.values()}

    # The event loop

    def _clock(self):
        return self.now_s

    def _at(self, due_s, action):
        if due_s < math.inf:
            heapq.heappush(self._events, (due_s, next(self._event_order), action))

    def _repeat(self, period_s, action):
        action()
        self._at(self.now_s + period_s, partial(self._repeat, period_s, action))

    def _run_until(self, end_s):
        while self._events and self._events[0][0] <= end_s:
            self.now_s, _, action = heapq.heappop(self._events)
            action()
        self.now_s = end_s

    # The fleet

    def _step(self, replica):
        if replica.engine.span:
            replica.finish_step()
        if replica.thawed_s(self.now_s) > self.now_s:
            self._at(replica.thawed_s(self.now_s), partial(self._step, replica))
        elif step := replica.engine.begin(self.now_s, one_step=True):
            self._at(step.end_s, partial(self._step, replica))
        else:
            self._stepping.remove(replica)
            self._at(replica.engine.next_ready_s, partial(self._wake, replica))

    def _wake(self, replica):
        if replica not in self._stepping:
            self._stepping.add(replica)
            self._step(replica)

    def _sample(self):
        pages = {
            METRICS: metrics.engine_page(self._replicas, self.settings.metric_names),
            GPUS: self._exporter.page(list(self._replicas)),
        }
        for source, page in pages.items():
            for reading in parse(page):
                sample = Sample(self.now_s, source.name, reading.kind, reading.component, reading.values, reading.info)
                self.samples.append(sample.stored_form())

    # The client

    def _new_call(self, session, number, phase, prompt_tokens, output_tokens):
        return Call(
            session=session,
            agent="main",
            call=number,
            turn=number,
            starts_turn=True,
            ends_turn=True,
            workload="virtual",
            phase=phase,
            measured=phase == CallPhase.MEASURE,
            due_s=self.now_s,
            start_s=self.now_s,
            planned_prompt_tokens=prompt_tokens,
            planned_output_tokens=output_tokens,
        )

    def _send(self, call, replica, shared_hashes=(), when_done=None):
        blocks = (call.planned_prompt_tokens + call.planned_output_tokens) // self.settings.block_tokens + 1
        hashes = [*shared_hashes, *(next(self._block_hashes) for _ in range(blocks - len(shared_hashes)))]
        content = content_of_blocks(hashes, self.settings.block_tokens)
        request = Request(call.planned_prompt_tokens, call.planned_output_tokens, content, self.now_s)
        hidden = call.phase != CallPhase.CALIBRATION and self._rng.random() < self.load.hidden_share
        stream = _Stream(call, request, hidden, chunks_s=[])
        replica.stream(request, partial(self._on_chunk, stream, replica, when_done))
        self._at(request.queued_s, partial(self._wake, replica))
        return stream

    def _on_chunk(self, stream, replica, when_done):
        call = stream.call
        request = stream.request
        chunks_s = stream.chunks_s
        network_s = self._rng.uniform(0.0002, 0.0006)
        chunks_s.append(self.now_s - call.start_s + network_s)
        call.ttft_s = chunks_s[0]
        call.replica = replica.name if self.load.named else None
        call.hidden_tokens = Hidden.BRACKETED if stream.hidden else None
        call.chunks = 0 if stream.hidden else len(chunks_s)
        if request.finished_s is None:
            return
        call.outcome = Outcome.OK
        call.duration_s = chunks_s[-1]
        call.tpot_s = (chunks_s[-1] - chunks_s[0]) / (request.output_tokens - 1)
        call.prompt_tokens = request.prompt_tokens
        call.cached_tokens = request.cached_tokens if self.settings.report_cached else None
        call.output_tokens = request.output_tokens
        if when_done:
            when_done(stream)

    def _calibrate(self):
        """As a run does: streams that start together, and end one by one."""
        streams = max(2, min(64, self.load.users // len(self._replicas)))
        for context in (64, round(self.load.prompt_tokens)):
            until_all_decode = 6 + self.settings.stream_interval + streams * context // 2048
            for replica in self._replicas.values():
                for number in range(1, streams + 1):
                    output_tokens = until_all_decode + 100 * number // streams
                    call = self._new_call(
                        "calibration", len(self.streams), CallPhase.CALIBRATION, context, output_tokens
                    )
                    self.streams.append(self._send(call, replica))
            while any(replica.engine.calls for replica in self._replicas.values()):
                self._run_until(self.now_s + 0.1)

    def _users_at_work(self):
        if not self.load.swing_s:
            return self.load.users
        share = (0.55 - 0.45 * math.cos(2 * math.pi * self.now_s / self.load.swing_s)) ** 2
        return max(1, share * self.load.users)

    def _draw_tokens(self, median):
        return max(2, round(self._rng.lognormvariate(0, 0.6) * median))

    def _continue_conversation(self, call, previous):
        """Put the previous call and its reply ahead of this one's prompt. Gives the hashes of the blocks they share."""
        call.wait_kind = WaitKind.TOOL
        call.shares_with = f"main/{previous.call.call}"
        call.shared_tokens = previous.request.prompt_tokens
        call.shared_reply_tokens = previous.request.output_tokens
        call.new_tokens = call.planned_prompt_tokens
        history_tokens = call.shared_tokens + call.shared_reply_tokens
        call.planned_prompt_tokens += history_tokens
        return previous.request.content.ids[: history_tokens // self.settings.block_tokens]

    def _next_call(self, user, number, previous):
        load = self.load
        if self.now_s >= self.end_s:
            return
        if user >= self._users_at_work():
            self._at(self.now_s + self._rng.uniform(0.5, 1), partial(self._next_call, user, number, previous))
            return

        prompt_tokens = self._draw_tokens(load.prompt_tokens)
        output_tokens = self._draw_tokens(load.output_tokens)
        if load.long_prompt_every and len(self.streams) % load.long_prompt_every == 0:
            prompt_tokens = 120_000
        phase = CallPhase.MEASURE if self.now_s >= self.start_s else CallPhase.WARMUP
        call = self._new_call(f"s{user}", number, phase, prompt_tokens, output_tokens)
        shared_hashes = self._continue_conversation(call, previous) if number % load.calls_per_conversation else ()
        pause_s = 0.001 + self._rng.expovariate(1) * load.think_s

        def after_pause(stream):
            self._at(self.now_s + pause_s, partial(self._next_call, user, number + 1, stream))

        stream = self._send(call, self._replicas[user % len(self._replicas)], shared_hashes, after_pause)
        if user >= load.foreign_users:
            self.streams.append(stream)
