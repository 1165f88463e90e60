"""Whole runs against scripted servers that misbehave."""

import ssl
import threading
import time

import pytest
import trustme
from support.command import TINY, run
from support.mock import chunk, count_tokens


def test_every_request_has_a_line_and_carries_our_tag(serve):
    server = serve()
    result = run("smoke", "--target", server.url, "--duration", "1500ms", "--tag", "trial")
    assert len(result.records) == len(server.posts) and result.summary["calls"]["failed"] == 0
    assert {headers["x-litellm-tags"] for _, headers, _ in server.load} == {"trial"}
    assert any(message["content"].startswith(" said") for body, *_ in server.load for message in body["messages"])
    assert not result.summary["simulated"] and not result.warned("off plan")
    assert result.summary["cache"]["stickiness"] is None and result.summary["energy"]["joules"] is None
    assert "names the replica" in result.summary["missing"]["cache.stickiness"]


def test_times_are_taken_from_the_wire(serve):
    def slow(call):
        call.begin()
        call.write(chunk({"role": "assistant", "content": ""}))
        for pause_s in (0.3, 0.1, 0.1):
            time.sleep(pause_s)
            call.write(chunk({"content": "a"}))
        time.sleep(0.3)
        call.end(3)

    (call,) = run(*TINY, "--target", serve(slow).url, "--sessions", 1).calls
    assert call["first_chunk_s"] < 0.3 <= call["ttft_s"]
    assert call["ttft_s"] + 2 * call["tpot_s"] <= call["duration_s"] - 0.25
    assert call["tpot_s"] > 0.09 and call["chunks"] == 3


def test_lengths_off_plan_are_counted_as_given_with_a_warning(serve):
    server = serve(lambda call: call.answer(12, prompt_tokens=4400))
    result = run(
        "fixed", "--set", "prompt_tokens=4000", "--set", "output_tokens=200", "--target", server.url, "--sessions", 2
    )
    call = result.calls[0]
    assert (call["planned_output_tokens"], call["output_tokens"]) == (200, 12)
    assert (call["planned_prompt_tokens"], call["prompt_tokens"]) == (4000, 4400)
    assert result.warned("off plan") == 2 and result.summary["valid"]


def test_a_tokenizer_that_splits_our_words_is_corrected_for(serve):
    def answer(call):
        call.answer(prompt_tokens=round(1.3 * count_tokens(call.body)) + 200)

    result = run("fixed", "--set", "output_tokens=2", "--target", serve(answer, answer).url, "--sessions", 1)
    assert result.calls[0]["prompt_tokens"] == pytest.approx(1000, abs=5)


def test_250_requests_can_be_open_at_once(serve):
    everyone = threading.Barrier(250, timeout=30)
    server = serve(lambda call: (everyone.wait(), call.answer()))
    assert run(*TINY, "--target", server.url, "--users", 250, "--sessions", 250).summary["calls"]["ok"] == 250


def test_connections_are_kept_and_an_idle_close_is_no_failure(serve):
    def sometimes_closing(call):
        call.answer()
        if call.number % 30 == 29:
            call.hang_up()

    server = serve(sometimes_closing)
    changes = ["turns=1", "calls_per_turn=20", "subagents=null", "tool_time=0", "tool_result_tokens=50"]
    result = run("smoke", *(f"--set={change}" for change in changes), "--target", server.url, "--sessions", 4)
    connections = len({address for *_, address in server.load})
    assert result.summary["calls"]["ok"] == 80 and 4 < connections <= 6
    assert sum(call["connect_s"] is not None for call in result.calls) == connections


