"""Sentences that are put together from several servers' records."""

from loadgen.servers import advice

VLLM = "vLLM needs --enable-prompt-tokens-details"
SGLANG = "SGLang needs --enable-cache-report"


def test_a_known_engine_is_told_only_its_own_flag():
    assert advice.cached_tokens_flags(["sglang", None]) == SGLANG


def test_any_other_is_told_every_engines():
    assert advice.cached_tokens_flags(["llamacpp"]).startswith(f"{VLLM}, and {SGLANG}")


def test_each_engines_way_to_turn_prefix_caching_on():
    both = "Start vLLM with --enable-prefix-caching, or SGLang without --disable-radix-cache"
    assert advice.turn_on_prefix_caching().startswith(both)
