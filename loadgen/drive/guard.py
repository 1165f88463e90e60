"""When to stop a run that can only do harm."""

from collections import Counter, deque
from typing import Any

from loadgen.protocols.outcome import BODY_LIMIT_FIX, CANCELLED, OK, RESENT
from loadgen.protocols.too_long import UNEXPLAINED_REFUSALS, LengthRefusals
from loadgen.store.job import Job
from loadgen.store.stop import Stop, StopCause

SPAN_S = 10.0
MIN_CALLS = 20
HOPELESS_CALLS = 10
STALLED_PRIMERS = 4  # in a row: each further few would hold the run for another timeout


class Guard:
    """Failures are sustained when they hold over the last 10 seconds and at least the last 20 calls."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._recent: deque[tuple[float, str | None]] = deque()  # when each call ended, and its error
        self._failed, self._ever_ok, self._stalled_primers = 0, False, 0
        self._first_failure_s: float | None = None
        self._lengths = LengthRefusals()
        self._last_refusal = ""

    def _too_long(self, call: dict[str, Any]) -> str | None:
        """Going on would measure the short calls alone."""
        prompt_tokens = call.get("planned_prompt_tokens")
        if call["outcome"] == "body_too_large":
            refusal = f"a prompt of about {prompt_tokens:,} tokens was refused for its bytes ({call['error']})"
            return f"{refusal}. {BODY_LIMIT_FIX}"
        if not prompt_tokens or self._job.fit.window is not None:
            return None
        fix = "Give its window with --context-window, and the workload is scaled to fit"
        if call["outcome"] == "context_length":
            return f"the server refused a prompt of about {prompt_tokens:,} tokens as too long ({call['error']}). {fix}"
        if call["outcome"] == OK or call["outcome"] in UNEXPLAINED_REFUSALS:
            self._lengths.see(prompt_tokens, call["planned_output_tokens"], accepted=call["outcome"] == OK)
            self._last_refusal = call["error"] or self._last_refusal
        if not self._lengths.found:
            return None
        longest = f"{self._lengths.longest_accepted:,.0f} tokens"
        return f"the server refused just the calls of over about {longest}, as too long ({self._last_refusal}). {fix}"

    def see(self, call: dict[str, Any]) -> Stop | None:
        """The reason to stop, if this call gives one."""
        if call["outcome"] == "cooldown" and self._job.stop_at_cooldown:
            reason = f"the gateway cooled its deployments down, which shuts real users out too ({call['error']})"
            return Stop(StopCause.COOLDOWN, reason)
        if call["outcome"] in (CANCELLED, RESENT) or call.get("retried"):
            return None
        if too_long := self._too_long(call):
            return Stop(StopCause.TOO_LONG, too_long)
        stalled = call["outcome"] == "timeout" and call.get("phase") == "prime"
        self._stalled_primers = self._stalled_primers + 1 if stalled else 0
        if self._stalled_primers >= STALLED_PRIMERS:
            reason = f"the server stalled on {STALLED_PRIMERS} priming calls in a row ({call['error']})"
            return Stop(StopCause.PRIMING_STALLED, reason)
        now_s, error = call["start_s"] + call["duration_s"], None if call["outcome"] == OK else call["error"] or "?"
        self._recent.append((now_s, error))
        self._failed += bool(error)
        self._ever_ok |= not error
        while len(self._recent) > MIN_CALLS and self._recent[0][0] < now_s - SPAN_S:
            self._failed -= bool(self._recent.popleft()[1])
        if not self._failed:
            self._first_failure_s = None
        elif self._first_failure_s is None:
            self._first_failure_s = now_s
        return self._verdict(now_s) if error and self._job.max_failure_rate < 1 else None

    def _verdict(self, now_s: float) -> Stop | None:
        calls = len(self._recent)
        lasting = calls >= MIN_CALLS and now_s - (self._first_failure_s or 0.0) >= SPAN_S
        sustained = lasting and self._failed / calls > self._job.max_failure_rate
        if not sustained and (self._ever_ok or calls < HOPELESS_CALLS):
            return None
        commonest = Counter(error for _, error in self._recent if error).most_common(1)[0][0]
        return Stop(
            StopCause.FAILURES, f"{self._failed} of the last {calls} calls failed, most often with: {commonest}"
        )
