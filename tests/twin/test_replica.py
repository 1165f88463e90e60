import math
from types import SimpleNamespace

import pytest
from support.twin import request

from loadgen.sim.settings import SimSettings
from loadgen.twin.replica import Replica


def test_a_step_in_progress_counts_in_part():
    clock = SimpleNamespace(now_s=0.0)
    replica = Replica("one", SimSettings(idle_w=100, prefill_w=700), lambda: clock.now_s)
    replica.submit(request("a", 1000))
    step = replica.engine.begin(2.0)

    clock.now_s = 2.0 + step.prefill_s / 2
    totals = replica.phase_totals()
    assert totals.idle_s == pytest.approx(2.0)
    assert totals.joules == pytest.approx(200 + 700 * step.prefill_s / 2)


@pytest.mark.parametrize(("freeze_for", "thawed_s"), [(3, 18), (None, math.inf)])
def test_a_freeze_counts_from_the_first_call(freeze_for, thawed_s):
    replica = Replica("one", SimSettings(freeze_after=5, freeze_for=freeze_for), lambda: 10.0)
    replica.submit(request("a", 10))
    assert replica.thawed_s(14) == 14
    assert replica.thawed_s(15) == thawed_s
