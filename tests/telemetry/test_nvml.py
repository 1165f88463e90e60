"""The real pynvml over a stand-in for NVIDIA's library, which a process finds only as it starts."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from support.synthetic import Synthetic

from loadgen.store.samples import Sample
from loadgen.store.warnings import WarningKind

READ_GPUS = """
import json
from loadgen.store.records import to_json
from loadgen.telemetry.nvml import LocalGpus
print(json.dumps(to_json(LocalGpus({indexes}).read())))
"""


def read_gpus(environment, indexes=None):
    command = [sys.executable, "-c", READ_GPUS.format(indexes=indexes)]
    return json.loads(subprocess.check_output(command, env=environment))


def summary_of_steady(gpus):
    """Of ten seconds in which these GPUs keep their readings, and any energy counter follows the power."""
    run = Synthetic(duration_s=10).add_calls(20)
    run.run_json["sources"] = [{"name": "nvml", "flag": "gpu"}]
    for at_s in range(-1, 12):
        for gpu in gpus:
            values = dict(gpu["values"])
            if "energy_j" in values:
                values["energy_j"] += at_s * values["power_w"]
            line = Sample(at_s, "nvml", gpu["kind"], gpu["component"], values, refused=gpu["refused"]).stored_form()
            run.samples.append(line | {"info": gpu["info"]})
    return run.analyse(Path("run")).figures


def test_real_pynvml_reads_every_field(with_driver):
    gpus = read_gpus(with_driver)
    summary = summary_of_steady(gpus)
    assert summary.energy.joules == pytest.approx(2 * 200 * 10)
    assert summary.warnings == []
    assert gpus[0]["info"] == {"name": "Stand-in GPU", "driver": "0.0-stand-in", "index": "0"}
    assert gpus[0]["values"].pop("energy_j") > 0
    assert gpus[0]["values"] == {
        "power_w": 200,
        "memory_bytes": 72 << 30,
        "utilisation": 0.97,
        "sm_clock_mhz": 1980,
        "memory_clock_mhz": 2619,
        "temperature_c": 61,
        "throttle_reasons": 4,
        "power_limit_w": 700,
    }


def test_refused_fields_cost_one_warning_each(with_driver):
    (gpu,) = read_gpus(with_driver | {"NVML_REFUSE": "energy,memory", "NVML_THROTTLE": "0x40"}, indexes=[1])
    assert gpu["refused"].keys() == {"energy_j", "memory_bytes"}
    summary = summary_of_steady([gpu])
    assert summary.valid
    assert summary.energy.joules == pytest.approx(200 * 10)
    assert summary.energy.method == "integrated"
    kinds = [warning.kind for warning in summary.warnings]
    assert kinds == [WarningKind.NVML_REFUSED, WarningKind.NVML_REFUSED, WarningKind.GPU_THROTTLED]
    assert "thermal" in summary.warnings[-1].message
