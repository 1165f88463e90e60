"""The NVML sampler against real GPU work: `pytest -m gpu`, on a machine with an NVIDIA GPU and PyTorch."""

import time

import pytest

from loadgen.analysis.fleet.metrics import gather_components
from loadgen.analysis.gpu.energy import mean_power
from loadgen.analysis.window import Window
from loadgen.store.job import Clock
from loadgen.telemetry.sampler import SourceSampler
from loadgen.telemetry.sampling_order import SourceToSample

pytestmark = pytest.mark.gpu
PHASE_S = 8


def test_the_counter_and_the_power_readings_agree_and_follow_the_load():
    torch = pytest.importorskip("torch")
    layer = torch.nn.TransformerEncoderLayer(4096, 32, 14336, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, 4).to("cuda", torch.bfloat16).eval()
    prompt = torch.randn(1, 4096, 4096, device="cuda", dtype=torch.bfloat16)
    samples = []
    clock = Clock(time.time())
    sampler = SourceSampler(SourceToSample("nvml"), clock, 0.1, samples.extend)
    sampler.start()
    time.sleep(PHASE_S)
    with torch.inference_mode():
        while clock() < 2 * PHASE_S + 1:
            model(prompt)
            torch.cuda.synchronize()
    sampler.stop.set()
    sampler.join()

    idle = Window(2, PHASE_S, PHASE_S)
    busy = Window(PHASE_S + 3, 2 * PHASE_S, 2 * PHASE_S)
    gpu = max(gather_components(samples), key=lambda gpu: gpu.mean("power_w", busy.start_s, busy.end_s))
    working = mean_power([gpu], busy)
    resting = mean_power([gpu], idle)
    assert not gpu.refused
    assert working.method == "counter"
    assert working.watts == pytest.approx(gpu.mean("power_w", busy.start_s, busy.end_s), rel=0.1)
    assert 1.5 * resting.watts < working.watts < 1.1 * gpu.peak("power_limit_w", 0, busy.end_s)
    assert gpu.mean("utilisation", busy.start_s, busy.end_s) > 0.8
