"""How a budget's time is shared among trials."""

import pytest

from loadgen.experiments.ab.budget.schedule import BudgetPlan, Traffic
from loadgen.store.cost_rounds import CostRoundsPlan


def plan(for_affinity):
    return BudgetPlan(
        traffic=Traffic(users=4, max_idle_s=1, priming_s=12, calls_per_s=1, call_s=3, description=""),
        costs=CostRoundsPlan(rounds_s=9, replicas=2, long_tokens=68_000, batch=32, reply_tokens=64, fill_s=20),
        overhead_s=6,
        drain_s=5,
        tool_checks_s=4,
        for_affinity=for_affinity,
    )


def all_shapes(budget, left_s):
    shapes = []
    while shape := budget.next_shape(len(shapes), left_s, pairs_left=5 - len(shapes)):
        shapes.append(shape)
        left_s -= shape.seconds
    return shapes


@pytest.mark.parametrize("for_affinity", [False, True])
def test_the_trials_use_all_the_time_and_no_more(for_affinity):
    budget = plan(for_affinity)
    for left_s in range(100, 4000, 37):
        shapes = all_shapes(budget, left_s)
        assert sum(shape.seconds for shape in shapes) == pytest.approx(left_s)
        assert all(shape.duration_s > 3 for shape in shapes)


def test_the_first_trial_is_as_short_however_large_the_budget():
    budget = plan(for_affinity=False)
    assert all_shapes(budget, 800)[0].seconds == all_shapes(budget, 8000)[0].seconds == budget.decisive_trial_s()
    assert all_shapes(budget, budget.shortest_trial_s() - 1) == []
