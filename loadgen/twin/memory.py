"""An engine's KV memory: which call holds which blocks, and what it can reuse from the GPU or from host memory."""

from typing import NamedTuple

from loadgen.twin.cache import BlockCache
from loadgen.twin.request import Request
from loadgen.twin.settings import FleetSettings


class Reuse(NamedTuple):
    """The leading tokens of a call that need not be computed."""

    gpu_tokens: int
    external_tokens: int  # those that follow, from host memory or from a prefill engine
    load_s: float  # to bring those to the GPU


def _tokens_once_prefilled(request: Request) -> int:
    """Of KV. Speculation's accepted drafts get their room then too, so that each later step adds just one token."""
    return request.prompt_tokens + request.output_tokens - request.steps_left


class KvMemory:
    def __init__(self, settings: FleetSettings) -> None:
        self._settings = settings
        self._block_tokens = settings.block_tokens
        self.gpu = BlockCache(settings.kv_tokens // settings.block_tokens, settings.block_tokens)
        self._host = BlockCache(settings.offload_tokens // settings.block_tokens, settings.block_tokens)

    def cached_tokens(self, request: Request) -> int:
        """Of its prompt, on the GPU now."""
        return self.gpu.match(request.content, request.prompt_tokens // self._block_tokens).blocks * self._block_tokens

    def admit(self, request: Request, kept_blocks: int) -> Reuse | None:
        """Hold what it can reuse. None unless its whole prompt has room, beside `kept_blocks` for other calls."""
        # Its last token is always computed, to give the next one.
        most_tokens = request.prompt_tokens + request.generated - 1
        reused_tokens = self._reusable_tokens(request, most_tokens)
        on_gpu = self.gpu.match(request.content, reused_tokens // self._block_tokens)
        new_blocks = self._blocks_for(_tokens_once_prefilled(request)) - on_gpu.blocks
        if new_blocks > self.gpu.free - on_gpu.free_blocks - kept_blocks:
            return None

        request.held = self.gpu.hold(on_gpu)
        request.blocks = on_gpu.blocks
        request.computed = most_tokens if request.transferred and not request.past_steps else reused_tokens
        self._allocate(request, self._blocks_for(request.computed) - request.blocks)
        gpu_tokens = on_gpu.blocks * self._block_tokens
        external_tokens = request.computed - gpu_tokens
        return Reuse(gpu_tokens, external_tokens, self._load_s(request, external_tokens))

    def blocks_needed(self, request: Request, tokens: int, completes_prompt: bool) -> int:
        """To compute so many more tokens of its prompt."""
        kv_tokens = _tokens_once_prefilled(request) if completes_prompt else request.computed + tokens
        return self._blocks_for(kv_tokens) - request.blocks

    def add_chunk(self, request: Request, tokens: int, blocks: int) -> None:
        """As in vLLM, other calls can match a chunk's blocks as soon as it is scheduled."""
        self._allocate(request, blocks)
        self._cache(request, request.computed + tokens)

    def complete_prompt(self, request: Request) -> None:
        request.computed = _tokens_once_prefilled(request)

    def release(self, request: Request) -> None:
        self._cache(request, min(request.computed, request.prompt_tokens + request.generated - 1))
        assert request.held
        if self._host.blocks:
            self._host.store(request.content, request.held.end)
        self.gpu.release(request.held, request.blocks - request.held.end)
        request.held = None
        request.blocks = 0
        request.computed = 0

    def _reusable_tokens(self, request: Request, most_tokens: int) -> int:
        if request.known_hit_tokens is not None and not request.past_steps:
            return min(request.known_hit_tokens, most_tokens)
        most_blocks = most_tokens // self._block_tokens
        blocks = self.gpu.match(request.content, most_blocks).blocks
        if self._host.blocks:
            blocks = max(blocks, self._host.match(request.content, most_blocks).blocks)
        if blocks and self._settings.speculation == "eagle":
            blocks -= 1
        return blocks * self._block_tokens

    def _load_s(self, request: Request, tokens: int) -> float:
        if not tokens or request.known_hit_tokens is not None:
            return 0.0
        settings = self._settings
        tokens_per_s = settings.transfer_tokens_per_s if request.transferred else settings.offload_tokens_per_s
        return settings.cost_scale * tokens / tokens_per_s

    def _allocate(self, request: Request, blocks: int) -> None:
        self.gpu.allocate(blocks)
        request.blocks += blocks

    def _cache(self, request: Request, tokens: int) -> None:
        assert request.held
        full_blocks = tokens // self._block_tokens
        if self._settings.prefix_caching and full_blocks > request.held.end:
            request.held = self.gpu.add_full_blocks(request.held, request.content, full_blocks)

    def _blocks_for(self, tokens: int) -> int:
        return -(-tokens // self._block_tokens)
