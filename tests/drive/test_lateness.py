"""A client that cannot keep up says so, and one that can does not."""

import json
import threading
import time
import urllib.request
from pathlib import Path

import pytest
from support.command import TINY, ended, lines, loadgen, measuring, run, until
from support.mock import chunk
from support.stack import free_port


def worker_of(master):
    (worker,) = [child for child in master.children() if "loadgen.drive.worker" in child.cmdline()]
    return worker


@pytest.mark.parametrize("at_once", [1, 2])
def test_chunks_in_lumps_are_our_fault_only_if_our_loop_was_late(serve, at_once):
    def answer(exchange):
        exchange.begin()
        for _ in range(4 // at_once):
            time.sleep(0.06)
            exchange.write(chunk({"content": " a"}) * at_once)
        exchange.end(4)

    result = run(*TINY, "--target", serve(answer).url, "--users", 1, "--warmup", 0, "--duration", 2)
    events = lines(Path("out/events.jsonl"))
    beats = [event for event in events if event["event"] == "client"]
    assert beats and all(0 <= beat.pop("mean_lag_s") <= beat["max_lag_s"] for beat in beats)
    for lag_s in (None, 0.03):  # older runs did not record it
        for beat in beats:
            beat |= {"stalled_s": 0} | ({"mean_lag_s": lag_s} if lag_s else {})
        Path("out/events.jsonl").write_text("".join(json.dumps(event) + "\n" for event in events))
        loadgen("report", "out")
        assert result.summary["client"]["usual_loop_lag_s"] == lag_s
        assert ("usually ran 30 ms late" in str(result.summary["invalid_reasons"])) == bool(lag_s and at_once > 1)


def test_one_short_freeze_that_spoils_first_tokens_makes_the_run_invalid(serve, start):
    frozen = threading.Event()
    server = serve(lambda exchange: frozen.wait(20) and exchange.answer(40, gap_s=0.01))
    master = start("run", *TINY, "--target", server.url, "--users", 12, "--warmup", 0, "--duration", 8, "--out", "out")
    until(lambda: len(server.load) >= 12)
    (worker := worker_of(master)).suspend()
    frozen.set()
    time.sleep(0.3)
    worker.resume()
    result = ended(master)
    assert result.status == 3 and "overstates 12 TTFTs" in result.summary["invalid_reasons"][0]


def test_a_starved_client_marks_its_run_invalid_and_its_live_metrics_are_served(serve, start):
    address = f"127.0.0.1:{free_port()}"
    master = start(
        "run", *TINY, "--target", serve().url, "--duration", 4, "--users", 2, "--prometheus", address, "--out", "out"
    )
    until(measuring)
    worker = worker_of(master)
    for _ in range(5):
        worker.suspend()
        time.sleep(0.3)
        worker.resume()
        time.sleep(0.1)
    page = urllib.request.urlopen(f"http://{address}/metrics").read().decode()
    assert (
        'loadgen_calls_total{outcome="ok",simulated="false",workload="fixed"}' in page
        and "loadgen_ttft_seconds_bucket" in page
    )
    result = ended(master)
    assert result.status == 3 and "It needs about 2 workers" in result.summary["invalid_reasons"][0]
