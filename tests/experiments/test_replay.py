"""Replaying a trace on its own clock, and fitting a profile to one."""

import json
import time
from pathlib import Path

import pytest
from support.command import loadgen, public_trace
from support.traces import jsonl, saved, spend

from loadgen.traces.excerpt import Excerpt
from loadgen.traces.source import load_workload, read_trace
from loadgen.workload.fitting.profile import fit_profile
from loadgen.workload.shape import shape

NEVER_EVICTS = [word for change in ("replicas=1", "kv_tokens=50M", "cost_scale=0.002") for word in ("--sim", change)]


def replay(*args):
    result = loadgen("replay", *args, "--out", "out")
    result.folder = Path("out")
    return result


def test_sessions_keep_the_clock_and_a_call_waits_for_the_one_before(serve, tmp_path):
    def answer(exchange):
        time.sleep(0.8 if exchange.number == 1 else 0)
        exchange.answer()

    rows = [
        *(spend(n, "early", at, 1, 100 + at * 10) for n, at in enumerate((0, 8, 12, 16))),
        *(spend(10 + n, "late", at, 1, 300 + at) for n, at in enumerate((13, 40))),
        spend(20, "gone", 1, 1, 100),
    ]
    result = replay(
        saved(tmp_path, jsonl(rows)),
        "--target",
        serve(answer).url,
        "--speed",
        4,
        "--from",
        "2026-03-01T09:00:10",
        "--to",
        "30s",
    )
    start_s, (second, other, third) = result.summary["window"]["start_s"], result.calls
    assert [call["prompt_tokens"] for call in result.records if call["phase"] == "prime"] == pytest.approx([180], abs=3)
    assert [second["due_s"] - start_s, other["due_s"] - start_s] == pytest.approx([0.5, 0.75], abs=1e-3)
    assert third["due_s"] - second["start_s"] - second["duration_s"] == pytest.approx(0.75, abs=1e-3)
    assert second["shared_tokens"] == pytest.approx(180, abs=3) and result.status == 0 and result.warned("inferred")


def test_calls_without_sessions_go_out_open_loop_and_lateness_is_recorded(serve, tmp_path):
    def answer(exchange):
        while len(exchange.server.load) < 40 and not exchange.server.stopping.wait(0.02):
            pass
        exchange.answer()

    rows = "Timestamp,Request tokens,Response tokens\n" + "".join(f"{n / 100},50,2\n" for n in range(40))
    result = replay(saved(tmp_path, rows), "--target", serve(answer).url, "--timeout", 20, "--workers", 2)
    due = sorted(call["due_s"] - result.summary["window"]["start_s"] for call in result.calls)
    assert due == pytest.approx([n / 100 for n in range(40)], abs=1e-4) and result.summary["calls"]["ok"] == 40
    late_s = sum(call["start_s"] - call["due_s"] for call in result.calls) / 40
    assert result.summary["ttft_from_due_s"]["mean"] == pytest.approx(
        result.summary["ttft_s"]["mean"] + late_s, abs=1e-4
    )
    assert result.summary["client"]["lateness_s"]["count"] == 40 and "Lateness" in result.stdout


@pytest.mark.parametrize(
    ("action", "prompts"), [("scale", [500, 2000, 2100]), ("cut", [500, 990, 990]), ("skip", [500])]
)
def test_calls_that_are_too_long_are_counted(tmp_path, action, prompts):
    rows = [spend(n, "a", n, 0.5, prompt) for n, prompt in enumerate((500, 2000, 2100))]
    excerpt = Excerpt(too_long=action, limit=1000)
    (session,) = excerpt.of(read_trace(saved(tmp_path, jsonl(rows)))).recorded
    assert [step.prompt_tokens for step in session.steps] == prompts and excerpt.counts["too_long"] == 2
    assert all(step.blocks.shared_tokens <= step.prompt_tokens - 100 for step in session.steps)


def test_a_public_trace_reaches_its_ideal_hit_rate_and_says_what_was_cut():
    flags = (public_trace("mooncake"), "--from", "60s", "--to", "100s", "--speed", 8, "--too-long", "cut")
    result = replay(*flags, "--context-window", "30k", *NEVER_EVICTS)
    cache = result.summary["cache"]
    assert cache["hit_rate"] == pytest.approx(cache["ideal_hit_rate"], abs=0.02) and cache["hit_rate"] > 0.04
    assert result.summary["calls"]["ok"] == result.summary["replay"]["calls"] and result.warned("and were cut")
    assert cache["tokens"]["other_replica"] == 0


@pytest.mark.parametrize(
    ("flags", "message"),
    [(["--from", "2h"], "No call lies"), (["--speed", "0"], "speed"), (["--to", "soon"], "--to takes")],
)
def test_bad_ranges_are_refused(tmp_path, flags, message):
    result = replay(saved(tmp_path, jsonl([spend(1, "a", 0, 1, 10)])), *flags)
    assert result.status == 2 and message in result.stderr


def check_fit(trace, synthetic, *points):
    for name, point in [(name, p) for name in ("prompt_tokens", "output_tokens") for p in ("p50", "p90")] + [
        ("calls_per_session", p) for p in points
    ]:
        assert synthetic[name][point] == pytest.approx(trace[name][point], rel=0.15), (name, point)
    assert synthetic["ideal_hit_rate"] == pytest.approx(trace["ideal_hit_rate"], abs=0.03)


@pytest.mark.slow
def test_a_profile_fitted_to_weka_is_like_it_on_other_seeds_too():
    fitted = json.loads(loadgen("fit", public_trace("weka"), "--json").stdout)
    check_fit(fitted["trace"], json.loads(loadgen("inspect", "fitted.yaml", "--seed", 5, "--json").stdout), "mean")
    assert fitted["sizing"]["calls_per_hour_of_work"] > 0 and len(fitted["sizing"]["hit_rate_over_time"]) > 1
    assert "exists" in loadgen("fit", public_trace("weka")).stderr


@pytest.mark.slow
def test_a_profile_fitted_to_2000_copilot_sessions_recovers_them_and_holds_no_identity(tmp_path):
    from loadgen.workload.shape import sharing
    from loadgen.workload.steady import timeline

    copilot, rows = load_workload("copilot"), []
    sessions = [copilot.session(3, index) for index in range(2000)]
    for index, session in enumerate(sessions):
        times = timeline(session)
        for agent, call, shared in sharing(session):
            step, (start_s, end_s) = agent.steps[call], times[agent.name][call]
            usage = {
                "usage_object": {"cache_read_input_tokens": max(step.head.tokens, shared.tokens + shared.reply_tokens)}
            }
            row = {
                "startTime": 1.8e9 + start_s,
                "endTime": 1.8e9 + end_s,
                "session_id": f"alice-{index}",
                "metadata": usage,
            }
            rows.append(row | {"prompt_tokens": step.prompt_tokens, "completion_tokens": step.output_tokens})
    text, figures = fit_profile(read_trace(saved(tmp_path, jsonl(rows), "alice.jsonl")))
    check_fit(shape(sessions), figures["synthetic"], "p50", "mean", "p90")
    assert "alice" not in text


def test_cutting_a_call_keeps_its_share_of_new_tokens(tmp_path):
    rows = [
        {"timestamp": n, "input_length": 5120, "output_length": 1, "hash_ids": [1, 2, 3, 4, *[n] * 6]} for n in (5, 6)
    ]
    _, second = Excerpt(too_long="cut", limit=1001).of(read_trace(saved(tmp_path, jsonl(rows)))).recorded
    assert second.steps[0].blocks.shared_tokens <= 0.4 * second.steps[0].prompt_tokens
