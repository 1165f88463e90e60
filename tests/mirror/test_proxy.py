"""The mirror in the path of clients: nothing that the shadow or the recorder does may reach them."""

import gzip
import json
import os
import resource
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from support.command import lines, loadgen, until
from support.limits import capped
from support.mirror import chat
from support.mock import Exchange, chunk
from support.stack import free_port

from loadgen.mirror.memory import MAX_BODY_BYTES
from loadgen.mirror.request import Request

SECRET = "hunter2-zebra"


def server(serve, answer=Exchange.answer, **options):
    return serve(answer, answer, **options)


def expected(body):
    usage = {"prompt_tokens": 9, "completion_tokens": body["max_tokens"]}
    return (
        chunk({"content": " said"}) * body["max_tokens"]
        + chunk({}, "length")
        + chunk(usage=usage)
        + b"data: [DONE]\n\n"
    )


def in_step(gate):
    """Sends its second token only once the client has the first."""

    def answer(exchange):
        exchange.begin({"x-own": "kept"})
        exchange.write(chunk({"content": " said"}))
        assert gate.acquire(timeout=20)
        exchange.write(chunk({"content": " said"}))
        exchange.end(2, prompt_tokens=9)

    return answer


def streams_through(proxy, gate, between=lambda: None):
    response = proxy.open(body := chat(tokens=2))
    first = response.read1()
    between()
    gate.release()
    assert (response.status, response.headers["x-own"], first + response.read()) == (200, "kept", expected(body))
    return response


@pytest.mark.parametrize("fault", ["dead", "hangs", "slow"])
def test_clients_get_the_same_stream_whatever_the_shadow_does(serve, mirror, fault):
    answers = {"hangs": lambda e: e.server.stopping.wait(60), "slow": lambda e: e.answer(gap_s=2)}
    shadow = f"http://127.0.0.1:{free_port()}" if fault == "dead" else server(serve, answers[fault]).url
    primary = server(serve, in_step(gate := threading.Semaphore(0)))
    proxy = mirror("--primary", primary.url, "--shadow", shadow, "--backlog", 3, "--drain", 0.3)
    for _ in range(8):
        streams_through(proxy, gate)
    assert proxy.stop() != 0
    counts = proxy.read("mirror.json")
    assert (counts["calls"], counts["copied"] + counts["dropped"]) == (8, 8)
    assert fault == "dead" or counts["dropped"] == 5


def test_a_full_disk_stops_only_the_recording(serve, mirror):
    primary, shadow = server(serve, in_step(gate := threading.Semaphore(0))), server(serve)
    full = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (6000, 6000))  # noqa: E731
    proxy = mirror("--primary", primary.url, "--shadow", shadow.url, preexec_fn=full)
    for _ in range(12):
        streams_through(proxy, gate)
    until(lambda: len(shadow.posts) == 12)
    assert proxy.stop() == 3 and "Recording has stopped" in proxy.stderr


def test_forwarding_outlives_the_duration_and_sigterm_drains(serve, mirror):
    primary, shadow = server(serve, in_step(gate := threading.Semaphore(0))), server(serve)
    proxy = mirror("--primary", primary.url, "--shadow", shadow.url, "--duration", 1, "--warmup", 0)
    streams_through(proxy, gate, between=lambda: time.sleep(1.2))
    until((proxy.folder / "comparison.html").exists, 60)
    streams_through(proxy, gate)
    assert (len(shadow.posts), proxy.ask(path="/_loadgen/ready")[0]) == (1, 200)

    def terminate():
        proxy.process.send_signal(signal.SIGTERM)
        until(lambda: proxy.ask(path="/_loadgen/ready")[0] == 503)

    streams_through(proxy, gate, between=terminate)
    assert proxy.process.wait(20) == 3


def test_a_recorder_that_freezes_or_dies_reaches_no_client(serve, mirror):
    proxy = mirror("--primary", server(serve, in_step(gate := threading.Semaphore(0))).url)
    (recorder,) = psutil.Process(proxy.process.pid).children()
    recorder.suspend()
    streams_through(proxy, gate)
    streams_through(proxy, gate, between=recorder.kill)
    streams_through(proxy, gate)
    assert proxy.stop() == 3


