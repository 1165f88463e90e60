"""Whole runs, with a real master and its workers, against scripted servers that misbehave."""

import socket
import ssl
import struct
import threading
import time
import urllib.request
from pathlib import Path

import pytest
import trustme
from support.command import TINY, ended, lines, run, until
from support.mock import count_tokens
from support.stack import free_port

from loadgen.drive.connection import STALE_WITHIN_S

SMOKE = ("smoke", "--max-idle", 0)


def events(name):
    return [event for event in lines(Path("out/events.jsonl")) if event["event"] == name]


def test_every_request_has_a_line_and_carries_our_tag(serve):
    server = serve()
    result = run(*SMOKE, "--target", server.url, "--sessions", 3, "--users", 2, "--tag", "trial")
    summary = result.summary
    assert len(result.records) == len(server.posts)
    assert {headers["x-litellm-tags"] for _, headers, _ in server.load} == {"trial"}
    assert len(events("ran_out")) == 1
    assert summary["calls"]["failed"] == 0
    assert not summary["simulated"]
    assert not result.warned("off plan")
    assert summary["energy"]["joules"] is None
    assert summary["cache"]["stickiness"] is None
    assert "names the replica" in summary["missing"]["cache.stickiness"]


def test_calls_that_never_end_are_cancelled_after_the_drain(serve):
    server = serve(lambda exchange: exchange.server.stopping.wait())
    result = run(*TINY, "--target", server.url, "--sessions", 2, "--users", 2, "--duration", 0.5, "--drain", 0.3)
    (window,) = events("window")
    assert result.status == 3
    assert len(result.calls) >= len(server.load)
    assert all(call["outcome"] == "cancelled" for call in result.calls)
    assert all(call["start_s"] + call["duration_s"] >= window["end_s"] + 0.3 for call in result.calls)
    assert not events("stopped")


def test_a_server_that_resets_and_streams_without_end_loses_no_record(serve):
    def answer(exchange):
        if exchange.number == 3:
            exchange.begin()
            while not exchange.server.stopping.is_set():
                exchange.write(b'data: {"choices":[{"delta":{"content":"%b"}}]}\n\n' % (b"a" * 100_000))
        elif 10 <= exchange.number < 14:
            if exchange.number % 2:
                exchange.begin()
            else:
                time.sleep(STALE_WITHIN_S + 0.05)  # or it would be sent again
            exchange.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))  # a reset
            exchange.close_connection = True
        else:
            exchange.answer()

    server = serve(answer)
    result = run(*TINY, "--target", server.url, "--sessions", 24, "--users", 4)
    failures = {outcome: failure["count"] for outcome, failure in result.summary["calls"]["failures"].items()}
    assert failures == {"bad_response": 1, "connection_lost": 4}
    assert len(result.calls) == len(server.load) == 24


def test_a_run_whose_calls_all_fail_stops_early_with_the_servers_words(serve):
    server = serve(lambda exchange: exchange.refuse(500, "CUDA out of memory"))
    result = run(*TINY, "--target", server.url, "--users", 10, "--duration", "10m")
    assert result.status == 3
    assert "CUDA out of memory" in result.stdout
    assert result.summary["ttft_s"]["count"] == 0


def test_the_token_budget_is_never_passed(serve):
    result = run(*TINY, "--target", serve().url, "--duration", "10m", "--token-budget", "5k", "--workers", 2)
    load = [call for call in result.records if call["phase"] != "probe"]
    assert 2000 < sum(call["planned_prompt_tokens"] + call["planned_output_tokens"] for call in load) <= 5000
    assert result.status == 3
    assert "token budget" in result.stdout


def test_without_a_known_window_a_refusal_for_length_stops_the_run(serve):
    server = serve(lambda exchange: exchange.refuse(400, "maximum context length is 90 tokens"), window=None)
    result = run(*TINY, "--target", server.url, "--users", 1, "--duration", "10m")
    assert result.status == 3
    assert "--context-window" in result.stdout


def test_a_workers_stall_is_recorded_and_live_metrics_are_served(serve, start):
    may_end = threading.Event()

    def hold_the_second_call(exchange):
        if exchange.number == 1:
            may_end.wait()
        exchange.answer()

    def metrics_page():
        return urllib.request.urlopen(f"http://{address}/metrics").read().decode()

    def longest_lag_s():
        whole_lines, _, _ = Path("out/events.jsonl").read_text().rpartition("\n")
        Path("so_far.jsonl").write_text(whole_lines)
        return max(event.get("max_lag_s") or 0 for event in lines(Path("so_far.jsonl")))

    server = serve(hold_the_second_call)
    address = f"127.0.0.1:{free_port()}"
    load = ("--sessions", 2, "--users", 1)
    command = start("run", *TINY, "--target", server.url, *load, "--prometheus", address, "--out", "out")
    until(lambda: len(server.load) == 2, 90)
    (worker,) = [child for child in command.children() if "loadgen.drive.worker" in child.cmdline()]
    worker.suspend()
    time.sleep(0.4)
    worker.resume()
    until(lambda: longest_lag_s() > 0.2)
    until(lambda: 'loadgen_calls_total{outcome="ok",simulated="false",workload="fixed"} 1.0' in metrics_page())
    assert "loadgen_ttft_seconds_bucket" in metrics_page()
    may_end.set()
    assert len(ended(command).calls) == 2
    stalled = max(events("client"), key=lambda reading: reading["max_lag_s"] or 0)
    assert 0 <= stalled["mean_lag_s"] <= stalled["max_lag_s"]
    assert stalled["stalled_s"] > 0.2


