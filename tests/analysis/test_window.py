import pytest
from support.synthetic import Synthetic

from loadgen.analysis.window import Window, measured_window, throughput
from loadgen.store.run import load


def test_a_run_that_stopped_has_a_shorter_window():
    run = Synthetic().add_call().add_event("stopped", 20, reason="interrupted")
    assert measured_window(load(run.write("run"))) == Window(0, 20, loaded_s=20)


def test_rates_end_when_users_run_out_of_sessions():
    run = Synthetic().add_call(start_s=1).add_call(start_s=29, duration_s=1).add_event("ran_out", 10)
    assert measured_window(load(run.write("run"))) == Window(0, 30, loaded_s=10)


@pytest.mark.parametrize("hidden", [{}, {"hidden_tokens": "bracketed", "chunks": 0}], ids=["streamed", "hidden"])
def test_a_call_that_runs_into_the_drain_counts_in_part(hidden):
    synthetic = Synthetic(duration_s=10).add_call(start_s=8, ttft_s=0, duration_s=4, output_tokens=100, **hidden)
    run = load(synthetic.write("run"))
    rates = throughput(run, run.calls, measured_window(run), chunk_tokens=1)
    assert rates.calls_per_s == 0.05
    assert rates.output_tokens_per_s == 5
    assert rates.prompt_tokens_per_s == 100
    assert rates.turns_per_s == 0
