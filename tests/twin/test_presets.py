import pytest
from support.twin import request, run_to_end

from loadgen.twin.engine import Engine
from loadgen.twin.settings import SimSettings


@pytest.mark.parametrize(
    ("preset", "weight_bytes", "bytes_per_s"), [("h100", 16e9, 3.35e12), ("rtx4090", 8e9, 1.008e12)]
)
def test_a_decode_step_takes_as_long_as_reading_the_weights(preset, weight_bytes, bytes_per_s):
    batches = run_to_end(Engine(SimSettings(preset=preset)), request("a", 16))
    assert batches[1].decode_s == pytest.approx(weight_bytes / bytes_per_s / 0.55, rel=0.02)
