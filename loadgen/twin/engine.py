"""One replica's scheduler: continuous batching, chunked prefill and preemption. It is told the time."""

from collections import deque
from dataclasses import dataclass, field
from random import Random

from loadgen.twin.cache import BlockCache, HostCache
from loadgen.twin.cost import PrefillChunk, decode_watts, step_cost
from loadgen.twin.settings import SimSettings


@dataclass(eq=False, slots=True)
class Request:
    """One call inside an engine. Its sender gives the first four fields."""

    prompt_tokens: int
    output_tokens: int
    hashes: list[int]  # of each block of the prompt followed by the reply
    arrived_s: float

    scheduled_s: float | None = None  # when it first left the queue
    first_token_s: float = 0.0
    cached_tokens: int = 0  # as its usage reports them
    generated: int = 0  # tokens
    computed: int = 0  # tokens whose KV is in place
    blocks: int = 0  # that it holds
    hashed_blocks: int = 0  # of those, the ones in the prefix cache
    decoding: bool = False
    transferred: bool = False  # a prefill engine has computed its prompt
    cached_elsewhere: int | None = None  # that engine's hit, which usage then reports
    chunk_ends: list[int] = field(default_factory=list)  # the tokens generated when each chunk was sent

    @property
    def finished(self) -> bool:
        return self.generated >= self.output_tokens


@dataclass(frozen=True, slots=True)
class Batch:
    """One step."""

    start_s: float
    prefill_s: float
    decode_s: float
    work: dict[Request, int]  # tokens to compute
    decode_w: float  # the power drawn during `decode_s`

    @property
    def end_s(self) -> float:
        return self.start_s + self.prefill_s + self.decode_s


@dataclass(slots=True)
class EngineTotals:
    """Everything since the engine started. Counts are floats, as on a /metrics page."""

    steps: float = 0.0
    requests: float = 0.0  # that finished
    preemptions: float = 0.0
    prompt_tokens: float = 0.0
    output_tokens: float = 0.0

    # Prompt tokens
    cache_queries: float = 0.0
    cache_hits: float = 0.0  # in GPU memory
    external_hits: float = 0.0  # from host memory, or from a prefill engine

    # Speculation
    drafts: float = 0.0
    draft_tokens: float = 0.0
    accepted_tokens: float = 0.0

    # Summed over calls, which overlap
    first_tokens: float = 0.0
    first_token_s: float = 0.0
    request_queue_s: float = 0.0
    request_prefill_s: float = 0.0
    request_decode_s: float = 0.0

    # Summed over steps: the GPU's true time and energy
    gpu_prefill_s: float = 0.0
    gpu_decode_s: float = 0.0
    gpu_decode_j: float = 0.0


