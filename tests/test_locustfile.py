"""Locust's page, whose visitor can choose the host."""

import subprocess
import sys
import urllib.request
from pathlib import Path
from urllib.parse import urlencode

from support.command import ROOT, until
from support.stack import free_port


def test_case_65_the_page_sends_secrets_only_to_the_host_at_launch(serve, start, monkeypatch):
    ours = serve()
    other = serve()
    port = free_port()
    monkeypatch.setenv("OPENAI_API_KEY", "secret-key")
    Path("c.yaml").write_text("header: {x-team: secret-header}\nextra_body: {api_key: secret-field, top_p: 0.5}")
    flags = ("--web-host", "127.0.0.1", "--web-port", port, "--host", ours.url, "--settings", "c.yaml")
    locust = [sys.executable, "-m", "locust", "-f", ROOT / "runners/locustfile.py"]
    process = start(*flags, "--workload", "fixed", command=locust)
    until(lambda: any(connection.status == "LISTEN" for connection in process.net_connections()), 90)
    browser = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def sent_to(server):
        form = urlencode({"user_count": 1, "spawn_rate": 1, "host": server.url}).encode()
        browser.open(f"http://127.0.0.1:{port}/swarm", form).close()
        until(lambda: server.load, 90)
        browser.open(f"http://127.0.0.1:{port}/stop", b"").close()
        return str([[headers.items() for _, headers in server.requests], [post.body for post in server.posts]])

    assert "secret-" not in sent_to(other)
    body, _, _ = other.load[0]
    assert body["top_p"] == 0.5
    sent_to_ours = sent_to(ours)
    assert all(f"secret-{kind}" in sent_to_ours for kind in ("key", "header", "field"))


def test_case_65_the_page_listens_on_loopback_unless_told_otherwise():
    script = (
        "import loadgen.locustfile, locust.argument_parser as options\n"
        "for flags in ([], ['--web-host', '*']): print(options.get_parser().parse_args(flags).web_host)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["127.0.0.1", "*"]
