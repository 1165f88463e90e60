"""`make gpu-check` from start to end on a CPU, from wheels, with only loopback, and with the stand-in NVML."""

import os
import subprocess
import zipfile
from pathlib import Path

import pytest
from support.command import ROOT

from gpu_check.comparison import compare_stage
from gpu_check.folder import read_check
from gpu_check.stages import Stage
from gpu_check.table import LONG_TOKENS, MOST_TIME_ERROR

pytestmark = pytest.mark.slow
STACK = Path(os.environ.get("STACK", "~/.cache/loadgen-stack")).expanduser()
WITH_TORCH = next(STACK.glob("envs/vllm-*/bin/python"), None)


@pytest.mark.skipif(not WITH_TORCH, reason="needs the PyTorch of runners/stack/install.sh vllm")
def test_rehearsal(with_driver, tmp_path):
    out = tmp_path / "out"
    wheels = f"WHEELS={tmp_path / 'wheels'}"
    subprocess.run(["make", "-C", ROOT, "gpu-check-wheels", wheels, "FOR_PYTHON=3.11"], check=True)
    offline = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    values = ["DEVICE=cpu", f"PYTHON={WITH_TORCH}", wheels, f"OUT={out}", "ARGS=--nvml 1"]
    subprocess.run([*offline, "make", "-C", ROOT, "gpu-check", *values], env=with_driver)

    check = read_check(out)
    loads = {stage: compare_stage(out, check, stage) for stage in Stage if stage is not Stage.FIT}
    assert [stage.failure for stage in check.stages.values()] == [None] * len(Stage)
    for load in loads.values():
        assert isinstance(load.time_error, float), load.time_error
        assert abs(load.time_error) <= MOST_TIME_ERROR
        assert load.energy.counted_j == pytest.approx(200 * load.time.wall_s, rel=0.01)
    assert loads[Stage.LONG_CONTEXT].median_prompt_tokens >= LONG_TOKENS
    assert loads[Stage.LONG_CONTEXT].predicted.latency.ttft_s.p50 > 0
    for file in out.glob("*.zip"):
        with zipfile.ZipFile(file) as archive:
            stored = b"".join(map(archive.read, archive.namelist()))
        assert not any(word.encode() in stored for word in (str(ROOT), "/tmp/", "GPU-stand-in"))
