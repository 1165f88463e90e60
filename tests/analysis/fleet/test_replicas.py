"""Tying a gateway's names for replicas to the engines that were sampled."""

import pytest
from support.synthetic import TARGET, Synthetic


def two_replicas():
    """Replica a takes 10 calls and b takes 30, each of 1,000 prompt tokens and 21 of output."""
    return Synthetic(duration_s=40).add_calls(40, replica=lambda number: "b" if number % 4 else "a")


def add_engine(run, name, calls):
    def share(at_s):
        return min(1, max(0, at_s / run.duration_s))

    run.add_engine(
        name, prompt_tokens=lambda at_s: 1000 * calls * share(at_s), output_tokens=lambda at_s: 21 * calls * share(at_s)
    )


def test_each_name_gets_the_engine_that_counted_its_tokens(tmp_path):
    run = two_replicas()
    add_engine(run, "0", calls=30)
    add_engine(run, "1", calls=10)
    replicas = run.analyse(tmp_path / "run").figures.replicas
    assert {name: replica.engine.name for name, replica in replicas.items()} == {"a": "1", "b": "0"}


@pytest.mark.parametrize(
    ("engine_calls", "reason"),
    [([], "without the engine's /metrics"), ([20, 20], "no single engine"), ([20, 60], "were other traffic")],
)
def test_a_name_that_matches_no_engine_says_why(tmp_path, engine_calls, reason):
    run = two_replicas()
    for number, calls in enumerate(engine_calls):
        add_engine(run, str(number), calls)
    replica = run.analyse(tmp_path / "run").figures.replicas["a"]
    assert reason in replica.engine.reason
    assert reason in replica.gpu_time.prefill_share.reason


def test_a_config_that_names_the_wrong_engine_is_doubted(tmp_path):
    run = two_replicas()
    add_engine(run, "0", calls=30)
    add_engine(run, "1", calls=10)
    run.run_json["replicas"] = [{"name": "b", "metrics": [f"{TARGET}/metrics"], "engine": "1", "gpus": []}]
    replica = run.analyse(tmp_path / "run").figures.replicas["b"]
    assert "counted fewer tokens than we sent" in replica.gpu_time.prefill_share.reason