def test_the_request_is_unchanged_the_copy_has_its_own_key_and_no_file_has_a_secret(serve, mirror):
    def answer(exchange):
        failing = exchange.body.get("fail")
        exchange.refuse(500, f"cannot do {SECRET}") if failing else exchange.answer()

    primary, shadow = server(serve, answer, key=f"key-{SECRET}"), server(serve, answer, key="shadow-key-1234")
    flags = ("--shadow", shadow.url, "--shadow-model", "next", "--shadow-session-header", "x-session-id")
    proxy = mirror("--primary", primary.url, *flags, env=os.environ | {"LOADGEN_SHADOW_API_KEY": shadow.key})
    headers = {"authorization": f"Bearer {primary.key}", "x_litellm_session_id": SECRET, "cookie": SECRET}
    bodies = [chat(f"{SECRET} " * 99, user=SECRET, api_key=SECRET, fail=fail) for fail in (False, False, True)]
    assert [proxy.ask(body, f"/v1/chat/completions?key={SECRET}%2F", **headers)[0] for body in bodies] == [
        200,
        200,
        500,
    ]
    assert [proxy.ask(path=path, **headers)[0] for path in ("/v1/models", "/nothing")] == [200, 404]
    assert proxy.ask(chat(), "/v1/embeddings", **headers)[0] == 404
    proxy.stop()
    sent, copy = primary.posts[0], shadow.posts[0]
    assert (sent.body, sent.path) == (bodies[0], f"/v1/chat/completions?key={SECRET}%2F")
    assert set(map(str.lower, sent.headers)) == {
        "host",
        "accept-encoding",
        "content-length",
        "authorization",
        "x-litellm-session-id",
        "cookie",
    }
    assert len(shadow.posts) == 3 and copy.body["model"] == "next" and "api_key" not in copy.body
    assert (
        SECRET not in f"{copy.headers}{copy.path}" and len({post.headers["x-session-id"] for post in shadow.posts}) == 1
    )
    kept = b"".join(file.read_bytes() for file in proxy.folder.rglob("*") if file.is_file()).decode(errors="replace")
    assert not [text for text in (SECRET, shadow.key) if text in kept + proxy.stdout + proxy.stderr]


def test_a_client_that_hangs_up_cancels_both_calls_and_a_broken_answer_stays_broken(serve, mirror):
    ended = []

    def endless(exchange):
        exchange.begin()
        try:
            for _ in range(3 if exchange.body.get("breaks") else 1500):
                exchange.write(chunk({"content": "a"}))
                time.sleep(0.02)
            exchange.hang_up()
        except OSError:
            ended.append(exchange.server)

    primary, shadow = server(serve, endless), server(serve, endless)
    proxy = mirror("--primary", primary.url, "--shadow", shadow.url)
    response = proxy.open(chat())
    until(lambda: shadow.posts)
    response.close()
    response.connection.close()
    until(lambda: set(ended) == {primary, shadow}, 10)
    with pytest.raises(Exception, match="IncompleteRead"):
        proxy.ask(chat(breaks=True))
    assert [line["outcome"] for line in proxy.recorded(2)] == ["cancelled", "connection_lost"]


def test_odd_bodies_are_forwarded_and_counted(serve, mirror):
    class Echo(Exchange):
        def do_POST(self):
            self.reply(
                200,
                {
                    "size": len(self.rfile.read(int(self.headers["content-length"]))),
                    "choices": [{"finish_reason": "stop"}],
                },
            )

    (primary := serve()).RequestHandlerClass = Echo
    proxy, packed = (
        mirror("--primary", primary.url, preexec_fn=capped),
        gzip.compress(json.dumps(chat("word " * 800)).encode()),
    )
    bomb = gzip.compress(b" " * (2 * MAX_BODY_BYTES), 1)
    for body, headers in (
        (b"{" * (MAX_BODY_BYTES + (1 << 20)), {}),
        (b"not json", {}),
        *((b, {"content_encoding": "gzip"}) for b in (bomb, packed)),
    ):
        assert json.loads(proxy.ask(body, **headers)[1])["size"] == len(body)
    assert proxy.stop() == 0
    assert proxy.read("mirror.json")["unrecorded"] == {
        "a body over the limit": 2,
        "a body that is not a valid request": 1,
    }
    (line,) = lines(proxy.folder / "capture.jsonl")
    assert line["estimated"] and line["prompt_tokens"] == pytest.approx(1000, rel=0.05)


