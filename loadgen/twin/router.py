"""What a gateway does with a call before any engine sees it: it holds it for a time, and chooses a replica."""

import heapq
from collections import OrderedDict
from random import Random

from loadgen.twin.settings import SimSettings

MAX_PINNED_SESSIONS = 200_000


class Router:
    """Replicas are known by number. Those that only prefill come after those that answer."""

    def __init__(self, settings: SimSettings, rng: Random) -> None:
        self._settings = settings
        self._rng = rng
        self._replica_of_session: OrderedDict[str, int] = OrderedDict()  # least recently seen first
        self._slots_free_at_s = [0.0] * (settings.gateway_slots or 0)  # a heap

    def delay_s(self, prompt_tokens: int, now_s: float) -> float:
        """How long a call that arrives now is held. It takes its turn at the slots, so ask once for each call."""
        return self._settings.gateway_delay + self._token_counting_s(prompt_tokens, now_s)

    def _token_counting_s(self, prompt_tokens: int, now_s: float) -> float:
        """With few slots, a call waits for the first to come free."""
        counting_s = self._settings.gateway_token_s * prompt_tokens
        if not self._slots_free_at_s:
            return counting_s
        done_s = max(now_s, self._slots_free_at_s[0]) + counting_s
        heapq.heapreplace(self._slots_free_at_s, done_s)
        return done_s - now_s

    def choose_replica(self, session: str | None) -> int:
        """At random. With affinity a session then stays where it first landed."""
        replica = self._rng.randrange(self._settings.replicas)
        if not (session and self._settings.affinity):
            return replica
        replica = self._replica_of_session.setdefault(session, replica)
        self._replica_of_session.move_to_end(session)
        if len(self._replica_of_session) > MAX_PINNED_SESSIONS:
            self._replica_of_session.popitem(last=False)
        return replica

    def prefill_replica_for(self, replica: int) -> int | None:
        """The engine that computes this replica's prompts, where prefill and decode are on separate engines."""
        if not self._settings.prefill_replicas:
            return None
        return self._settings.replicas + replica % self._settings.prefill_replicas