class Engine:
    """`begin` plans a step at a given time, and `finish` applies it."""

    def __init__(self, settings: SimSettings) -> None:
        self.settings = settings
        self.cache = BlockCache(settings.kv_tokens // settings.block_tokens)
        self.waiting: deque[Request] = deque()
        self.running: list[Request] = []  # oldest first
        self.totals = EngineTotals()
        self._host_cache = HostCache(settings.offload_tokens // settings.block_tokens)
        self._rng = Random(0)

    def begin(self, now_s: float) -> Batch | None:
        """None if there is nothing to do."""
        work = self._schedule(now_s)
        if not work:
            return None
        contexts = [request.computed for request in work if request.decoding]
        chunks = [PrefillChunk(request.computed, tokens) for request, tokens in work.items() if not request.decoding]
        cost = step_cost(self.settings, contexts, chunks)
        return Batch(now_s, cost.prefill_s, cost.decode_s, work, decode_watts(self.settings, len(contexts)))

    def finish(self, batch: Batch) -> list[Request]:
        """The calls that this step gave a token."""
        self.totals.steps += 1
        self.totals.gpu_prefill_s += batch.prefill_s
        self.totals.gpu_decode_s += batch.decode_s
        self.totals.gpu_decode_j += batch.decode_s * batch.decode_w
        served = []
        for request, tokens in batch.work.items():
            if not request.blocks:  # aborted during the step
                continue
            request.computed += tokens
            full_blocks = request.computed // self.settings.block_tokens
            if full_blocks > request.hashed_blocks:
                self.cache.add_full_blocks(request.hashes[request.hashed_blocks : full_blocks])
                request.hashed_blocks = full_blocks
            if request.computed >= request.prompt_tokens + request.generated:
                self._emit(request, batch.end_s)
                served.append(request)
        return served

    def abort(self, request: Request) -> None:
        if request in self.running:
            self._release(request)
        elif request in self.waiting:
            self.waiting.remove(request)

    def _schedule(self, now_s: float) -> dict[Request, int]:
        """Decoding calls go first, then prompts under way, and then the queue unless a call had to be preempted."""
        work: dict[Request, int] = {}
        budget = self.settings.step_tokens
        preemptions_before = self.totals.preemptions
        for request in sorted(self.running, key=lambda request: not request.decoding):
            was_preempted = self.totals.preemptions != preemptions_before and request not in self.running
            if budget and not was_preempted:
                budget -= self._add_work(request, budget, work)
        while budget and self.waiting and self.totals.preemptions == preemptions_before:
            request = self.waiting[0]
            if len(self.running) >= self.settings.max_running or request.arrived_s > now_s:
                break
            if not self._admit(request, now_s):
                break
            budget -= self._add_work(request, budget, work)
        return work

    def _add_work(self, request: Request, budget: int, work: dict[Request, int]) -> int:
        """Put a call's next tokens in the step, and say how many.

        To find room for them the newest calls are preempted. That may be the call itself.
        """
        wanted = request.prompt_tokens + request.generated - request.computed + self._accepted_drafts(request)
        tokens = min(budget, wanted)
        needed_blocks = self._blocks_for(request.computed + tokens) - request.blocks
        while needed_blocks > self.cache.free:
            newest = self.running[-1]
            self._preempt(newest)
            work.pop(newest, None)
            if newest is request:
                return 0
        self.cache.allocate(needed_blocks)
        request.blocks += needed_blocks
        work[request] = tokens
        return tokens

    def _admit(self, request: Request, now_s: float) -> bool:
        """Start a call if its whole prompt has room. Its last token is always computed, to give the next one."""
        block_tokens = self.settings.block_tokens
        length = request.prompt_tokens + request.generated
        cacheable = request.hashes[: (length - 1) // block_tokens] if self.settings.prefix_caching else []
        on_gpu = self.cache.match(cacheable)
        reused_blocks = on_gpu.blocks + self._host_cache.match(cacheable[on_gpu.blocks :])
        if reused_blocks and self.settings.speculation == "eagle":
            reused_blocks -= 1
            on_gpu = self.cache.match(cacheable[:reused_blocks])
        if self._blocks_for(length) - on_gpu.blocks > self.cache.free - on_gpu.free_blocks:
            return False

        self.cache.hold(request.hashes[: on_gpu.blocks])
        request.blocks = on_gpu.blocks
        request.hashed_blocks = on_gpu.blocks
        request.computed = reused_blocks * block_tokens
        if request.transferred and not request.generated:
            request.computed = length - 1
        if request.scheduled_s is None:
            request.scheduled_s = now_s
            self._count_cache_hits(request, on_gpu.blocks * block_tokens)
        self.running.append(self.waiting.popleft())
        return True

    def _count_cache_hits(self, request: Request, gpu_hit_tokens: int) -> None:
        request.cached_tokens = request.computed if request.cached_elsewhere is None else request.cached_elsewhere
        self.totals.cache_queries += request.prompt_tokens
        self.totals.cache_hits += gpu_hit_tokens
        self.totals.external_hits += request.computed - gpu_hit_tokens

    def _accepted_drafts(self, request: Request) -> int:
        """The draft tokens that this step will accept, beyond the one token that it always gives."""
        settings = self.settings
        if not (settings.speculation and request.decoding):
            return 0
        most = min(settings.draft_tokens, request.output_tokens - request.generated - 1)
        accepted = 0
        while accepted < most and self._rng.random() < settings.acceptance:
            accepted += 1
        self.totals.drafts += 1
        self.totals.draft_tokens += settings.draft_tokens
        self.totals.accepted_tokens += accepted
        return accepted

    def _emit(self, request: Request, now_s: float) -> None:
        totals = self.totals
        if not request.generated:
            request.first_token_s = now_s
            totals.prompt_tokens += request.prompt_tokens
            totals.first_tokens += 1
            totals.first_token_s += now_s - request.arrived_s
        generated = request.computed - request.prompt_tokens + 1
        totals.output_tokens += generated - request.generated
        request.generated = generated
        request.decoding = True
        chunk_ends = request.chunk_ends
        if not chunk_ends or request.finished or generated - chunk_ends[-1] >= self.settings.stream_interval:
            chunk_ends.append(generated)
        if request.finished:
            assert request.scheduled_s is not None
            totals.requests += 1
            totals.request_queue_s += request.scheduled_s - request.arrived_s
            totals.request_prefill_s += request.first_token_s - request.scheduled_s
            totals.request_decode_s += now_s - request.first_token_s
            self._release(request)

    def _preempt(self, request: Request) -> None:
        self._release(request)
        self.waiting.appendleft(request)
        self.totals.preemptions += 1

    def _release(self, request: Request) -> None:
        hashes = request.hashes[: request.hashed_blocks]
        self.running.remove(request)
        self._host_cache.store(hashes)
        self.cache.release(hashes, request.blocks - request.hashed_blocks)
        request.computed = 0
        request.blocks = 0
        request.hashed_blocks = 0
        request.decoding = False

    def _blocks_for(self, tokens: int) -> int:
        return (tokens + self.settings.block_tokens - 1) // self.settings.block_tokens
