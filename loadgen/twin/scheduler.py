"""Which calls run in the next step: continuous batching, chunked prefill and preemption.

It follows `Scheduler.schedule` in vLLM's v1/core/sched/scheduler.py, with its default policy of first come, first
served. tests/real_servers/test_scheduler.py runs the two side by side.
"""

from collections import deque

from loadgen.twin.decode_batch import DecodeBatch
from loadgen.twin.memory import KvMemory, Reuse
from loadgen.twin.request import Request
from loadgen.twin.settings import FleetSettings
from loadgen.twin.totals import EngineTotals


class Scheduler:
    def __init__(self, settings: FleetSettings, totals: EngineTotals) -> None:
        self.memory = KvMemory(settings)
        self.batch = DecodeBatch(settings.block_tokens)
        self.waiting: deque[Request] = deque()
        self.running: dict[Request, None] = {}  # oldest first
        self.prefilling: list[Request] = []  # of those, the ones that are not in the decode batch
        self.has_preempted = False  # for the latest step
        self._settings = settings
        self._totals = totals
        self._tokens_per_decode = 1 + settings.draft_tokens if settings.speculation else 1
        self._link_free_s = 0.0  # KV is loaded for one call at a time

    def schedule(self, now_s: float, planned_s: float) -> dict[Request, int]:
        """The prompt tokens that the step computes beside the decode batch. It is planned at `planned_s`.

        Decoding calls go first, then prompts under way, and then the queue unless a call had to be preempted.
        """
        self.has_preempted = False
        while self._spare_blocks() < 0:
            self._preempt_newest()
        chunks: dict[Request, int] = {}
        if not (self.prefilling or self.waiting):
            return chunks
        budget = self._settings.step_tokens - len(self.batch) * self._tokens_per_decode
        most_tokens = self._most_chunk_tokens()
        for request in self.prefilling.copy():
            if budget > 0 and request in self.running:
                budget -= self._add_chunk(request, min(budget, most_tokens), planned_s, chunks)
        while budget > 0 and self.waiting and not self.has_preempted:
            request = self.waiting[0]
            if len(self.running) >= self._settings.max_running or not self._admit(request, now_s):
                break
            budget -= self._add_chunk(request, min(budget, most_tokens), planned_s, chunks)
        return chunks

    def start_decoding(self, request: Request) -> None:
        self.prefilling.remove(request)
        self.memory.complete_prompt(request)
        self.batch.join(request)

    def remove(self, request: Request) -> None:
        """A running call gives up its place and its blocks."""
        del self.running[request]
        if request.batch:
            self.batch.leave(request)
            self._count_accepted_drafts(request)
        else:
            self.prefilling.remove(request)
            request.loaded_s = None
        self.memory.release(request)

    def _spare_blocks(self) -> int:
        """Beyond those that the decode batch takes in this step."""
        return self.memory.gpu.free - self.batch.blocks_needed(1)

    def _most_chunk_tokens(self) -> int:
        """A call that is alone starves nobody, so the limit on long prefills does not hold for it."""
        is_alone = len(self.running) + len(self.waiting) == 1
        limit = 0 if is_alone else self._settings.long_prefill_tokens
        return limit or self._settings.step_tokens

    def _add_chunk(self, request: Request, most_tokens: int, planned_s: float, chunks: dict[Request, int]) -> int:
        """Put the next tokens of a prompt in the step, and say how many.

        To find room for them the newest calls are preempted. That may be the call itself.
        """
        if request.loaded_s is not None and request.loaded_s > planned_s:
            return 0
        request.loaded_s = None
        tokens_left = request.prompt_tokens + request.generated - request.computed
        tokens = min(most_tokens, tokens_left)
        blocks = self.memory.blocks_needed(request, tokens, completes_prompt=tokens == tokens_left)
        while blocks > self._spare_blocks():
            if self._preempt_newest() is request:
                return 0
        self.memory.add_chunk(request, tokens, blocks)
        chunks[request] = tokens
        return tokens

    def _admit(self, request: Request, now_s: float) -> bool:
        reuse = self.memory.admit(request, kept_blocks=self.batch.blocks_needed(1))
        if reuse is None:
            return False
        self.running[self.waiting.popleft()] = None
        self.prefilling.append(request)
        if reuse.load_s:
            self._link_free_s = max(now_s, self._link_free_s) + reuse.load_s
            request.loaded_s = self._link_free_s
        if request.scheduled_s is None:
            request.scheduled_s = now_s
            self._count_cache_hits(request, reuse)
        return True

    def _preempt_newest(self) -> Request:
        newest = next(reversed(self.running))
        self.remove(newest)
        self.waiting.appendleft(newest)
        self.has_preempted = True
        self._totals.preemptions += 1
        return newest

    def _count_cache_hits(self, request: Request, reuse: Reuse) -> None:
        request.cached_tokens = request.computed if request.cached_elsewhere is None else request.cached_elsewhere
        self._totals.cache_queries += request.prompt_tokens
        self._totals.cache_hits += reuse.gpu_tokens
        self._totals.external_hits += reuse.external_tokens

    def _count_accepted_drafts(self, request: Request) -> None:
        """Of the steps that it has just made. Each was counted as one token at the time."""
        if not self._settings.speculation:
            return
        steps = len(request.past_steps[-1])
        accepted = request.generated - request.tokens_after[request.steps_done - steps] - steps
        self._totals.accepted_tokens += accepted
        self._totals.output_tokens += accepted
