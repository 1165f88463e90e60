"""Reading engines, gateways and GPUs, and what their counters add up to."""

import os
import socket
import subprocess
import threading
import time
import urllib.request
from contextlib import suppress

import numpy as np
import pytest
from support.command import COMMAND, FIXTURES, TINY, lines, run
from support.stack import free_port
from support.streams import recorded

from loadgen.analysis.fleet.counters import ComponentMetrics, accumulate
from loadgen.analysis.gpu.energy import energy
from loadgen.analysis.window import Window
from loadgen.config.settings import Settings
from loadgen.preflight.sources import named_telemetry
from loadgen.store.records import Unknown
from loadgen.telemetry.prometheus import parse


def unit(kind="engine", **series):
    return ComponentMetrics(
        "it", kind, "0", {k: (np.arange(len(v), dtype=float), np.array(v, float)) for k, v in series.items()}
    )


def test_a_reset_is_counted_from_zero():
    assert unit(requests=[100, 150, 10, 40]).increase("requests") == 90
    assert accumulate(np.array([100, 150, 10, 40])).resets == 1


@pytest.mark.parametrize("readings", [[100, 7, 110, 9], [100, 7, 110]])
def test_a_counter_that_goes_up_and_down_is_not_summed(readings):
    assert "up and down" in unit(requests=readings).increase("requests").reason


def test_samples_that_stop_early_give_no_figure():
    assert isinstance(unit(requests=[1, 2, 3]).increase("requests", 0, 10), Unknown)


def test_old_and_new_names_count_once_and_neither_is_missing():
    new, old = "vllm:prefix_cache_hits_total 5\n", "vllm:gpu_prefix_cache_hits_total 5\n"
    assert [parse(page)[0].values for page in (new, old, old + new)] == [{"cache_hits": 5}] * 3
    assert parse("vllm:num_requests_running 1\nvllm:prompt_tokens_total NaN\n")[0].values == {"running": 1}


@pytest.mark.parametrize(
    ("server", "kind", "expected"),
    [
        (
            "vllm-0.28.0",
            "engine",
            {"prompt_tokens", "cache_hits", "kv_usage", "queue_s", "prefill_s", "decode_s", "steps"},
        ),
        (
            "vllm-0.32.0",
            "engine",
            {"prompt_tokens", "cache_hits", "kv_usage", "queue_s", "prefill_s", "decode_s", "steps"},
        ),
        ("llamacpp-b9222", "engine", {"computed_tokens", "output_tokens", "prefill_s", "decode_s", "running"}),
        ("litellm-1.108.22", "gateway", {"requests", "prompt_tokens", "output_tokens", "overhead_s"}),
    ],
)
def test_recorded_pages(server, kind, expected):
    (reading,) = parse(recorded(FIXTURES / "captures" / server / "metrics_after.response.http")[2].decode())
    assert reading.kind == kind and reading.values.keys() >= expected and reading.values["output_tokens"] > 100
    assert "hashed_api_key" not in repr(reading)


def test_dcgm_units_blanks_and_shared_gpus():
    page = "".join(f'DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION{{UUID="GPU-a",pod="{pod}"}} 5000\n' for pod in "ab")
    page += 'DCGM_FI_DEV_FB_USED{UUID="GPU-a"} 2\nDCGM_FI_DEV_POWER_USAGE{UUID="GPU-a"} 140737488355328\n'
    assert [reading.values for reading in parse(page)] == [{"energy_j": 5, "memory_bytes": 2 << 20}]


def test_power_is_integrated_only_without_a_counter():
    window = Window(0, 10, 10)
    integrated = energy([unit("gpu", power_w=[200] * 11)], window)
    counted = energy([unit("gpu", power_w=[200] * 11, energy_j=range(0, 1100, 100))], window)
    assert [(e["joules"], e["method"]) for e in (integrated, counted)] == [(2000, "integrated"), (1000, "counter")]


