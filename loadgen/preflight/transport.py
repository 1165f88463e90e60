"""One blocking request, with the time at which each piece of its response came."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from loadgen.net.endpoint import NETWORK_ERRORS, Endpoint, explain, pieces, request
from loadgen.protocols.classify import CallResult
from loadgen.protocols.outcome import Outcome


@dataclass
class TimedResponse:
    """As much of a response as came. Times are seconds from the start of the request."""

    status: int | None = None
    headers: dict[str, str] = field(default_factory=dict)  # with names in lower case
    pieces: list[tuple[float, bytes]] = field(default_factory=list)  # of the body, each with its time
    duration_s: float = 0.0
    failure: CallResult | None = None  # why the rest never came


Transport = Callable[[Endpoint, bytes, dict[str, str], float], TimedResponse]


def post(endpoint: Endpoint, body: bytes, headers: dict[str, str], timeout_s: float) -> TimedResponse:
    timed = TimedResponse()
    started_at = time.monotonic()
    try:
        with request(endpoint, timeout_s, body, headers) as response:
            timed.status = response.status
            timed.headers = {name.lower(): value for name, value in response.getheaders()}
            for piece in pieces(response, time.monotonic() + timeout_s):
                timed.pieces.append((time.monotonic() - started_at, piece))
    except NETWORK_ERRORS as error:
        outcome = Outcome.TIMEOUT if isinstance(error, TimeoutError) else Outcome.CONNECTION_LOST
        timed.failure = CallResult(outcome, explain(error))
    timed.duration_s = time.monotonic() - started_at
    return timed
