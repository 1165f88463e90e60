import pytest

from loadgen.sizing.model import PRESETS


def test_the_kv_cache_of_a_preset_is_as_published():
    assert PRESETS["llama-3.3-70b"].kv_bytes(142_000, value_bytes=2) / 2**30 == pytest.approx(43.3, abs=0.05)


def test_a_larger_batch_reads_more_of_the_experts():
    model = PRESETS["qwen3-coder-30b"]
    assert model.weights_read_bytes(1) == pytest.approx(model.weights_bytes * (0.05 + 0.95 * 8 / 128))
    assert model.weights_read_bytes(1000) == pytest.approx(model.weights_bytes)
