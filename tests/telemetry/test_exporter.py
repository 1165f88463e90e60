import subprocess

from support.command import COMMAND

from loadgen.net.endpoint import Endpoint
from loadgen.telemetry.prometheus import scrape


def test_the_exporter_gives_a_remote_run_the_same_readings(with_driver):
    command = [*COMMAND, "gpu-exporter", "--listen", "127.0.0.1:0"]
    environment = with_driver | {"NVML_REFUSE": "memory"}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as exporter:
        try:
            url = exporter.stdout.readline().split()[-1]
            (gpu,) = scrape(Endpoint.parse(url, "--gpu"), only={"gpu": ["1"]}, timeout_s=60)
        finally:
            exporter.terminate()
    assert exporter.returncode == 0
    assert gpu.component == "GPU-stand-in-1"
    assert gpu.info.driver == "0.0-stand-in"
    assert gpu.values["utilisation"] == 0.97
    assert gpu.values["power_w"] == 200
    assert gpu.values["energy_j"] > 0
    assert "memory_bytes" not in gpu.values
