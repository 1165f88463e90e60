"""How a call ended, and every group of outcomes that some decision rests on. docs/figures.md explains each."""

from enum import StrEnum


class Outcome(StrEnum):
    OK = "ok"  # the engine finished the reply
    CANCELLED = "cancelled"  # the run ended first: neither good nor failed
    RESENT = "resent"  # the server closed an idle connection just as we sent; the call has a second line
    UNSEEN = "unseen"  # the mirror could not read the answer

    # Refused, by the status or by an error in the stream
    CONTEXT_LENGTH = "context_length"
    BODY_TOO_LARGE = "body_too_large"  # 413
    UNAUTHORISED = "unauthorised"  # 401 or 403
    REJECTED = "rejected"  # any other status below 500
    RATE_LIMITED = "rate_limited"  # 429
    COOLDOWN = "cooldown"  # the gateway has taken every deployment out of service
    KEY_LIMIT = "key_limit"  # the key's own rate limit or budget
    OVERLOADED = "overloaded"  # 503 or 529
    SERVER_ERROR = "server_error"  # any other 5xx

    # Status 200, but no good reply from the engine under test
    STREAM_ERROR = "stream_error"
    TRUNCATED = "truncated"  # no finish reason
    EMPTY = "empty"  # no output
    BAD_RESPONSE = "bad_response"  # not a valid stream
    GATEWAY_CACHE = "gateway_cache"  # the gateway's response cache answered
    FALLBACK = "fallback"  # another model answered

    # No whole response
    TIMEOUT = "timeout"
    ABANDONED = "abandoned"  # the client gave up, as its profile says
    CONNECT_ERROR = "connect_error"
    CONNECTION_LOST = "connection_lost"
    CLIENT_ERROR = "client_error"  # we ran out of files, ports or memory


# Counting

# Every other outcome in a run's table of calls is a failure.
NOT_FAILED = (Outcome.OK, Outcome.CANCELLED)
# These count as neither good nor failed.
UNDECIDED = (Outcome.CANCELLED, Outcome.RESENT)
# In mirrored traffic, nothing shows that these failed.
NOT_KNOWN_FAILED = (Outcome.OK, Outcome.CANCELLED, Outcome.UNSEEN)
# In mirrored traffic, the client hung up or had a bad key, so neither side is judged on the call.
CLIENT_LEFT = (Outcome.CANCELLED, Outcome.UNAUTHORISED)

# What the engine did

# We stopped waiting, so the call would have taken at least this long.
GIVEN_UP = (Outcome.CANCELLED, Outcome.TIMEOUT, Outcome.ABANDONED)
# The engine may have been working on these, even if no chunk came.
MAYBE_RUNNING = (Outcome.CANCELLED, Outcome.TIMEOUT)
# These were turned away before any engine computed a token.
NEVER_RAN = (
    Outcome.CONTEXT_LENGTH,
    Outcome.BODY_TOO_LARGE,
    Outcome.UNAUTHORISED,
    Outcome.REJECTED,
    Outcome.RATE_LIMITED,
    Outcome.COOLDOWN,
    Outcome.KEY_LIMIT,
    Outcome.CONNECT_ERROR,
)

# What caused it

# The server said that it had too much to do.
LOAD_SHEDDING = (Outcome.OVERLOADED, Outcome.RATE_LIMITED)
# Too much load can cause these.
CAUSED_BY_LOAD = (
    *LOAD_SHEDDING,
    Outcome.TIMEOUT,
    Outcome.ABANDONED,
    Outcome.SERVER_ERROR,
    Outcome.STREAM_ERROR,
    Outcome.CONNECTION_LOST,
)
# Something in the request may have caused these, such as its length, but the server's words do not tell us what.
UNEXPLAINED_REFUSALS = (Outcome.REJECTED, Outcome.SERVER_ERROR, Outcome.STREAM_ERROR)
# The server would not take the request as it was. A gateway refuses a tag with 401, and a field with 403.
REFUSED_OUTRIGHT = (Outcome.REJECTED, Outcome.UNAUTHORISED)
# The same request without some of our fields or headers may succeed.
MAYBE_OUR_REQUEST = (*UNEXPLAINED_REFUSALS, Outcome.UNAUTHORISED)
# The gateway decided these by itself, so they say nothing of the fleet's speed.
NOT_THE_FLEET = (Outcome.GATEWAY_CACHE, Outcome.KEY_LIMIT)
# These say nothing of how the model behaves.
NOT_THE_MODEL = (*LOAD_SHEDDING, *NOT_THE_FLEET, Outcome.COOLDOWN, Outcome.TIMEOUT, Outcome.CONNECTION_LOST)

# Trying again

# The OpenAI and Anthropic SDKs retry these, whatever the status.
RETRIED_BY_CLIENTS = (Outcome.CONNECT_ERROR, Outcome.TIMEOUT, Outcome.ABANDONED)
# A probe that ends so is not sent again: it would end the same way, or take too long.
FINAL_FOR_PROBES = (
    Outcome.OK,
    Outcome.REJECTED,
    Outcome.UNAUTHORISED,
    Outcome.CONTEXT_LENGTH,
    Outcome.BODY_TOO_LARGE,
    Outcome.KEY_LIMIT,
    Outcome.TIMEOUT,
)
