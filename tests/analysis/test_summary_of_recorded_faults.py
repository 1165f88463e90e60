"""What the summary makes of the faults that the drive records: a late client, and a server that misbehaves."""

import pytest
from support.synthetic import Synthetic, failure

from loadgen.analysis.client.validity import ProblemKind
from loadgen.store.records import known


def add_health(run, **changes):
    """A reading each second. A change is a function of its time."""
    for at_s in range(1, run.duration_s + 1):
        reading = {"worker": 0, "span_s": 1, "cpu_s": 0.2, "max_lag_s": 0.04, "stalled_s": 0}
        run.add_event("client", at_s, **reading | {name: value(at_s) for name, value in changes.items()})
    return run


def client_problem(summary):
    problem = summary.problem(ProblemKind.CLIENT)
    return problem.message if problem else ""


def warnings_with(text, summary):
    return sum(text in warning.message for warning in summary.warnings)


@pytest.mark.parametrize("lag_s", [None, 0.03], ids=["older runs have no mean lag", "late loop"])
@pytest.mark.parametrize("tpot_s", [0.01, 0], ids=["chunks apart", "chunks together"])
def test_chunks_that_come_together_are_our_fault_only_if_our_loop_was_late(tmp_path, lag_s, tpot_s):
    run = add_health(Synthetic().add_calls(100, tpot_s=tpot_s), mean_lag_s=lambda _: lag_s)
    summary = run.analyse(tmp_path / "run").figures
    assert known(summary.client.usual_loop_lag_s) == pytest.approx(lag_s)
    assert ("usually ran 30 ms late" in client_problem(summary)) == bool(lag_s and not tpot_s)


def test_one_short_freeze_that_spoils_first_tokens_makes_the_run_invalid(tmp_path):
    run = Synthetic().add_calls(100)
    run.add_calls(12, start_s=10.2, ttft_s=0.3, tpot_s=0)
    add_health(run, max_lag_s=lambda at_s: 0.3 if at_s == 11 else 0.001)
    assert "overstates 12 TTFTs" in client_problem(run.analyse(tmp_path / "run").figures)


def test_a_starved_client_makes_the_run_invalid(tmp_path):
    run = add_health(Synthetic().add_calls(100), max_lag_s=lambda _: 0.3, stalled_s=lambda _: 0.6)
    summary = run.analyse(tmp_path / "run").figures
    assert not summary.valid
    assert "It needs about 2 workers" in client_problem(summary)


def test_lengths_off_plan_are_counted_as_given_with_a_warning(tmp_path):
    lengths = {"planned_prompt_tokens": 4000, "prompt_tokens": 4400, "planned_output_tokens": 200, "output_tokens": 12}
    summary = Synthetic().add_calls(2, **lengths).analyse(tmp_path / "run").figures
    assert warnings_with("off plan", summary) == 2
    assert summary.valid


def test_a_failure_keeps_its_message_and_has_no_ttft(tmp_path):
    run = Synthetic().add_call().add_call(**failure("overloaded", "queue full"))
    summary = run.analyse(tmp_path / "run").figures
    assert summary.calls.failures["overloaded"].message == "queue full"
    assert summary.latency.ttft_s.count == 1


def test_rates_leave_out_the_tail_of_a_long_session(tmp_path):
    run = Synthetic(users=2, job={"sessions": 11, "duration_s": None})
    run.events[0]["end_s"] = None
    run.add_call(start_s=0, tpot_s=1).add_calls(10, start_s=lambda number: 0.3 * number).add_event("ran_out", 3.01)
    summary = run.analyse(tmp_path / "run").figures
    assert summary.window.seconds > 20
    assert summary.throughput.calls_per_s > 3


def test_the_hit_rate_covers_the_calls_that_report_one(tmp_path):
    run = Synthetic().add_calls(3, cached_tokens=lambda number: [800, 0, None][number])
    summary = run.analyse(tmp_path / "run").figures
    assert summary.cache.hit_rate == 0.4
    assert warnings_with("2 of 3 calls", summary) == 1