def test_instances_take_copies_choose_one_sample_and_their_captures_merge(serve, mirror):
    shadows, environment = (
        [server(serve), server(serve)],
        os.environ | {"LOADGEN_MIRROR_KEY": "a secret for every instance"},
    )
    with ThreadPoolExecutor() as pool:
        proxies = list(
            pool.map(
                lambda n: mirror("--shadow", shadows[n].url, "--sample", 0.5, out=f"all/{n}", env=environment), (0, 1)
            )
        )
        for call, proxy in enumerate(proxies):
            for session in range(40):
                assert proxy.ask(chat(f"s{session} " * 300 * (call + 1)), x_litellm_session_id=session)[0] == 204
        assert list(pool.map(lambda proxy: proxy.stop(), proxies)) == [3, 3]
    samples = [{post.body["messages"][1]["content"].split()[0] for post in shadow.posts} for shadow in shadows]
    assert samples[0] == samples[1] and 10 < len(samples[0]) < 30 and "no call can be paired" in proxies[0].stdout
    merged = json.loads(loadgen("inspect", "all", "--json").stdout)
    assert (merged["sessions"], merged["calls"], merged["estimated_calls"], merged["notes"]) == (40, 80, 80, [])
    assert merged["ideal_hit_rate"] == pytest.approx(1 / 3, abs=0.03)


def read(body, **headers):
    return Request.read("chat", headers, json.dumps(body).encode())


@pytest.mark.parametrize(
    ("more", "headers"),
    [
        ({}, {"x-claude-code-session-id": "abc", "x-litellm-trace-id": "fresh"}),
        ({}, {"x-litellm-trace-id": "abc"}),
        ({"litellm_session_id": "abc"}, {}),
        ({"metadata": {"session_id": "abc"}}, {}),
        ({"metadata": {"user_id": "user_1_account_2_session_abc"}}, {}),
        ({"metadata": {"user_id": '{"device_id":"1","session_id":"abc"}'}}, {}),
    ],
)
def test_sessions_are_known_as_litellm_knows_them(more, headers):
    assert read(chat("other", **more), **headers).digest == read(chat(), **{"x-litellm-session-id": "abc"}).digest


def test_with_no_id_a_session_is_its_opening_wherever_the_cache_mark_is():
    def body(text, marked, *more):
        block = {"type": "text", "text": text} | ({"cache_control": {"type": "ephemeral"}} if marked else {})
        return {"messages": [{"role": "user", "content": [block]}, *more]}

    first, later = read(body("a", True)), read(body("a", False, {"role": "assistant", "content": "b"}))
    assert first.digest == later.digest != read(body("c", True)).digest and later.prompt.startswith(first.prompt)
    assert read(chat(tools=[{"type": "mcp"}])).obstacle() and read(chat(previous_response_id="r")).obstacle()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--sample", "2"], "sample"),
        (["--primary", "localhost:8000"], "--primary"),
        (["--listen", "127.0.0.1:19457", "--primary", "http://localhost:19457"], "own address"),
        (["--primary", "http://127.0.0.1:1", "--shadow", "http://127.0.0.1:1/"], "primary itself"),
    ],
)
def test_bad_settings_are_refused_before_it_listens(flags, message):
    result = loadgen("mirror", "--listen", "127.0.0.1:0", *flags)
    assert result.status == 2 and message in result.stderr and not os.path.exists("results")


def test_no_credential_in_the_body_is_copied():
    body = chat(
        langsmith_api_key=SECRET, extra_body={"azure_ad_token": SECRET, "top_k": 5}, fallbacks=[{"api_key": SECRET}]
    )
    assert json.loads(read(body).copy(None)) == chat(extra_body={"top_k": 5})