def test_stalls_pings_and_a_failed_subagent_end_on_time_with_a_record_each(serve):
    faults = ["stall", "ping", "fail"]

    def faulty(call):
        subagent = len(call.body["tools"]) == 1
        with call.server.lock:
            fault = faults.pop(0) if faults and call.number > 8 and subagent == (faults[0] == "fail") else None
        if fault is None:
            return call.answer()
        if fault == "fail":
            return call.refuse(500, "no good")
        call.begin()
        while not call.server.stopping.wait(0.05):
            if fault == "ping":
                call.write(b": ping\n\n")
        return None

    server = serve(faulty)
    flags = ("--users", 6, "--duration", "3s", "--warmup", 0, "--drain", "1s", "--set", "subagents.session_share=1")
    result = run("smoke", "--target", server.url, *flags)
    assert len(result.records) == len(server.posts) and result.status == 0
    assert sorted(call["outcome"] for call in result.calls if call["outcome"] != "ok") == ["cancelled"] * 2 + [
        "server_error"
    ]
    cut_s = max(call["start_s"] + call["duration_s"] for call in result.calls)
    assert cut_s == pytest.approx(result.summary["window"]["end_s"] + 1, abs=0.9)


def test_each_kind_of_failure_keeps_its_name_and_message(serve):
    def cut(call):
        call.begin()
        call.write(chunk({"content": "a"}))
        call.hang_up()

    def error_event(call):
        call.begin()
        call.write(b'data: {"error": {"message": "queue full", "code": 503}}\n\n')
        call.write(b"")

    kinds = {
        "ok": lambda call: call.answer(),
        "connection_lost": cut,
        "overloaded": error_event,
        "timeout": lambda call: call.server.stopping.wait(5),
        "key_limit": lambda call: call.refuse(429, "Budget has been exceeded! Current cost: 2, Max budget: 1"),
        "bad_response": lambda call: call.wfile.write(b"SSH-2.0\r\n"),
    }
    server = serve(lambda call: list(kinds.values())[call.number](call))
    result = run(*TINY, "--target", server.url, "--users", 1, "--sessions", len(kinds), "--timeout", "1s")
    assert [call["outcome"] for call in result.calls] == list(kinds)
    assert result.summary["calls"]["failures"]["overloaded"] == {"count": 1, "message": "queue full"}
    assert result.summary["ttft_s"]["count"] == 1 and result.status == 0


def test_rates_leave_out_the_tail_of_a_long_session(serve):
    server = serve(lambda call: call.answer(gap_s=1.0 if call.number == 0 else 0.01))
    summary = run(*TINY, "--target", server.url, "--users", 2, "--sessions", 11).summary
    assert summary["window"]["seconds"] > 4
    assert summary["throughput"]["calls_per_s"] > 2 * 11 / summary["window"]["seconds"]


def test_the_hit_rate_covers_the_calls_that_report_one(serve):
    server = serve(lambda call: call.answer(prompt_tokens=1000, cached=[800, 0, None][call.number]))
    result = run(*TINY, "--target", server.url, "--sessions", 3)
    assert (result.summary["cache"]["hit_rate"], result.warned("2 of 3 calls")) == (0.4, 1)


def test_an_alternating_replica_header_means_no_affinity(serve):
    server = serve(lambda call: call.answer(headers={"x-pod": "ab"[call.number % 2]}), session_header="x-session-id")
    headers = ("--session-header", "X-Session-Id", "--replica-header", "x-pod")
    result = run("smoke", "--target", server.url, "--sessions", 2, "--users", 1, "--set", "subagents=null", *headers)
    assert len({headers["x-session-id"] for _, headers, _ in server.load}) == 2
    assert result.summary["cache"]["stickiness"] == 0 and result.warned("affinity is not in effect")


def test_a_run_whose_calls_all_fail_stops_early_with_the_servers_words(serve):
    server = serve(lambda call: call.refuse(500, "CUDA out of memory"))
    result = run(*TINY, "--target", server.url, "--duration", "10m")
    assert result.status == 3 and "CUDA out of memory" in result.stdout
    assert len(server.load) < 40 and result.summary["ttft_s"]["count"] == 0


