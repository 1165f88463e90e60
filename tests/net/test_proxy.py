"""A target behind an HTTP proxy."""

import ssl
import threading
from pathlib import Path

import pytest
import trustme
from support.command import TINY, ended, lines, loadgen, run
from support.proxy import Proxy
from support.stack import free_port

FEW = (*TINY, "--sessions", 3, "--users", 1, "--calibration", "off")
METRICS = {"/metrics": lambda: 'vllm:num_requests_running{model_name="mock"} 0\n'}


@pytest.fixture
def proxy():
    started = []

    def begin(login=None):
        server = Proxy(login)
        started.append(server)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        return server

    yield begin
    for server in started:
        server.shutdown()
        server.server_close()


def stored():
    return b"".join(file.read_bytes() for file in Path("out").iterdir())


def test_case_52_probes_load_and_the_hosts_metrics_go_through_the_proxy(serve, proxy):
    server = serve()
    same_host = serve(pages=METRICS)
    other_host = serve(pages=METRICS)
    relay = proxy("ann:p@ss-word")
    pages = ("--metrics", same_host.url, "--metrics", other_host.url.replace("127.0.0.1", "localhost"))
    result = run(*FEW, "--target", server.url, "--proxy", f"http://ann:p%40ss-word@{relay.address}", *pages)
    assert result.summary["calls"]["ok"] == 3
    assert len(server.load) == 3
    targets = [request.target for request in relay.seen]
    assert sum(target.startswith(f"{server.url}/") for target in targets) == len(server.requests)
    assert targets.count(f"{same_host.url}/metrics") == len(same_host.requests) > 0
    assert other_host.requests
    assert not any("localhost" in target for target in targets)
    assert not any("proxy-authorization" in headers for _, headers in other_host.requests)
    assert result.description["settings"]["proxy"] == relay.url
    assert f"--proxy {relay.url}" in result.description["command"]
    for secret in ("ss-word", relay.authorization.split()[1]):
        assert secret.encode() not in stored()
        assert secret not in result.stdout + result.stderr


def test_case_52_https_is_tunnelled_and_each_side_sees_only_its_own_secret(serve, proxy):
    authority = trustme.CA()
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path("ca.pem")
    server = serve(tls=context, key="the-key-1234")
    relay = proxy("ann:secret")
    flags = (*FEW, "--target", server.url, "--api-key", server.key, "--ca-file", "ca.pem")
    refused = run(*flags, "--proxy", relay.url)
    assert refused.status == 2
    assert "407" in refused.stderr
    assert f"through the proxy {relay.url}" in refused.stderr
    relay.seen.clear()
    assert run(*flags, "--proxy", f"http://ann:secret@{relay.address}").summary["calls"]["ok"] == 3
    assert {(request.method, request.target) for request in relay.seen} == {
        ("CONNECT", server.url.removeprefix("https://"))
    }
    assert len(relay.seen) == len(server.requests) - 2  # the three calls of the load share one tunnel
    assert server.key not in str(relay.seen)
    assert not any("proxy-authorization" in headers for _, headers in server.requests)


def test_case_52_a_remote_worker_takes_the_runs_proxy(serve, proxy, start):
    server = serve()
    relay = proxy()
    address = f"127.0.0.1:{free_port()}"
    remote = ("--remote-workers", 1, "--listen", address)
    worker = start("worker", "--master", address)
    assert run(*FEW, "--target", server.url, "--proxy", relay.url, *remote).summary["calls"]["ok"] == 3
    assert ended(worker).status == 0
    assert len(server.load) == 3
    assert len(relay.seen) == len(server.requests)
    assert [event["proxy"] for event in lines(Path("out/events.jsonl")) if event["event"] == "worker"] == [relay.url]


@pytest.mark.parametrize("variable", ["HTTP_PROXY", "https_proxy", "ALL_PROXY"])
def test_case_52_a_failed_connection_names_the_ignored_variable(monkeypatch, proxy, variable, closed_address):
    relay = proxy()
    monkeypatch.setenv(variable, f"http://ann:secret@{relay.address}")
    message = run(*TINY, "--target", f"http://{closed_address}").stderr
    assert variable in message
    assert "--proxy" in message
    assert "secret" not in message
    assert not relay.seen


@pytest.mark.parametrize(
    ("url", "cause"), [("socks5://ann:secret@{}", "must start with http://"), ("http://ann:secret?@{}", "bad host")]
)
def test_case_52_a_bad_proxy_is_refused_without_its_password(url, cause, closed_address):
    for command in (("run", "--target", f"http://{closed_address}"), ("worker", "--master", closed_address)):
        result = loadgen(*command, "--proxy", url.format(closed_address))
        assert result.status == 2
        assert cause in result.stderr
        assert "secret" not in result.stderr
