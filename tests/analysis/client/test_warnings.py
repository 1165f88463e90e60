import pytest
from support.synthetic import TARGET, Synthetic, failure

from loadgen.analysis.client.plan import plan_figures
from loadgen.analysis.client.warnings import load_warnings
from loadgen.store.run import load
from loadgen.store.warnings import WarningKind


def warnings(synthetic):
    run = load(synthetic.write("run"))
    return list(load_warnings(run, plan_figures(run.calls, scale=1)))


@pytest.mark.parametrize(
    ("changes", "kinds"),
    [
        ({"planned_prompt_tokens": 960}, []),
        ({"planned_prompt_tokens": 900}, [WarningKind.OFF_PLAN]),
        ({"wait_s": 1, "wait_cut_s": 9}, [WarningKind.PAUSES_CAPPED]),
        ({"outcome": "cancelled"}, [WarningKind.CALLS_CANCELLED]),
        ({"gateway_retries": 1}, [WarningKind.GATEWAY_RETRIED]),
        ({"resent": True}, [WarningKind.CALLS_RESENT]),
        (failure() | {"phase": "prime"}, [WarningKind.PRIMING_FAILED]),
    ],
)
def test_each_warning_about_calls_has_its_kind(changes, kinds):
    run = Synthetic(job={"max_idle_s": 1}).add_calls(10, **changes)
    assert [warning.kind for warning in warnings(run)] == kinds


def test_workers_that_sent_elsewhere_are_named():
    run = Synthetic().add_call()
    for worker, target in enumerate([TARGET, "http://other", "http://other", None]):
        run.add_event("worker", 0, worker=worker, clock_offset_s=0, clock_error_s=0, target=target)
    (warning,) = warnings(run)
    assert warning.kind == WarningKind.WORKER_ON_OTHER_TARGET
    assert warning.message.startswith("Workers 1, 2 sent calls to http://other")
