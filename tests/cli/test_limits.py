"""Input past each stated limit is refused, under a cap on memory and on CPU time."""

import gzip
from pathlib import Path

import pytest
from support.command import TINY, assert_refused, loadgen, run
from support.limits import capped

MIB = 1 << 20


@pytest.mark.parametrize(
    ("name", "opening", "message"),
    [("p.yaml", b"name: ", "limit of 1 MiB"), ("t.jsonl.gz", b'{"requests": "', "line 1: a record is over 256 MiB")],
)
@pytest.mark.slow
def test_a_profile_and_a_trace_line_of_4_gb(name, opening, message):
    Path(name).write_bytes(gzip.compress(opening) + gzip.compress(b"a" * MIB) * 4096)
    assert_refused(loadgen("inspect", name, preexec_fn=capped), message)


@pytest.mark.slow
def test_an_event_a_response_and_a_metrics_page_that_are_too_large(serve):
    def answer(exchange):
        exchange.begin()
        if exchange.number == 0:
            exchange.write(b"data: " + b"a" * 5 * MIB)
        while exchange.number == 1:
            exchange.write(b": " + b"a" * MIB + b"\n")
        exchange.write(b'\n\ndata: {"choices":[{"delta":{"content":"a"}}]}\n\n')
        exchange.end(1)

    server = serve(answer, pages={"/big": lambda: "#" * 33 * MIB})
    telemetry = ("--metrics", server.url + "/big", "--sample-interval", 60)
    result = run(*TINY, "--target", server.url, *telemetry, "--sessions", 3, "--users", 1, preexec_fn=capped)
    assert [call["outcome"] for call in result.calls] == ["bad_response", "bad_response", "ok"]
    assert "limit of 64 MiB" in result.calls[1]["error"]
    assert result.warned("over the limit of 32 MiB")
