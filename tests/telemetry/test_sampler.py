import threading
import urllib.request
from contextlib import suppress
from itertools import cycle
from pathlib import Path

from support.command import TINY, run, until

from loadgen.net.endpoint import Endpoint
from loadgen.store.samples import FailedSample
from loadgen.telemetry.prometheus import scrape
from loadgen.telemetry.sampler import SourceSampler
from loadgen.telemetry.sampling_order import SourceToSample

ONE_CALL = (*TINY, "--sessions", 1, "--sample-interval", "100ms")


def sampler_of(url):
    source = SourceToSample("page", Endpoint.parse(url, "--metrics"))
    return SourceSampler(source, clock=lambda: 7.0, interval_s=1, write=lambda samples: None)


def test_what_does_not_change_is_stored_once(serve):
    start_times = iter([1, 1, 2])
    page = "vllm:num_requests_running 3\nprocess_start_time_seconds {}\n"
    server = serve(pages={"/metrics": lambda: page.format(next(start_times))})
    sampler = sampler_of(f"{server.url}/metrics")
    first, same, restarted = (sampler.take_samples()[0] for _ in range(3))
    assert first.info.started == 1
    assert same.stored_form() == {"at_s": 7, "source": "page", "kind": "engine", "unit": "0", "values": {"running": 3}}
    assert restarted.info.started == 2


def test_a_page_that_fails_gives_its_reason(serve):
    assert sampler_of(f"{serve().url}/absent").take_samples() == [FailedSample(7.0, "page", "HTTP 404")]


def test_dead_hanging_and_jumping_sources_cost_warnings_and_never_the_run(serve, closed_address, with_driver):
    def answer_once_sampled(exchange):
        until(lambda: Path("out/samples.jsonl").read_text().count("/jump") >= 4)
        exchange.answer()

    readings = cycle([100, 7, 110, 9])
    server = serve(answer_once_sampled)
    server.pages["/hang"] = lambda: str(server.stopping.wait(120))
    server.pages["/jump"] = lambda: f"vllm:prompt_tokens_total {next(readings)}"
    pages = [f"--metrics={url}" for url in (f"http://{closed_address}", f"{server.url}/hang", f"{server.url}/jump")]
    result = run(*ONE_CALL, "--target", server.url, "--gpu", "nvml:63", *pages, env=with_driver)
    assert result.summary["complete"]
    assert result.summary["calls"]["ok"] == 1
    assert result.warned("Telemetry from") == 3
    assert result.warned("unreliable") == 1
    assert result.summary["energy"]["joules"] is None


def test_other_traffic_is_named_before_and_after(fleet):
    url = fleet(replicas=1)
    body = b'{"model":"sim","messages":[{"role":"user","content":"a"}],"max_tokens":200000,"ignore_eos":true}'

    def send_an_endless_call():
        with suppress(Exception):
            urllib.request.urlopen(f"{url}/v1/chat/completions", body).read()

    threading.Thread(target=send_an_endless_call, daemon=True).start()
    until(lambda: scrape(Endpoint.parse(f"{url}/metrics", "--metrics"))[0].values["running"])
    result = run(*ONE_CALL, "--target", url)
    assert "Other traffic" in result.stderr
    assert result.warned("Other traffic") == 2
