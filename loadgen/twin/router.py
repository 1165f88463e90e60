"""What a gateway does with a call before any engine sees it: it holds it for a time, and chooses a replica."""

import heapq
from collections import OrderedDict
from collections.abc import Hashable, Sequence
from random import Random

from loadgen.twin.engine import Engine
from loadgen.twin.request import Request
from loadgen.twin.settings import FleetSettings, Routing

MAX_PINNED_SESSIONS = 200_000
_LOAD_WEIGHT = 0.1  # to cache-aware routing, a prompt token in flight weighs as much as this part of one to compute


class Router:
    """Replicas are known by number. Those that only prefill come after those that answer."""

    def __init__(self, settings: FleetSettings, engines: Sequence[Engine], rng: Random) -> None:
        self._settings = settings
        self._engines = engines
        self._rng = rng
        self._replica_of_session: OrderedDict[Hashable, int] = OrderedDict()  # least recently seen first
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

    def choose_replica(self, request: Request, session: Hashable | None) -> int:
        replicas = range(self._settings.replicas)
        match self._settings.routing:
            case Routing.LEAST_BUSY:
                return self._lowest([self._engines[replica].calls for replica in replicas])
            case Routing.CACHE_AWARE:
                return self._lowest([self._cost_in_tokens(request, replica) for replica in replicas])
            case Routing.SESSION if session and self._settings.affinity:
                return self._pinned(session)
            case _:
                return self._rng.randrange(len(replicas))

    def _lowest(self, costs: Sequence[float]) -> int:
        lowest = min(costs)
        return self._rng.choice([replica for replica, cost in enumerate(costs) if cost == lowest])

    def _cost_in_tokens(self, request: Request, replica: int) -> float:
        """What the call would compute there, and the load. An unused replica is free, or else it might stay unused."""
        engine = self._engines[replica]
        if not (engine.calls or engine.totals.steps):
            return 0.0
        prefill_replica = self.prefill_replica_for(replica)
        prefilling = engine if prefill_replica is None else self._engines[prefill_replica]
        uncached_tokens = request.prompt_tokens - prefilling.scheduler.memory.cached_tokens(request)
        return uncached_tokens + _LOAD_WEIGHT * engine.prompt_tokens

    def _pinned(self, session: Hashable) -> int:
        """A session stays where it first landed, at random."""
        replica = self._rng.randrange(self._settings.replicas)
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
