"""The NVML sampler against real GPU work: `pytest -m gpu`, on a machine with an NVIDIA GPU and PyTorch."""

import time

import pytest

from loadgen.analysis.fleet.counters import units
from loadgen.analysis.gpu.energy import energy
from loadgen.analysis.window import Window
from loadgen.store.job import Clock
from loadgen.telemetry.sampler import Watcher

pytestmark = pytest.mark.gpu
PHASE_S = 8


def test_the_counter_and_the_power_readings_agree_and_follow_the_load():
    torch = pytest.importorskip("torch")
    layer = torch.nn.TransformerEncoderLayer(4096, 32, 14336, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, 4).to("cuda", torch.bfloat16).eval()
    prompt = torch.randn(1, 4096, 4096, device="cuda", dtype=torch.bfloat16)
    samples, clock = [], Clock(time.time())
    watcher = Watcher({"name": "nvml", "indexes": None}, clock, 0.1, samples.extend)
    watcher.start()
    time.sleep(PHASE_S)
    with torch.inference_mode():
        while clock() < 2 * PHASE_S + 1:
            model(prompt)
            torch.cuda.synchronize()
    watcher.stop.set()
    watcher.join()

    idle, busy = Window(2, PHASE_S, PHASE_S), Window(PHASE_S + 3, 2 * PHASE_S, 2 * PHASE_S)
    gpu = max(units(samples), key=lambda unit: unit.mean("power_w", busy.start_s, busy.end_s))
    counted, resting = (energy([gpu], window) for window in (busy, idle))
    assert not gpu.refused and counted["method"] == "counter"
    assert counted["mean_watts"] == pytest.approx(gpu.mean("power_w", busy.start_s, busy.end_s), rel=0.1)
    assert 1.5 * resting["mean_watts"] < counted["mean_watts"] < 1.1 * gpu.peak("power_limit_w", 0, busy.end_s)
    assert gpu.mean("utilisation", busy.start_s, busy.end_s) > 0.8
