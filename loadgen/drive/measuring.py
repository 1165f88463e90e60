"""The calibration for a twin. It measures prefill across lengths, decode across batches and contexts, and both at once.

Each stage goes as far as the pace of the earlier ones allows in its share of the time.
"""

from dataclasses import dataclass
from itertools import accumulate

import gevent

from loadgen.drive.calibration import FIRST_STREAMS, Calibration, Round, all_timed
from loadgen.sessions.streams import Stream
from loadgen.store.call import UNPINNED_AGENT, Call

# The share of the time by which each stage is to end
_LADDER_END = 0.35
_MIXED_END = 0.52
_BATCHES_END = 0.7
_MANY_CONTEXTS_END = 0.82
_LONG_CONTEXTS_END = 0.95

_FIRST_RUNG_TOKENS = 128
_RUNG_GROWTH = 3  # of the prefill time from one rung to the next: twice the tokens, and more attention
_RUNG_REPLY_TOKENS = 12
_ROUTING_CALLS = 14
_ROUTING_TOKENS = 256
_MEDIUM_STREAMS = 32  # for each replica
_MOST_TAPER_STEPS = 200
_LEAST_TAPER_STEPS = 16
_SMALLEST_CHUNK_TOKENS = 512  # of prefill in a step, as far as a decoding call must outlast
_FRONT_END_TOKEN_S = 4e-6  # likewise, of the wait before the queue


@dataclass(frozen=True)
class _Rung:
    """What the ladder measured at one length."""

    tokens: int
    token_s: float  # of prefill
    step_s: float  # of decode, for one call


def _most_decoding(calls: list[Call]) -> int:
    first_tokens = [(call.start_s + (call.ttft_s or 0), 1) for call in calls]
    ends = [(call.start_s + call.duration_s, -1) for call in calls]
    return max(accumulate(change for _, change in sorted(first_tokens + ends)))


