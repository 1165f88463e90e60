"""Where a turn's time went."""

import numpy as np
import pandas as pd
import pytest
from support.command import run
from support.synthetic import call, failure, table

from loadgen.analysis.latency.turns import TurnPart, turn_table, turn_time
from loadgen.store.records import Unknown


def test_each_second_of_a_turn_goes_to_one_part():
    later = {"call": 1, "starts_turn": False}
    calls = table(
        [
            call(due_s=0, start_s=0.5, ttft_s=5, gateway_s=1, duration_s=11, ends_turn=False),
            call(**later, **failure(duration_s=1), start_s=20.5, wait_s=2, ends_turn=False, retried=True),
            call(**later, start_s=24.5, wait_s=3, ttft_s=0, duration_s=0, attempt=1),
        ]
    )
    mean = turn_time(calls, turn_table(calls, queue_share=0.25), queue_share=0.25).mean
    assert mean.latency_s == 24.5
    assert mean.parts() == {
        TurnPart.CLIENT: 0.5,
        TurnPart.GATEWAY: 1,
        TurnPart.QUEUE: 1,
        TurnPart.PREFILL: 3,
        TurnPart.DECODE: 6,
        TurnPart.TOOLS: 2,
        TurnPart.SUBAGENTS: 7,
        TurnPart.RETRIES: 4,
    }


def test_a_wait_that_cannot_be_divided_is_under_prefill():
    calls = table([call()])
    no_metrics = Unknown("no engine was sampled")
    mean = turn_time(calls, turn_table(calls, no_metrics), no_metrics).mean
    assert isinstance(mean.queue_s, Unknown)
    assert isinstance(mean.gateway_s, Unknown)
    assert mean.prefill_s == pytest.approx(0.1)


def test_the_parts_of_each_turn_of_a_real_run_add_up_to_its_latency(serve):
    def answer(exchange):
        if exchange.number % 11 == 10:
            exchange.refuse(500, "no")
        else:
            exchange.answer(headers={"x-litellm-overhead-duration-ms": "2"})

    result = run("smoke", "--target", serve(answer).url, "--sessions", 12)
    turns = pd.read_csv(result.folder / "turns.csv")
    parts = turns[[part.column for part in TurnPart]]
    assert len(turns) == 24
    assert np.allclose(parts.sum(axis=1), turns["latency_s"], atol=1e-4)
    assert (parts > -1e-4).all(axis=None)