def test_a_tokenizer_that_splits_our_words_is_corrected_for(serve):
    def answer(exchange):
        exchange.answer(prompt_tokens=round(1.3 * count_tokens(exchange.body)) + 200)

    result = run("fixed", "--set", "output_tokens=2", "--target", serve(answer, answer).url, "--sessions", 1)
    assert result.calls[0]["prompt_tokens"] == pytest.approx(1000, abs=5)


def test_an_alternating_replica_header_means_no_affinity(serve):
    def answer(exchange):
        exchange.answer(headers={"x-pod": "ab"[exchange.number % 2]})

    server = serve(answer, session_header="x-session-id")
    names = ("--session-header", "X-Session-Id", "--replica-header", "x-pod")
    result = run(*SMOKE, "--target", server.url, "--sessions", 2, "--users", 1, "--set", "subagents=null", *names)
    assert len({headers["x-session-id"] for _, headers, _ in server.load}) == 2
    assert result.summary["cache"]["stickiness"] == 0
    assert result.warned("affinity is not in effect")


def test_fields_that_the_server_refuses_are_left_out(serve):
    accepted = {"model", "messages", "stream", "stream_options", "max_completion_tokens", "tools"}

    def picky(exchange):
        if extra := exchange.body.keys() - accepted:
            exchange.refuse(400, "use max_completion_tokens" if "max_tokens" in extra else "unknown field")
        elif any(len(message.get("tool_calls", [])) > 1 for message in exchange.body["messages"]):
            exchange.refuse(400, "one tool call at a time")
        else:
            exchange.answer()

    result = run(*SMOKE, "--target", serve(picky, picky).url, "--sessions", 4)
    assert {call["outcome"] for call in result.calls} == {"ok"}


@pytest.mark.parametrize(("flags", "turned_off"), [((), True), (("--gateway-features",), False)])
def test_a_gateways_cache_retries_and_fallbacks_are_turned_off(serve, flags, turned_off):
    server = serve(extra_headers={"x-litellm-version": "1"})
    run(*TINY, "--target", server.url, "--sessions", 1, *flags)
    ((body, headers, _),) = server.load
    assert ("disable_fallbacks" in body) == turned_off
    assert ("cache" in body) == turned_off
    assert (headers["x-litellm-num-retries"] == "0") == turned_off


def test_tls_with_a_private_ca_and_large_bodies(serve):
    authority = trustme.CA()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path("ca.pem")
    server = serve(tls=context, window=2_000_000)
    flags = (*TINY, "--set", "prompt_tokens=1M", "--target", server.url, "--users", 1, "--sessions", 3)
    refused = run(*flags)
    assert refused.status == 2
    assert "--ca-file" in refused.stderr
    assert [call["prompt_tokens"] for call in run(*flags, "--ca-file", "ca.pem").calls] == [1_000_000] * 3
    assert len({address for *_, address in server.load}) == 1


KEY = "hunter2-planted"
QUERY_KEY = "query-planted"
METRICS_PASSWORD = "password-planted"


@pytest.mark.parametrize(
    ("variable", "flags"),
    [
        pytest.param("OPENAI_API_KEY", [], id="environment"),
        pytest.param("MY_KEY", ["--api-key", KEY], id="flag"),
        pytest.param("MY_KEY", ["--header", f"Authorization: Bearer {KEY}"], id="header"),
        pytest.param("MY_KEY", ["--config", "c.yaml"], id="config"),
    ],
)
def test_secrets_are_sent_on_every_request_and_kept_nowhere(serve, monkeypatch, variable, flags):
    def echo_the_second_call(exchange):
        if exchange.number == 1:
            prompt = exchange.body["messages"][1]["content"][:200]
            exchange.refuse(400, f"{exchange.path} {exchange.headers['authorization']} {prompt}")
        else:
            exchange.answer()

    monkeypatch.setenv(variable, KEY)
    Path("c.yaml").write_text("api_key: ${MY_KEY}")
    server = serve(echo_the_second_call, key=KEY)
    elsewhere = serve()
    metrics = elsewhere.url.replace("//", f"//me:{METRICS_PASSWORD}@")
    result = run(*TINY, "--target", f"{server.url}/v1?key={QUERY_KEY}", "--sessions", 3, "--metrics", metrics, *flags)

    assert all(QUERY_KEY in path and KEY in headers["authorization"] for path, headers in server.requests)
    assert elsewhere.requests
    assert not any(KEY in str(headers) for _, headers in elsewhere.requests)
    files = "".join(file.read_text(errors="replace") for file in result.folder.iterdir())
    stored = result.stdout + result.stderr + files
    echoed_body, _, _ = server.load[1]
    some_of_the_prompt = " ".join(echoed_body["messages"][1]["content"].split()[3:9])
    assert "[prompt]" in stored
    assert not [secret for secret in (KEY, QUERY_KEY, METRICS_PASSWORD, some_of_the_prompt) if secret in stored]
