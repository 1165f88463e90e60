"""Sending one call and completing its record, whatever becomes of it."""

import math
import time
from collections.abc import Callable
from itertools import islice

import gevent

from loadgen.drive.connection import Connection, Exchange
from loadgen.drive.polling import openings
from loadgen.drive.wire import CROWD
from loadgen.net.endpoint import Endpoint
from loadgen.net.redact import scrub
from loadgen.protocols import outcome
from loadgen.protocols.reply import Reply
from loadgen.protocols.stream import Decoder
from loadgen.protocols.timing import REVEALING_FIELDS
from loadgen.store.call import Call
from loadgen.store.job import Clock, Job
from loadgen.workload.text import Segment

_PIECES_BETWEEN_YIELDS = 1000
_PRIMING_SLACK = 40  # times the slowest pace so far: a call may be longer than those, and wait behind three others
_SLOWEST_PREFILL = 25  # tokens a second


def _decode(exchange: Exchange, may_yield: bool) -> Reply:
    decoder, response = Decoder(), exchange.response
    if not response:
        return decoder.reply
    pieces = response.pieces(exchange.sent_at)
    while batch := list(islice(pieces, _PIECES_BETWEEN_YIELDS)):
        if response.status == 200:
            decoder.feed(batch)
        if may_yield and len(batch) == _PIECES_BETWEEN_YIELDS:
            gevent.sleep(1e-6)  # sleep(0) would not let the loop poll its sockets
    return decoder.finish((response.last_at or exchange.sent_at) - exchange.sent_at)


def _judge(exchange: Exchange, reply: Reply, cancelled: bool) -> tuple[str, str | None]:
    response = exchange.response
    if response and response.status and response.status != 200:
        return outcome.refused(response.status, b"".join(response.parts))
    if response and (reply.error or not (cancelled or exchange.failure) or (reply.finish_reason and reply.usage)):
        return outcome.streamed(reply, response.headers)
    return exchange.failure or (outcome.CANCELLED, None)


class Caller:
    def __init__(self, job: Job, endpoint: Endpoint, clock: Clock, record: Callable[[Call, Reply], None]) -> None:
        self.endpoint, self.in_flight = endpoint, 0
        self.token_gap_s = 0.006  # about the least TPOT of the latest calls
        self._job, self._clock, self._record = job, clock, record
        self._priming_token_s = 0.0  # the slowest pace of a priming call so far
        self._tokens_hidden = job.traits.stream.hides_tokens or job.traits.stream.always_reveal
        headers = {"host": endpoint.authority} | job.headers | endpoint.request_headers
        self._names_session = job.session_header not in headers
        lines = [f"POST {endpoint.request_target} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items())]
        self._head = "\r\n".join([*lines, ""]).encode("latin-1")

    def _revealing(self, body: list[Segment]) -> list[Segment]:
        """Asking has a cost, so it starts only once the probe or a call has shown that tokens are being hidden."""
        reveal_with = self._job.traits.stream.reveal_with
        if not (reveal_with and self._tokens_hidden) or REVEALING_FIELDS[reveal_with] in self._job.dialect.fields:
            return body
        return [b'{"%b":true,' % REVEALING_FIELDS[reveal_with].encode(), body[0][1:], *body[1:]]

    def _priming_timeout_s(self, record: Call) -> float:
        """The whole run waits for priming, so a call gets only as long as its prefill could need."""
        token_s = min(1 / _SLOWEST_PREFILL, _PRIMING_SLACK * self._priming_token_s or math.inf)
        return min(self._job.timeout_s, max(self._job.drain_s, 1, (record.planned_prompt_tokens or 0) * token_s))

    def call(
        self,
        connection: Connection,
        record: Call,
        body: list[Segment],
        session_id: str,
        with_tools: bool = False,
        patience_s: float = math.inf,
    ) -> Reply:
        job = self._job
        asked = outcome.Asked(record.planned_output_tokens, with_tools, job.dialect.api, job.traits.stream)
        if record.phase != "prime" and (with_tools or job.traits.stream.always_reveal):
            body = self._revealing(body)
        session = f"{self._job.session_header}: {session_id}\r\n" if self._names_session else ""
        head = self._head + f"{session}content-length: {sum(map(len, body))}\r\n\r\n".encode()
        timeout_s = self._priming_timeout_s(record) if record.phase == "prime" else job.timeout_s
        exchange, reply, cancelled = Exchange(time.monotonic()), None, True
        self.in_flight += 1
        try:
            connection.exchange([head, *body], min(timeout_s, patience_s), exchange)
            if patience_s < timeout_s and exchange.failure and exchange.failure[0] == "timeout":
                exchange.failure = ("abandoned", "the client gave up waiting (client.abandon_after)")
            cancelled = False
            reply = _decode(exchange, may_yield=True)
            if self.in_flight >= CROWD:  # among a few quick calls, this would keep the loop from its timers
                openings.poll()
            return reply
        finally:
            self.in_flight -= 1
            self._complete(record, exchange, reply or _decode(exchange, may_yield=False), cancelled, body, asked)
            self._tokens_hidden |= with_tools and bool(record.hidden_tokens)

    def _complete(
        self, record: Call, exchange: Exchange, reply: Reply, cancelled: bool, body: list[Segment], asked: outcome.Asked
    ) -> None:
        response, ended_at = exchange.response, time.monotonic()
        record.outcome, error = _judge(exchange, reply, cancelled)
        if error:
            record.error = scrub(error, self.endpoint.secrets, b"".join(body))
        if response:
            record.status, record.read_lag_s = response.status, response.lag_s
            for name, value in outcome.observed(reply, response.headers, self._job.replica_header, asked).items():
                setattr(record, name, value)
            if response.last_at and (record.outcome == outcome.OK or not (cancelled or exchange.failure)):
                ended_at = response.last_at
        record.start_s, record.duration_s = exchange.sent_at - self._clock.origin, ended_at - exchange.sent_at
        record.connect_s, record.chunks = exchange.connect_s, len(reply.output_s)
        if record.phase == "prime" and record.outcome == outcome.OK and record.planned_prompt_tokens:
            computed = max(1, record.planned_prompt_tokens - (record.cached_tokens or 0))
            self._priming_token_s = max(self._priming_token_s, record.duration_s / computed)
        if record.tpot_s:
            self.token_gap_s = min(record.tpot_s, 1.02 * self.token_gap_s)
        if exchange.dropped_at:
            record.resent, at_s = True, exchange.dropped_at - self._clock.origin
            names = {name: getattr(record, name) for name in ("session", "agent", "turn", "call", "phase", "due_s")}
            self._record(Call(**names, outcome=outcome.RESENT, start_s=at_s), Reply())
        self._record(record, reply)
