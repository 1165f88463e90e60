"""Keys and targets where others can choose the host: under Locust's page, and on remote workers."""

import sys
import urllib.request
from pathlib import Path
from urllib.parse import urlencode

import pytest
from support.command import ROOT, TINY, ended, lines, run, until
from support.stack import free_port


def test_case_65_the_page_sends_secrets_only_to_the_host_at_launch(serve, start, monkeypatch):
    ours, other, port = serve(), serve(), free_port()
    monkeypatch.setenv("OPENAI_API_KEY", "secret-key")
    Path("c.yaml").write_text("header: {x-team: secret-header}\nextra_body: {api_key: secret-field, top_p: 0.5}")
    flags = ("--web-host", "127.0.0.1", "--web-port", port, "--host", ours.url, "--settings", "c.yaml")
    locust = [sys.executable, "-m", "locust", "-f", ROOT / "runners/locustfile.py"]
    process = start(*flags, "--workload", "fixed", command=locust)
    until(lambda: any(connection.status == "LISTEN" for connection in process.net_connections()))
    browser = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def sent_to(server):
        form = urlencode({"user_count": 1, "spawn_rate": 1, "host": server.url}).encode()
        browser.open(f"http://127.0.0.1:{port}/swarm", form).close()
        until(lambda: server.load)
        browser.open(f"http://127.0.0.1:{port}/stop", b"").close()
        return str([[headers.items() for _, headers in server.requests], [post.body for post in server.posts]])

    assert "secret-" not in sent_to(other) and other.load[0][0]["top_p"] == 0.5
    sent = sent_to(ours)
    assert all(f"secret-{kind}" in sent for kind in ("key", "header", "field"))


def test_case_65_the_page_listens_on_loopback_unless_told_otherwise(start):
    script = (
        "import loadgen.locustfile, locust.argument_parser as options\n"
        "for flags in ([], ['--web-host', '*']): print(options.get_parser().parse_args(flags).web_host)"
    )
    assert ended(start(command=[sys.executable, "-c", script])).stdout.split() == ["127.0.0.1", "*"]


HOME, AWAY = "http://127.0.0.1:1", "http://127.0.0.1:2"


@pytest.mark.parametrize(
    ("launched", "chosen", "key"),
    [
        ({}, {"host": HOME}, None),
        ({"host": HOME}, {"host": f"{HOME}/v1"}, "from-environment"),
        ({"host": HOME}, {"host": HOME.replace("http", "https")}, None),
        ({"settings": "own-key.yaml"}, {"settings": "own-key.yaml"}, "from-file"),
        ({"settings": "own-key.yaml"}, {"settings": "own-key.yaml", "host": HOME}, None),
        ({"host": HOME}, {"settings": "own-key.yaml", "host": HOME}, None),
        ({"host": HOME}, {"settings": "own-key.yaml"}, "from-file"),
        ({"host": HOME}, {"settings": "no-key.yaml"}, None),
    ],
)
def test_case_65_a_key_belongs_to_one_host(monkeypatch, launched, chosen, key):
    from loadgen.config.swarm import Options, plan_swarm

    monkeypatch.setenv("OPENAI_API_KEY", "from-environment")
    Path("own-key.yaml").write_text(f"target: {AWAY}\napi_key: from-file")
    Path("no-key.yaml").write_text(f"target: {AWAY}")
    assert plan_swarm(Options(**launched), Options(**chosen)).settings.api_key == key


def test_case_65_a_worker_with_another_target_is_recorded_and_warned_of(serve, start):
    ours, other, address = serve(), serve(), f"127.0.0.1:{free_port()}"
    start("worker", "--master", address, "--target", other.url.replace("//", "//ann:secret@") + "?key=secret")
    remote = ("--workers", 1, "--remote-workers", 1, "--listen", address)
    result = run(*TINY, "--target", ours.url, "--sessions", 4, "--users", 2, *remote)
    targets = {event["target"] for event in lines(Path("out/events.jsonl")) if event["event"] == "worker"}
    assert targets == {f"{server.url}/v1/chat/completions" for server in (ours, other)}
    assert result.warned("sent calls to") == result.warned(f"sent calls to {other.url}/") == 1
