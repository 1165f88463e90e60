"""When to stop a run that can only do harm."""

from collections import Counter, deque
from dataclasses import dataclass

from loadgen.protocols.outcome import UNDECIDED, UNEXPLAINED_REFUSALS, Outcome
from loadgen.protocols.too_long import LengthRefusals
from loadgen.servers.advice import RAISE_BODY_LIMIT
from loadgen.store.call import Call, CallPhase
from loadgen.store.stop import Stop, StopCause

SPAN_S = 10.0
MIN_CALLS = 20
HOPELESS_CALLS = 10  # failures, with no call ever good
STALLED_PRIMING_CALLS = 4  # in a row: each further few would hold the run for another timeout
_GIVE_THE_WINDOW = "Give its window with --context-window, and the workload is scaled to fit"


class _LengthCheck:
    """Where prompts are refused for their length, going on would measure the short calls alone."""

    def __init__(self, window_is_known: bool) -> None:
        self._window_is_known = window_is_known
        self._refusals = LengthRefusals()
        self._last_error = ""

    def see(self, call: Call) -> str | None:
        """The reason to stop, if there is one."""
        tokens = call.planned_prompt_tokens
        if call.outcome == Outcome.BODY_TOO_LARGE:
            return f"a prompt of about {tokens:,} tokens was refused for its bytes ({call.error}). {RAISE_BODY_LIMIT}"
        if not tokens or self._window_is_known:
            return None
        if call.outcome == Outcome.CONTEXT_LENGTH:
            refusal = f"the server refused a prompt of about {tokens:,} tokens as too long ({call.error})"
            return f"{refusal}. {_GIVE_THE_WINDOW}"
        accepted = call.outcome == Outcome.OK
        if accepted or call.outcome in UNEXPLAINED_REFUSALS:
            self._refusals.see(tokens, call.planned_output_tokens or 0, accepted)
            self._last_error = call.error or self._last_error
        if not self._refusals.found:
            return None
        longest = f"{self._refusals.longest_accepted:,.0f} tokens"
        refusal = f"the server refused just the calls of over about {longest}, as too long ({self._last_error})"
        return f"{refusal}. {_GIVE_THE_WINDOW}"


@dataclass(frozen=True, slots=True)
class _EndedCall:
    at_s: float
    error: str | None  # None if it was good


class _FailureCheck:
    """Failures are sustained when they hold over the last SPAN_S, and over at least the last MIN_CALLS calls."""

    def __init__(self, max_failure_rate: float) -> None:
        self._max_failure_rate = max_failure_rate
        self._recent: deque[_EndedCall] = deque()
        self._failed = 0  # of those
        self._failing_since_s: float | None = None
        self._ever_ok = False

    def see(self, call: Call) -> str | None:
        """The reason to stop, if there is one."""
        now_s = call.start_s + call.duration_s
        if call.outcome == Outcome.OK:
            self._ever_ok = True
            self._add(_EndedCall(now_s, None))
            return None
        self._add(_EndedCall(now_s, call.error or "?"))
        hopeless = not self._ever_ok and len(self._recent) >= HOPELESS_CALLS
        if self._max_failure_rate >= 1 or not (hopeless or self._is_sustained(now_s)):
            return None
        errors = Counter(ended.error for ended in self._recent if ended.error)
        commonest, _ = errors.most_common(1)[0]
        return f"{self._failed} of the last {len(self._recent)} calls failed, most often with: {commonest}"

    def _add(self, ended: _EndedCall) -> None:
        self._recent.append(ended)
        if ended.error:
            self._failed += 1
        while len(self._recent) > MIN_CALLS and self._recent[0].at_s < ended.at_s - SPAN_S:
            if self._recent.popleft().error:
                self._failed -= 1
        if not self._failed:
            self._failing_since_s = None
        elif self._failing_since_s is None:
            self._failing_since_s = ended.at_s

    def _is_sustained(self, now_s: float) -> bool:
        calls = len(self._recent)
        has_lasted = calls >= MIN_CALLS and now_s - (self._failing_since_s or 0.0) >= SPAN_S
        return has_lasted and self._failed / calls > self._max_failure_rate


class Guard:
    def __init__(self, max_failure_rate: float, window_is_known: bool, stop_at_cooldown: bool) -> None:
        """`window_is_known` is about the model's context window."""
        self._stop_at_cooldown = stop_at_cooldown
        self._lengths = _LengthCheck(window_is_known)
        self._failures = _FailureCheck(max_failure_rate)
        self._stalled_priming_calls = 0

    def see(self, call: Call) -> Stop | None:
        """Takes each call as it ends, and says if the run should stop."""
        if call.outcome == Outcome.COOLDOWN and self._stop_at_cooldown:
            reason = f"the gateway cooled its deployments down, which shuts real users out too ({call.error})"
            return Stop(StopCause.COOLDOWN, reason)
        if call.outcome in UNDECIDED or call.retried:
            return None
        if too_long := self._lengths.see(call):
            return Stop(StopCause.TOO_LONG, too_long)
        if stalled := self._see_stall(call):
            return Stop(StopCause.PRIMING_STALLED, stalled)
        if failing := self._failures.see(call):
            return Stop(StopCause.FAILURES, failing)
        return None

    def _see_stall(self, call: Call) -> str | None:
        if call.outcome == Outcome.TIMEOUT and call.phase == CallPhase.PRIME:
            self._stalled_priming_calls += 1
        else:
            self._stalled_priming_calls = 0
        if self._stalled_priming_calls < STALLED_PRIMING_CALLS:
            return None
        return f"the server stalled on {STALLED_PRIMING_CALLS} priming calls in a row ({call.error})"
