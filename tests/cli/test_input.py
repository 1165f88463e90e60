"""Bad input exits 2 before any load, with one message; files as people save them are not bad input."""

from pathlib import Path

import pytest
from support.command import TINY, loadgen, run
from support.stack import free_port

from loadgen.config import units
from loadgen.errors import BadInput
from loadgen.workload.library import load_profile


def check_refusal(result, *words):
    assert result.status == 2 and result.stdout == "" and result.stderr.count("\n") == 1, result.stderr
    assert all(word in result.stderr for word in words), result.stderr
    assert not Path("out").exists()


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
    ids=lambda value: " ".join(value),
)
def test_bad_flags(args, words):
    check_refusal(run(*args), *words)


def test_an_empty_target_is_not_taken_for_the_simulator(tmp_path):
    (tmp_path / "c.yaml").write_text("target:\nusers: 2")
    check_refusal(run("--config", "c.yaml"), "target has no value")


def test_a_wrong_url_key_or_model(serve):
    server = serve(key="right-key", models=["alpha", "beta"])
    good = ("--api-key", "right-key")
    check_refusal(run(*TINY, "--target", f"http://127.0.0.1:{free_port()}"), "Cannot reach", "refused")
    check_refusal(run(*TINY, "--target", f"{server.url}/wrong", *good), "lists no model", "--target")
    check_refusal(run(*TINY, "--target", server.url, "--api-key", "wrong-key"), "API key", "[hidden]")
    check_refusal(run(*TINY, "--target", server.url, *good), "alpha, beta", "--model")
    check_refusal(run(*TINY, "--target", server.url, *good, "--model", "alpah"), "'alpha'")
    assert not server.load


def test_a_server_that_fails_its_probes_is_quoted(serve):
    server = serve(on_probe=lambda call: call.refuse(503, "still \x1b[31mloading"))
    check_refusal(run(*TINY, "--target", server.url), "still [31mloading")


def test_an_out_that_holds_a_run_is_left_alone(tmp_path):
    (tmp_path / "old").mkdir()
    (tmp_path / "old/run.json").write_text("{}")
    check_refusal(run(out="old"), "holds another run")
    check_refusal(run(out="old/run.json/new"), "--out")
    check_refusal(loadgen("report", "old"), "damaged")
    check_refusal(loadgen("report", "."), "not a run folder")
    assert [file.read_text() for file in (tmp_path / "old").iterdir()] == ["{}"]


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 40))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("turns: 2\nturns: 3", "line 2.*given twice"),
        ("tools:\n\tcount: 2", "spaces, not tabs"),
        ("", "empty"),
        ("think_time: 1:30", "not a duration"),
        ("turns: {median: 5, mean: 2}", "mean cannot be below"),
        ("turns: {p50: 5, p90: 2}", "higher percentile"),
        ("turns: {median: 5}", "two or more percentiles"),
        ("user_tokens: 5s", "not a count"),
        ("user_tokens: 1B", "over the limit"),
        ("tools: {count: 50, tokens: 100}", "at least 3,000 tokens"),
        ("extends: mine.yaml", "extends itself"),
        ("mix: {team: 1}", "another mix"),
        (BOMB, "expands to over"),
        ("#" * (2 << 20), "over the limit"),
    ],
    ids=lambda value: value[:24],
)
def test_bad_profiles(tmp_path, text, message):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(BadInput, match=message):
        load_profile("mine.yaml")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_a_profile_reads_alike_in_any_encoding(tmp_path, encoding):
    text = "extends: copilot\r\n# café\r\ntools: {order: filtered}\r\nthink_time: 1m30s\r\n"
    (tmp_path / "mine.yaml").write_bytes(text.encode(encoding))
    assert load_profile("mine.yaml") == load_profile(
        "copilot", {"name": "mine", "tools.order": "filtered", "think_time": 90}
    )


def test_units():
    assert [units.seconds(text) for text in ("500ms", "1h 30m", "2", "1.5 min")] == [0.5, 5400, 2, 90]
    assert [units.count(text) for text in ("68k", "68,000", "1.5M", 7)] == [68_000, 68_000, 1_500_000, 7]