class Measurement(Calibration):
    def measure(self, deadline_s: float) -> None:
        self._began_s = self.context.clock()
        self._budget_s = deadline_s - self._began_s
        self._rungs: list[_Rung] = []
        self._climb_ladder()
        if not self._rungs:
            return
        self._probe_routing()
        for share in (0.3, 1.0):
            self._prefill_beside_decode(share * self._left_s(_MIXED_END))
        most_streams = self._grow_batches()
        replicas = self.plan.replicas
        self._decode_contexts(min(most_streams, _MEDIUM_STREAMS * replicas), self._left_s(_MANY_CONTEXTS_END))
        long_streams = max(FIRST_STREAMS * replicas, self.plan.total_tokens // self.plan.context_tokens)
        self._decode_contexts(min(most_streams, long_streams), self._left_s(_LONG_CONTEXTS_END))

    def _left_s(self, end_share: float) -> float:
        return self._began_s + end_share * self._budget_s - self.context.clock()

    def _prefill_s(self, tokens: int) -> float:
        """Of a cold prompt, erring on the long side."""
        last = self._rungs[-1]
        rung = next((rung for rung in self._rungs if rung.tokens >= tokens), last)
        return tokens * rung.token_s * max(1.0, tokens / last.tokens)

    def _affordable_tokens(self, most_tokens: int, time_s: float) -> int:
        tokens = most_tokens
        while tokens > self.shortest_tokens and self._prefill_s(tokens) > time_s:
            tokens = int(tokens * 0.9)
        return tokens

    def _climb_ladder(self) -> None:
        """One conversation that doubles in length. At each length come two calls that are nearly all cached."""
        text = next(self.stream_numbers)
        longest_tokens = self.plan.longest_prompt_tokens or 0
        sent_tokens = 0
        tokens = max(self.shortest_tokens, min(_FIRST_RUNG_TOKENS, longest_tokens // 2))
        while True:
            calls = []
            for length in (tokens, tokens + 24, tokens + 24 + max(48, tokens // 32)):
                calls.append(self.send(Stream(text, length, _RUNG_REPLY_TOKENS, shared_tokens=sent_tokens)))
                sent_tokens = length
            if not all_timed(calls):
                return
            grown = calls[0]
            reused_tokens = grown.shared_tokens if grown.cached_tokens is None else grown.cached_tokens
            token_s = (grown.ttft_s or 0) / max(1, tokens - reused_tokens)
            self._rungs.append(_Rung(tokens, token_s, min(call.tpot_s or call.duration_s for call in calls)))
            prefill_s = sum(call.ttft_s or 0 for call in calls)
            next_rung_s = sum(call.duration_s for call in calls) + (_RUNG_GROWTH - 1) * prefill_s
            tokens = min(2 * tokens, longest_tokens)
            if tokens < 1.1 * sent_tokens or next_rung_s > self._left_s(_LADDER_END):
                return

    def _probe_routing(self) -> None:
        """One prompt again and again, with a fresh session id each time. Only a cache-aware router pins it."""
        text = next(self.stream_numbers)
        tokens = max(self.shortest_tokens, min(_ROUTING_TOKENS, self.plan.context_tokens))
        for place in range(_ROUTING_CALLS):
            session = next(self.stream_numbers)
            self.send(
                Stream(text, tokens, 1, session=session, shared_tokens=tokens if place else 0, agent=UNPINNED_AGENT)
            )

    def _prefill_beside_decode(self, time_s: float) -> None:
        """A long prompt, while other calls decode: their chunks count its steps. Short calls then try to pass it."""
        first_rung = self._rungs[0]
        tokens = self._affordable_tokens(self.plan.context_tokens, 0.6 * time_s)
        if tokens <= self.shortest_tokens:
            return
        session = next(self.stream_numbers)  # so that affinity puts them all on one replica
        steps = 32 + tokens // _SMALLEST_CHUNK_TOKENS + int(tokens * _FRONT_END_TOKEN_S / first_rung.step_s)
        steps = min(steps, self.most_output_tokens(self.shortest_tokens))
        others = 2 * self.plan.replicas

        def start(prompt_tokens: int, output_tokens: int) -> gevent.Greenlet:
            stream = Stream(next(self.stream_numbers), prompt_tokens, output_tokens, session=session)
            return self.greenlets.spawn(self.send, stream)

        started = [start(self.shortest_tokens, steps) for _ in range(others)]
        gevent.sleep(self._prefill_s(first_rung.tokens) + 6 * first_rung.step_s)
        started.append(start(tokens, 4))
        gevent.sleep(0.25 * self._prefill_s(tokens))
        started += [start(self.shortest_tokens, 4) for _ in range(others)]
        gevent.joinall(started, raise_error=True)

    def _taper_steps(self, time_s: float) -> int:
        step_s = 2 * self._rungs[-1].step_s  # for a larger batch
        return int(min(_MOST_TAPER_STEPS, max(_LEAST_TAPER_STEPS, time_s / step_s)))

    def _grow_batches(self) -> int:
        """Short contexts, in ever larger batches. Gives the most calls that the fleet was seen to decode at once."""
        streams = FIRST_STREAMS * self.plan.replicas
        taper_steps = self._taper_steps(self._left_s(_BATCHES_END) / 8)
        while True:
            began_s = self.context.clock()
            # Each stream outlasts the prefill of all the others, so only a limit keeps them from decoding together.
            calls = self.send_round(Round(streams, self.shortest_tokens, taper_steps), extra_steps=taper_steps // 2)
            decoding = _most_decoding(calls)
            larger = min(4 * streams, self.plan.streams, self.plan.total_tokens // (self.shortest_tokens + taper_steps))
            next_round_s = 2.5 * (self.context.clock() - began_s)
            is_limited = decoding < 0.7 * streams or not all_timed(calls)
            if is_limited or larger <= streams or next_round_s > self._left_s(_BATCHES_END):
                return max(1, decoding)
            streams = larger

    def _decode_contexts(self, streams: int, time_s: float) -> None:
        """With contexts as long as the time and the cache allow."""
        each_s = 0.6 * time_s * self.plan.replicas / streams
        if self.plan.replicas > 1:
            each_s /= 1.5  # routing is uneven
        tokens = self._affordable_tokens(min(self.plan.context_tokens, self.plan.total_tokens // streams), each_s)
        if tokens > 2 * self.shortest_tokens:
            self.send_round(Round(streams, tokens, self._taper_steps(0.25 * time_s)))
