import numpy as np
import pytest
from support.synthetic import call, table

from loadgen.analysis.fleet.replicas import Replica
from loadgen.analysis.latency.interference import interference

LONG_PREFILL = call(100, start_s=0, prompt_tokens=16_000, ttft_s=5, workload="long")
BESIDE_IT = [call(n, tpot_s=0.05) for n in range(10)]
AFTER_IT = [call(n, tpot_s=0.01) for n in range(60, 72)]


def classes(doubt=None):
    calls = table([LONG_PREFILL, *BESIDE_IT, *AFTER_IT])
    return interference(calls, [Replica("a", np.arange(len(calls)), doubt=doubt)], scale=1).classes


def test_calls_beside_a_long_prefill_are_compared_with_the_others():
    chat = classes()["chat"]
    assert chat.beside.calls == 10
    assert chat.apart.calls == 12
    assert chat.slowdown == pytest.approx(5)


def test_a_name_that_may_hide_several_replicas_shows_nothing():
    assert classes(doubt="it may be a Service") == {}
