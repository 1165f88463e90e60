"""One replica's scheduler: continuous batching, chunked prefill and preemption. It is told the time."""

from collections import defaultdict, deque
from dataclasses import dataclass, field
from random import Random

from loadgen.twin.cache import BlockCache, HostCache
from loadgen.twin.cost import decode_watts, step_cost
from loadgen.twin.settings import SimSettings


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
    transferred: bool = False  # a prefill engine has computed its prompt
    cached_elsewhere: int | None = None  # that engine's hit, which usage then reports
    chunk_ends: list[int] = field(default_factory=list)  # the tokens generated when each chunk was sent

    @property
    def finished(self) -> bool:
        return self.generated >= self.output_tokens


@dataclass(frozen=True, slots=True)
class Batch:
    start_s: float
    prefill_s: float
    decode_s: float
    work: dict[Request, int]  # tokens to compute
    decode_w: float

    @property
    def end_s(self) -> float:
        return self.start_s + self.prefill_s + self.decode_s


class Engine:
    """`begin` plans a step at a given time, and `finish` applies it. `totals` has the true seconds by phase."""

    def __init__(self, settings: SimSettings) -> None:
        self.settings = settings
        self.cache = BlockCache(settings.kv_tokens // settings.block_tokens)
        self._host_cache = HostCache(settings.offload_tokens // settings.block_tokens)
        self._rng = Random(0)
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
        self._host_cache.store(request.hashes[: request.named])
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
        cacheable = request.hashes[: (length - 1) // size] if self.settings.prefix_caching else []
        matched, among_free = self.cache.match(cacheable)
        reused = matched + self._host_cache.match(cacheable[matched:])
        if reused and self.settings.speculation == "eagle":
            reused -= 1
            matched, among_free = self.cache.match(cacheable[:reused])
        if self._blocks_for(length) - matched > self.cache.free - among_free:
            return False
        self.cache.hold(request.hashes[:matched])
        request.blocks = request.named = matched
        request.computed = reused * size
        if request.transferred and not request.generated:
            request.computed = length - 1
        if request.scheduled_s is None:
            request.scheduled_s = now_s
            request.cached_tokens = request.computed if request.cached_elsewhere is None else request.cached_elsewhere
            self.totals["cache_queries"] += request.prompt_tokens
            self.totals["cache_hits"] += matched * size
            self.totals["external_hits"] += request.computed - matched * size
        self.running.append(self.waiting.popleft())
        return True

    def _accepted_drafts(self, request: Request) -> int:
        """The draft tokens that this step will accept, beyond the one token that it always gives."""
        settings = self.settings
        if not (settings.speculation and request.decoding):
            return 0
        most = min(settings.draft_tokens, request.output_tokens - request.generated - 1)
        accepted = 0
        while accepted < most and self._rng.random() < settings.acceptance:
            accepted += 1
        self.totals["drafts"] += 1
        self.totals["draft_tokens"] += settings.draft_tokens
        self.totals["accepted_tokens"] += accepted
        return accepted

    def _schedule(self, now_s: float) -> dict[Request, int]:
        work: dict[Request, int] = {}
        preemptions = self.totals["preemptions"]

        def give(request: Request, budget: int) -> int:
            wanted = request.prompt_tokens + request.generated - request.computed + self._accepted_drafts(request)
            self._grow(request, min(budget, wanted), work)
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
        prefill_s, decode_s = step_cost(self.settings, contexts, chunks)
        return Batch(now_s, prefill_s, decode_s, work, decode_watts(self.settings, len(contexts)))

    def finish(self, batch: Batch) -> list[Request]:
        """The calls that this step gave a token."""
        totals, served = self.totals, []
        totals["prefill_seconds"] += batch.prefill_s
        totals["decode_seconds"] += batch.decode_s
        totals["decode_joules"] += batch.decode_s * batch.decode_w
        totals["steps"] += 1
        for request, tokens in batch.work.items():
            if not request.blocks:  # abandoned during the step
                continue
            request.computed += tokens
            if (full := request.computed // self.settings.block_tokens) > request.named:
                self.cache.publish(request.hashes[request.named : full])
                request.named = full
            if request.computed >= request.prompt_tokens + request.generated:
                self._emit(request, batch.end_s)
                served.append(request)
        return served

    def _emit(self, request: Request, now_s: float) -> None:
        totals = self.totals
        if not request.generated:
            request.first_token_s = now_s
            totals["prompt_tokens"] += request.prompt_tokens
            totals["first_tokens"] += 1
            totals["first_token_s"] += now_s - request.arrived_s
        generated = request.computed - request.prompt_tokens + 1
        totals["output_tokens"] += generated - request.generated
        request.generated = generated
        request.decoding = True
        sent = request.chunk_ends
        if not sent or request.finished or generated - sent[-1] >= self.settings.stream_interval:
            sent.append(generated)
        if request.finished:
            assert request.scheduled_s is not None
            totals["requests"] += 1
            totals["queue_s"] += request.scheduled_s - request.arrived_s
            totals["prefill_s"] += request.first_token_s - request.scheduled_s
            totals["decode_s"] += now_s - request.first_token_s
            self._release(request)