def test_the_token_budget_is_never_passed(serve):
    result = run(*TINY, "--target", serve().url, "--duration", "10m", "--token-budget", "5k", "--workers", 2)
    spent = sum(
        c["planned_prompt_tokens"] + c["planned_output_tokens"] for c in result.records if c["phase"] != "probe"
    )
    assert 2000 < spent <= 5000
    assert result.status == 3 and "token budget" in result.stdout


def test_without_a_known_window_the_first_refusal_stops_the_run(serve):
    server = serve(lambda call: call.refuse(400, "maximum context length is 90 tokens"), window=None)
    result = run(*TINY, "--target", server.url, "--users", 1, "--duration", "10m")
    assert result.status == 3 and "--context-window" in result.stdout and len(server.load) <= 2


def test_fields_that_the_server_refuses_are_left_out(serve):
    def picky(call):
        extra = call.body.keys() - {"model", "messages", "stream", "stream_options", "max_completion_tokens", "tools"}
        if extra:
            return call.refuse(400, "use max_completion_tokens" if "max_tokens" in extra else "unknown field")
        if any(len(message.get("tool_calls", [])) > 1 for message in call.body["messages"]):
            return call.refuse(400, "one tool call at a time")
        return call.answer()

    result = run("smoke", "--target", serve(picky, picky).url, "--sessions", 4)
    assert result.status == 0 and result.summary["calls"]["failed"] == 0


@pytest.mark.parametrize(("flags", "turned_off"), [((), True), (("--gateway-features",), False)])
def test_a_gateways_cache_retries_and_fallbacks_are_turned_off(serve, flags, turned_off):
    server = serve(extra_headers={"x-litellm-version": "1"})
    run(*TINY, "--target", server.url, "--sessions", 1, *flags)
    ((body, headers, _),) = server.load
    assert ["disable_fallbacks" in body, "cache" in body, headers["x-litellm-num-retries"] == "0"] == [turned_off] * 3


def test_tls_with_a_private_ca_and_large_bodies(serve):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path("ca.pem")
    server = serve(tls=context, window=2_000_000)
    flags = (*TINY, "--set", "prompt_tokens=1M", "--target", server.url, "--users", 1, "--sessions", 3)
    refused = run(*flags)
    assert refused.status == 2 and "--ca-file" in refused.stderr
    assert [call["prompt_tokens"] for call in run(*flags, "--ca-file", "ca.pem").calls] == [1_000_000] * 3
    assert len({address for *_, address in server.load}) == 1


@pytest.mark.parametrize("where", ["environment", "flag", "header", "config"])
def test_secrets_are_sent_on_every_request_and_kept_nowhere(serve, monkeypatch, tmp_path, where):
    def echoing(call):
        said = f"{call.path} {call.headers['authorization']} {call.body['messages'][1]['content'][:200]}"
        return call.refuse(400, said) if call.number == 1 else call.answer()

    key, others = "hunter2-planted", ("query-planted", "password-planted")
    server = serve(echoing, key=key)
    monkeypatch.setenv("OPENAI_API_KEY" if where == "environment" else "MY_KEY", key)
    (tmp_path / "c.yaml").write_text("api_key: ${MY_KEY}")
    flags = {
        "flag": ["--api-key", key],
        "header": ["--header", f"Authorization: Bearer {key}"],
        "config": ["--config", "c.yaml"],
    }
    elsewhere = serve()
    metrics = elsewhere.url.replace("//", f"//me:{others[1]}@")
    target = f"{server.url}/v1?key={others[0]}"
    result = run(*TINY, "--target", target, "--sessions", 3, "--metrics", metrics, *flags.get(where, []))
    assert all(others[0] in path and key in headers["authorization"] for path, headers in server.requests)
    assert elsewhere.requests and not any(key in str(headers) for _, headers in elsewhere.requests)
    stored = result.stdout + result.stderr + "".join(f.read_text(errors="replace") for f in result.folder.iterdir())
    prompt = " ".join(server.load[1][0]["messages"][1]["content"].split()[3:9])
    assert "[prompt]" in stored and not any(secret in stored for secret in (key, prompt, *others))
