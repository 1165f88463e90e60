"""`loadgen run`: bad input exits 2 before any load, with one message; and the usual variables are obeyed."""

import re
from pathlib import Path

import pytest
from support.command import TINY, assert_refused, invoke, loadgen, run
from support.stack import free_port

COLOUR = re.compile(r"\x1b\[[\d;]*3\dm")


def try_to_run(*args):
    return invoke("run", *args, "--out", "out")


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["copilto"], ["Unknown workload", "'copilot'"]),
        (["--set", "think_tme=3"], ["think_tme", "'think_time'"]),
        (["--set", "turns"], ["KEY=VALUE"]),
        (["--duration", "10 parsecs"], ["duration", "30s"]),
        (["--users", "0"], ["users"]),
        (["--users", "2", "--rate", "1"], ["not both"]),
        (["--affinity", "maybe"], ["on or off"]),
        (["--api", "smoke-signals"], ["api", "chat"]),
        (["--target", "localhost:4000"], ["--target", "http://"]),
        (["--target", "http://127.0.0.1:port"], ["bad host or port"]),
        (["--header", "no colon"], ["Name: value"]),
        (["--header", "a: b\r\nc: d"], ["one line"]),
        (["--gpu", "cuda"], ["nvml"]),
        (["--sim", "preset=h1000"], ["'h100'"]),
        (["--config", "absent.yaml"], ["absent.yaml"]),
        (["--set", "corpus=absent.txt"], ["absent.txt"]),
        (["copilot", "--rate", "5000"], ["--rate", "limit"]),
    ],
    ids=" ".join,
)
def test_bad_flags(args, words):
    assert_refused(try_to_run(*args), *words)


def test_a_wrong_url_key_or_model(serve):
    server = serve(key="right-key", models=["alpha", "beta"])
    target = ("--target", server.url)
    key = ("--api-key", "right-key")
    assert_refused(try_to_run(*TINY, "--target", f"http://127.0.0.1:{free_port()}"), "Cannot reach", "refused")
    assert_refused(try_to_run(*TINY, "--target", f"{server.url}/wrong", *key), "lists no model", "--target")
    assert_refused(try_to_run(*TINY, *target, "--api-key", "wrong-key"), "API key", "[hidden]")
    assert_refused(try_to_run(*TINY, *target, *key), "alpha, beta", "--model")
    assert_refused(try_to_run(*TINY, *target, *key, "--model", "alpah"), "'alpha'")
    assert not server.load


def test_a_server_that_fails_its_probes_is_quoted(serve):
    server = serve(on_probe=lambda call: call.refuse(503, "still \x1b[31mloading"))
    assert_refused(run(*TINY, "--target", server.url), "still [31mloading")


def test_an_out_that_holds_a_run_is_left_alone():
    Path("old").mkdir()
    Path("old/run.json").write_text("{}")
    assert_refused(invoke("run", "--out", "old"), "holds another run")
    assert_refused(invoke("run", "--out", "old/run.json/new"), "--out")
    assert_refused(invoke("report", "old"), "damaged")
    assert_refused(invoke("report", "."), "not a run folder")
    assert [file.read_text() for file in Path("old").iterdir()] == ["{}"]


def test_the_usual_environment(serve, monkeypatch):
    server = serve(key="from-the-environment")
    monkeypatch.setenv("OPENAI_BASE_URL", server.url + "/v1")
    monkeypatch.setenv("OPENAI_API_KEY", server.key)
    monkeypatch.setenv("FORCE_COLOR", "1")
    result = run(*TINY, "--sessions", 1, "--token-budget", 1)  # which is not valid, and says so in colour
    assert server.posts
    assert COLOUR.search(result.stdout)
    monkeypatch.setenv("NO_COLOR", "1")
    assert not COLOUR.search(loadgen("report", "out").stdout)
