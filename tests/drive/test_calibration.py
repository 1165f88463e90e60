from loadgen.drive.calibration import Pace, Round, next_round
from loadgen.store.job import CalibrationPlan

PLAN = CalibrationPlan(budget_s=20, replicas=1, streams=64, context_tokens=8000, total_tokens=100_000, rest=False)
SHORTEST_TOKENS = 40
FIRST = Round(streams=4, context_tokens=SHORTEST_TOKENS, taper_steps=24)


def test_rounds_grow_in_streams_and_then_in_context_up_to_the_plan():
    rounds = [FIRST]
    while larger := next_round(rounds[-1], Pace(prefill_s=0.01, step_s=0.01), 20, PLAN, SHORTEST_TOKENS):
        rounds.append(larger)
    assert [(each.streams, each.context_tokens) for each in rounds] == [(4, 40), (64, 256), (12, 8000)]


def test_no_round_follows_one_that_took_all_the_time():
    assert next_round(FIRST, Pace(prefill_s=5, step_s=0.1), 4, PLAN, SHORTEST_TOKENS) is None
