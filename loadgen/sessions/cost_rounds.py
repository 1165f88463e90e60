"""The same few calls, again and again on each idle replica. Their times are the engine's costs, free of noise."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from itertools import count

from loadgen.protocols.outcome import Outcome
from loadgen.sessions.runtime import FutureTime, Runtime
from loadgen.sessions.streams import SHORT_TOKENS, Stream, send_stream
from loadgen.store.call import Call
from loadgen.store.cost_rounds import LEAST_ROUNDS, MISSES_THAT_END_A_RECALL, CostCall, CostRoundsPlan, was_cached

BATCH_REPLY_FACTOR = 4  # times the usual reply, so that a batch's streams overlap however a gateway staggers them
LONG_BATCH_STREAMS = 4
SHORTER_PROMPTS = {CostCall.COLD_SHORT: 32, CostCall.COLD_MEDIUM: 4}  # the long one, divided by these
_LEAST_COLD_TOKENS = 256
_ADDED_TOKENS = 24  # to a prompt that is repeated
_MOST_ROUNDS = 12
_ROUTE_CALLS = 8  # for each replica, with no new one found
_MOST_ROUTE_CALLS = 400
_STAY_CALLS = 4  # that must all reach a session id's replica
FILL_DIVISOR = 8  # of the long prompt
_LEAST_PATIENCE_S = 30.0


@dataclass
class _Lane:
    """The calls under one session id, which are on one replica if the gateway heeds it."""

    session: int
    is_pinned: bool
    round: int = 0
    least_ttft_s: float = 0.0


class CostRounds:
    def __init__(self, runtime: Runtime, plan: CostRoundsPlan) -> None:
        self._runtime = runtime
        self._plan = plan
        self._numbers = count()  # of texts, and of session ids
        self._short_tokens = runtime.job.fit.template.opening_tokens + SHORT_TOKENS
        self._replicas = plan.replicas

    def run(self) -> None:
        deadline_s = self._runtime.clock() + self._plan.rounds_s
        lanes = self._find_lanes()
        self._together(partial(self._run_rounds, lane, deadline_s) for lane in lanes)
        if self._plan.fill_s:
            self._together(partial(self._fill_and_recall, lane) for lane in lanes if lane.is_pinned)

    def _together(self, tasks: Iterable[Callable[[], object]]) -> None:
        runtime = self._runtime

        def run_task(task: Callable[[], object], ended: FutureTime) -> None:
            task()
            ended.set(runtime.clock())

        endings = []
        for task in tasks:
            endings.append(runtime.new_future())
            runtime.spawn_subagent(partial(run_task, task, endings[-1]))
        for ended in endings:
            ended.get()

    def _send(self, stream: Stream) -> Call:
        return send_stream(self._runtime, stream, abandon_after_s=max(_LEAST_PATIENCE_S, self._plan.rounds_s))

    def _new(self, lane: _Lane, kind: CostCall, prompt_tokens: int, output_tokens: int) -> Stream:
        text = next(self._numbers)
        return Stream(text, prompt_tokens, output_tokens, session=lane.session, kind=kind, round=lane.round)

    def _replica_of(self, session: int) -> str | None:
        stream = Stream(next(self._numbers), self._short_tokens, 1, session=session, kind=CostCall.ROUTE)
        return self._send(stream).replica

    def _find_lanes(self) -> list[_Lane]:
        """One for each replica. Where calls cannot be steered there is one in all, or else they would collide."""
        sessions: dict[str, int] = {}
        calls_since_new = 0
        for _ in range(_MOST_ROUTE_CALLS):
            session = next(self._numbers)
            replica = self._replica_of(session)
            if replica is None:
                break
            calls_since_new = calls_since_new + 1 if replica in sessions else 0
            sessions.setdefault(replica, session)
            self._replicas = max(self._replicas, len(sessions))
            if calls_since_new >= _ROUTE_CALLS * self._replicas:
                break
        if self._replicas == 1:
            return [_Lane(next(self._numbers), is_pinned=True)]
        stays = (self._replica_of(each) == replica for replica, each in sessions.items() for _ in range(_STAY_CALLS))
        if len(sessions) > 1 and all(stays):
            return [_Lane(session, is_pinned=True) for session in sessions.values()]
        return [_Lane(next(self._numbers), is_pinned=False)]

    def _run_rounds(self, lane: _Lane, deadline_s: float) -> None:
        clock = self._runtime.clock
        for lane.round in range(_MOST_ROUNDS):
            began_s = clock()
            self._run_round(lane)
            round_s = clock() - began_s
            if lane.round + 1 >= LEAST_ROUNDS and clock() + round_s > deadline_s:
                return

    def _run_round(self, lane: _Lane) -> None:
        plan = self._plan
        lane.least_ttft_s = (
            self._send(self._new(lane, CostCall.ALONE, self._short_tokens, plan.reply_tokens)).ttft_s or 0
        )
        for kind, divisor in SHORTER_PROMPTS.items():
            if plan.long_tokens // divisor >= _LEAST_COLD_TOKENS:
                self._send(self._new(lane, kind, plan.long_tokens // divisor, 1))
        self._send_long_prompt(lane)
        streams = plan.batch if lane.is_pinned else plan.batch * self._replicas
        reply_tokens = BATCH_REPLY_FACTOR * plan.reply_tokens
        batch = [self._new(lane, CostCall.BATCH, self._short_tokens, reply_tokens) for _ in range(streams)]
        self._together(partial(self._send, stream) for stream in batch)

    def _repeated(self, first: Stream, kind: CostCall, output_tokens: int) -> Stream:
        tokens = first.prompt_tokens
        return replace(
            first, kind=kind, prompt_tokens=tokens + _ADDED_TOKENS, output_tokens=output_tokens, shared_tokens=tokens
        )

    def _hits(self, lane: _Lane, repeated: Stream, cold: Call) -> bool:
        call = self._send(repeated)
        if call.outcome != Outcome.OK:
            return False
        prefill_s = (call.ttft_s or call.duration_s) - lane.least_ttft_s
        cold_prefill_s = (cold.ttft_s or cold.duration_s) - lane.least_ttft_s
        return was_cached(call.cached_tokens, repeated.shared_tokens, prefill_s, cold_prefill_s)

    def _send_long_prompt(self, lane: _Lane) -> None:
        plan = self._plan
        long = self._new(lane, CostCall.COLD_LONG, plan.long_tokens, 1)
        cold = self._send(long)
        if cold.outcome != Outcome.OK:
            return
        cached = self._repeated(long, CostCall.CACHED, plan.reply_tokens)
        if not self._hits(lane, cached, cold):
            # A lone name may stand for several replicas, so only several names show that the miss was the cache's.
            has_own_replica = lane.is_pinned and self._replicas > 1
            lane.is_pinned = has_own_replica
            for _ in range(0 if has_own_replica else self._replicas):
                if self._hits(lane, cached, cold):
                    return
        elif lane.is_pinned:
            stream = self._repeated(long, CostCall.LONG_BATCH, 2 * plan.reply_tokens)
            self._together([partial(self._send, stream)] * LONG_BATCH_STREAMS)

    def _fill_and_recall(self, lane: _Lane) -> None:
        plan = self._plan
        clock = self._runtime.clock
        deadline_s = clock() + plan.fill_s
        tokens = max(_LEAST_COLD_TOKENS, plan.long_tokens // FILL_DIVISOR)
        sent: list[tuple[Stream, Call]] = []
        while clock() < deadline_s and (plan.fill_tokens is None or len(sent) * tokens < plan.fill_tokens):
            stream = self._new(lane, CostCall.FILL, tokens, 1)
            cold = self._send(stream)
            if cold.outcome != Outcome.OK:
                return
            sent.append((stream, cold))
        misses = 0
        for stream, cold in reversed(sent):
            misses += not self._hits(lane, self._repeated(stream, CostCall.RECALL, 1), cold)
            if misses == MISSES_THAT_END_A_RECALL:
                return
