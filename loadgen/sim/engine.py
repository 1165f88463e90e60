"""One replica's scheduler: continuous batching, chunked prefill and preemption. It is told the time."""

from collections import defaultdict, deque
from dataclasses import dataclass

from loadgen.sim.cache import BlockCache
from loadgen.sim.cost import step_cost
from loadgen.sim.settings import SimSettings


@dataclass(eq=False, slots=True)
class Request:
    prompt_tokens: int
    output_tokens: int
    hashes: list[int]  # of the prompt followed by the reply
    arrived_s: float
    scheduled_s: float | None = None
    first_token_s: float = 0.0
    cached_tokens: int = 0
    generated: int = 0
    computed: int = 0  # tokens whose KV is in place
    blocks: int = 0  # held
    named: int = 0  # of those, the ones in the prefix cache
    decoding: bool = False

    @property
    def finished(self) -> bool:
        return self.generated >= self.output_tokens


@dataclass(frozen=True, slots=True)
class Batch:
    start_s: float
    prefill_s: float
    decode_s: float
    work: dict[Request, int]  # tokens to compute

    @property
    def end_s(self) -> float:
        return self.start_s + self.prefill_s + self.decode_s


class Engine:
    """`begin` plans a step at a given time, and `finish` applies it. `totals` has the true seconds by phase."""

    def __init__(self, settings: SimSettings) -> None:
        self.settings = settings
        self.cache = BlockCache(settings.kv_tokens // settings.block_tokens)
        self.waiting: deque[Request] = deque()
        self.running: list[Request] = []
        self.totals: dict[str, float] = defaultdict(float)

    def abort(self, request: Request) -> None:
        if request in self.running:
            self._release(request)
        elif request in self.waiting:
            self.waiting.remove(request)

    def _release(self, request: Request) -> None:
        self.running.remove(request)
        self.cache.release(request.hashes[: request.named], request.blocks - request.named)
        request.computed = request.blocks = request.named = 0
        request.decoding = False

    def _blocks_for(self, tokens: int) -> int:
        return -(-tokens // self.settings.block_tokens)

    def _grow(self, request: Request, tokens: int, work: dict[Request, int]) -> None:
        """Find room for a call's next tokens, preempting the newest calls for it. That may be the call itself."""
        needed = self._blocks_for(request.computed + tokens) - request.blocks
        while needed > self.cache.free:
            victim = self.running[-1]
            self._release(victim)
            work.pop(victim, None)
            self.waiting.appendleft(victim)
            self.totals["preemptions"] += 1
            if victim is request:
                return
        self.cache.allocate(needed)
        request.blocks += needed
        work[request] = tokens

    def _admit(self, request: Request, now_s: float) -> bool:
        """Start a call if its whole prompt has room. Its last token is always computed, to give the next one."""
        size, length = self.settings.block_tokens, request.prompt_tokens + request.generated
        matched, among_free = self.cache.match(request.hashes[: (length - 1) // size])
        if self._blocks_for(length) - matched > self.cache.free - among_free:
            return False
        self.cache.hold(request.hashes[:matched])
        request.blocks, request.named, request.computed = matched, matched, matched * size
        if request.scheduled_s is None:
            request.scheduled_s, request.cached_tokens = now_s, request.computed
            self.totals["cache_queries"] += request.prompt_tokens
            self.totals["cache_hits"] += request.cached_tokens
        self.running.append(self.waiting.popleft())
        return True

    def _schedule(self, now_s: float) -> dict[Request, int]:
        work: dict[Request, int] = {}
        preemptions = self.totals["preemptions"]

        def give(request: Request, budget: int) -> int:
            self._grow(request, min(budget, request.prompt_tokens + request.generated - request.computed), work)
            return budget - work.get(request, 0)

        budget = self.settings.step_tokens
        for request in sorted(self.running, key=lambda request: not request.decoding):
            if budget and (self.totals["preemptions"] == preemptions or request in self.running):
                budget = give(request, budget)
        while budget and self.waiting and self.totals["preemptions"] == preemptions:
            request = self.waiting[0]
            full = len(self.running) >= self.settings.max_running
            if full or request.arrived_s > now_s or not self._admit(request, now_s):
                break
            budget = give(request, budget)
        return work

    def begin(self, now_s: float) -> Batch | None:
        if not (work := self._schedule(now_s)):
            return None
        contexts = [request.computed for request in work if request.decoding]
        chunks = [(request.computed, tokens) for request, tokens in work.items() if not request.decoding]
        return Batch(now_s, *step_cost(self.settings, contexts, chunks), work)

    def finish(self, batch: Batch) -> list[Request]:
        """The calls that this step gave a token."""
        totals, served = self.totals, []
        totals["prefill_seconds"] += batch.prefill_s
        totals["decode_seconds"] += batch.decode_s
        totals["steps"] += 1
        for request, tokens in batch.work.items():
            if not request.blocks:  # abandoned during the step
                continue
            request.computed += tokens
            if (full := request.computed // self.settings.block_tokens) > request.named:
                self.cache.publish(request.hashes[request.named : full])
                request.named = full
            if request.computed == request.prompt_tokens + request.generated:
                self._emit(request, batch.end_s)
                served.append(request)
        return served

    def _emit(self, request: Request, now_s: float) -> None:
        totals = self.totals
        if not request.generated:
            request.first_token_s = now_s
            totals["prompt_tokens"] += request.prompt_tokens
        request.generated, request.decoding = request.generated + 1, True
        totals["output_tokens"] += 1
        if request.finished:
            assert request.scheduled_s is not None
            totals["requests"] += 1
            totals["queue_s"] += request.scheduled_s - request.arrived_s
            totals["prefill_s"] += request.first_token_s - request.scheduled_s
            totals["decode_s"] += now_s - request.first_token_s
            self._release(request)
