"""Two fixed fleets for the benchmarks of our analyses, so that a refit of the presets does not move their figures.

They are a dense model of 8 billion parameters at 50% of a card's peak arithmetic and 55% of its peak bandwidth.
"""

_COMMON = {"frontend_s": 0, "frontend_token_s": 0, "max_running": 256}
H100 = _COMMON | {
    "kv_tokens": 427_246,
    "step_tokens": 8192,
    "step_s": 8.684e-3,
    "token_s": 32.36e-6,
    "context_s": 71.14e-9,
    "attention_s": 1.06e-9,
    "decode_w": 430,
}
RTX4090 = _COMMON | {
    "preset": "rtx4090-fp8",
    "kv_tokens": 207_519,
    "step_s": 14.43e-3,
    "token_s": 193.9e-6,
    "context_s": 118.2e-9,
    "attention_s": 6.355e-9,
}
