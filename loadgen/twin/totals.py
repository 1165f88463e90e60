"""What an engine counts."""

from dataclasses import dataclass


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