def test_a_counter_that_the_exporter_refreshes_slowly_is_read_at_its_steps():
    stale = unit("gpu", energy_j=[100 * (second // 30 * 30) for second in range(200)])
    assert energy([stale], Window(40, 140, 140))["mean_watts"] == pytest.approx(100)


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", folder / "libnvidia-ml.so.1", FIXTURES / "nvml.c"], check=True)
    return os.environ | {"LD_LIBRARY_PATH": str(folder)}


BRIEF = (*TINY, "--duration", "2s", "--sample-interval", "100ms")


def test_real_pynvml_reads_every_field(serve, driver):
    result = run(*BRIEF, "--target", serve().url, "--gpu", "nvml", env=driver)
    sample = lines(result.folder / "samples.jsonl")[0]
    assert sample["values"].pop("energy_j") > 0 and sample["info"]["driver"] == "0.0-stand-in"
    assert sample["values"] == {
        "power_w": 200,
        "memory_bytes": 72 << 30,
        "utilisation": 0.97,
        "sm_clock_mhz": 1980,
        "memory_clock_mhz": 2619,
        "temperature_c": 61,
        "throttle_reasons": 4,
        "power_limit_w": 700,
    }
    assert result.summary["energy"]["joules"] == pytest.approx(2 * 200 * 2, rel=0.03)
    assert not result.summary["warnings"]


def test_refused_fields_cost_one_warning_each(serve, driver):
    environment = driver | {"NVML_REFUSE": "energy,memory", "NVML_THROTTLE": "0x40"}
    result = run(*BRIEF, "--target", serve().url, "--gpu", "nvml:1", env=environment)
    assert (result.summary["energy"]["joules"], result.summary["energy"]["method"]) == (
        pytest.approx(400),
        "integrated",
    )
    assert [result.warned(text) for text in ("refused energy_j", "refused memory_bytes", "thermal")] == [1, 1, 1]
    assert result.status == 0 and "integrated" in result.stdout


def test_dead_hanging_and_jumping_sources_cost_warnings_and_never_the_run(serve):
    readings = iter([100, 7, 110, 9] * 100)
    server = serve()
    server.pages |= {
        "/hang": lambda: str(server.stopping.wait(60)),
        "/jump": lambda: f"vllm:prompt_tokens_total {next(readings)}",
    }
    sources = [f"http://127.0.0.1:{free_port()}", f"{server.url}/hang", f"{server.url}/jump"]
    result = run(*BRIEF, "--target", server.url, "--gpu", "nvml:63", *(f"--metrics={url}" for url in sources))
    assert result.status == 0 and result.warned("Telemetry from") == 3 and result.warned("unreliable") == 1
    assert result.summary["energy"]["joules"] is None


def test_other_traffic_is_named_before_and_after(fleet):
    url = fleet()
    body = b'{"model":"sim","messages":[{"role":"user","content":"a"}],"max_tokens":5000,"ignore_eos":true}'

    def intrude():
        with suppress(Exception):
            urllib.request.urlopen(f"{url}/v1/chat/completions", body).read()

    threading.Thread(target=intrude, daemon=True).start()
    time.sleep(0.2)
    result = run(*BRIEF, "--users", 1, "--target", url)
    assert "Other traffic" in result.stderr and result.warned("Other traffic") == 2


SGLANG = """
sglang:num_running_reqs{model_name="m",tp_rank="0",pp_rank="0",priority=""} 3
sglang:num_running_reqs{model_name="m",tp_rank="0",pp_rank="0",priority="1"} 3
sglang:num_running_reqs{model_name="m",tp_rank="1",pp_rank="0",priority=""} 3
sglang:token_usage{model_name="m",tp_rank="0",pp_rank="0"} 0.25
sglang:page_size{model_name="m",tp_rank="0",pp_rank="0"} 64
sglang:prompt_tokens_total{model_name="m",is_streaming="true"} 900
sglang:prompt_tokens_total{model_name="m",is_streaming="false"} 100
sglang:cached_tokens_total{model_name="m",cache_source="device"} 500
sglang:cached_tokens_total{model_name="m",cache_source="host"} 200
"""


def test_sglang_series_are_counted_once():
    (engine,) = parse(SGLANG)
    expected = {"running": 3, "kv_usage": 0.25, "prompt_tokens": 1000, "cache_queries": 1000, "cache_hits": 700}
    assert engine.values.items() >= expected.items() and engine.info["settings"] == {"block_size": "64"}


def test_dcgm_series_are_chosen_by_pod_or_gpu():
    pods = ["vllm-0", "vllm-1", "training"]
    page = "".join(f'DCGM_FI_DEV_POWER_USAGE{{gpu="{n}",pod="{pod}"}} 1\n' for n, pod in enumerate(pods))
    for labels, chosen in (("pod=vllm-*", ["0", "1"]), ("gpu=1,2&pod=vllm-*", ["1"])):
        (source,) = named_telemetry(Settings(gpu=[f"http://127.0.0.1:9400#{labels}"])).sources
        assert [reading.unit for reading in parse(page, source.only)] == chosen


def test_a_headless_service_is_resolved_to_its_pods(monkeypatch):
    found = [(socket.AF_INET, 1, 6, "", (f"127.0.0.{n}", 8000)) for n in (3, 2, 3)]
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: [*found, (socket.AF_INET6, 1, 6, "", ("::1", 8000))])
    sources = named_telemetry(Settings(metrics=["dns+http://vllm.test:8000"])).sources
    assert [source.name for source in sources] == ["http://127.0.0.2:8000/metrics", "http://127.0.0.3:8000/metrics"]


def test_the_exporter_gives_a_remote_run_the_same_readings(serve, driver):
    command = [*COMMAND, "gpu-exporter", "--listen", "127.0.0.1:0"]
    with subprocess.Popen(
        command, env=driver | {"NVML_REFUSE": "memory"}, stdout=subprocess.PIPE, text=True
    ) as exporter:
        try:
            url = exporter.stdout.readline().split()[-1]
            result = run(*BRIEF, "--target", serve().url, "--gpu", f"{url}#gpu=1")
        finally:
            exporter.terminate()
    (gpu,) = result.summary["gpus"]
    assert (gpu["unit"], gpu["info"]["driver"], gpu["utilisation"]["max"]) == ("GPU-stand-in-1", "0.0-stand-in", 0.97)
    assert "memory_bytes" not in gpu and result.summary["energy"]["mean_watts"] == pytest.approx(200, rel=0.05)
    assert exporter.returncode == 0
