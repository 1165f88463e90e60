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
        started.append(server := Proxy(login))
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        return server

    yield begin
    for server in started:
        server.shutdown()
        server.server_close()


def stored():
    return b"".join(file.read_bytes() for file in Path("out").iterdir())


def test_case_52_probes_load_and_the_hosts_metrics_go_through_the_proxy(serve, proxy):
    server, same_host, other_host = serve(), serve(pages=METRICS), serve(pages=METRICS)
    relay = proxy("ann:p@ss-word")
    pages = ("--metrics", same_host.url, "--metrics", other_host.url.replace("127.0.0.1", "localhost"))
    result = run(*FEW, "--target", server.url, "--proxy", f"http://ann:p%40ss-word@{relay.address}", *pages)
    assert result.status == 0 and len(server.load) == 3
    targets = [target for _, target, _ in relay.seen]
    assert sum(target.startswith(f"{server.url}/") for target in targets) == len(server.requests)
    assert targets.count(f"{same_host.url}/metrics") == len(same_host.requests) > 0
    assert other_host.requests and not any("localhost" in target for target in targets)
    assert not any("proxy-authorization" in headers for _, headers in other_host.requests)
    assert result.description["settings"]["proxy"] == relay.url
    assert f"--proxy {relay.url}" in result.description["command"]
    for secret in ("ss-word", relay.authorization.split()[1]):
        assert secret.encode() not in stored() and secret not in result.stdout + result.stderr


def test_case_52_https_is_tunnelled_and_each_side_sees_only_its_own_secret(serve, proxy):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path("ca.pem")
    server, relay = serve(tls=context, key="the-key-1234"), proxy("ann:secret")
    flags = (*FEW, "--target", server.url, "--api-key", server.key, "--ca-file", "ca.pem")
    refused = run(*flags, "--proxy", relay.url)
    assert refused.status == 2 and "407" in refused.stderr and f"through the proxy {relay.url}" in refused.stderr
    relay.seen.clear()
    assert run(*flags, "--proxy", f"http://ann:secret@{relay.address}").summary["calls"]["ok"] == 3
    assert {(method, target) for method, target, _ in relay.seen} == {("CONNECT", server.url.removeprefix("https://"))}
    assert len(relay.seen) == len(server.requests) - 2  # the three calls of the load share one tunnel
    assert server.key not in str(relay.seen)
    assert not any("proxy-authorization" in headers for _, headers in server.requests)


def test_case_52_a_remote_worker_takes_the_runs_proxy(serve, proxy, start):
    server, relay, address = serve(), proxy(), f"127.0.0.1:{free_port()}"
    remote = ("--remote-workers", 1, "--listen", address)
    worker = start("worker", "--master", address)
    assert run(*FEW, "--target", server.url, "--proxy", relay.url, *remote).status == 0
    assert ended(worker).status == 0 and len(server.load) == 3 and len(relay.seen) == len(server.requests)
    assert [event["proxy"] for event in lines(Path("out/events.jsonl")) if event["event"] == "worker"] == [relay.url]


def test_case_52_the_master_cannot_route_a_workers_key_or_lend_it_a_password():
    from loadgen.drive.destination import choose_endpoint

    def chosen(tls, own_proxy=None, needs_credentials=False):
        target = {"host": "127.0.0.1", "port": 4000, "tls": tls, "path": "/v1/chat/completions"}
        order = {"endpoint": target | {"headers": {"authorization": "Bearer key"}}, "proxy": own_proxy}
        briefing = {"endpoint": target | {"proxy": "http://127.0.0.1:1"}, "needs": ["authorization"]}
        return choose_endpoint(order, briefing | {"proxy_needs_credentials": needs_credentials})

    assert "would see this worker's key" in chosen(tls=False).advice
    assert "takes a user and a password" in chosen(tls=True, needs_credentials=True).advice
    assert chosen(tls=True).proxy == "http://127.0.0.1:1"
    assert chosen(tls=False, own_proxy="http://127.0.0.1:2").proxy == "http://127.0.0.1:2"


@pytest.mark.parametrize("variable", ["HTTP_PROXY", "https_proxy", "ALL_PROXY"])
def test_case_52_a_failed_connection_names_the_ignored_variable(monkeypatch, proxy, variable):
    relay = proxy()
    monkeypatch.setenv(variable, f"http://ann:secret@{relay.address}")
    said = run(*TINY, "--target", f"http://127.0.0.1:{free_port()}").stderr
    assert variable in said and "--proxy" in said and "secret" not in said and not relay.seen


@pytest.mark.parametrize(
    ("url", "cause"),
    [("socks5://ann:secret@127.0.0.1:1", "must start with http://"), ("http://ann:secret?@127.0.0.1:1", "bad host")],
)
def test_case_52_a_bad_proxy_is_refused_without_its_password(url, cause):
    for command in (("run", "--target", "http://127.0.0.1:1"), ("worker", "--master", "127.0.0.1:1")):
        result = loadgen(*command, "--proxy", url)
        assert result.status == 2 and cause in result.stderr and "secret" not in result.stderr
