"""Decode-only rounds before the load, from which the analysis learns what a step costs at each batch size and context.

A saturated replica always has a call waiting, so its own steps never show decode alone.
"""

import uuid
from itertools import count

import gevent
from gevent.pool import Group

from loadgen.drive.connection import Connection
from loadgen.drive.context import WorkerContext
from loadgen.protocols.outcome import OK
from loadgen.protocols.prompt import Conversation
from loadgen.store.call import Call
from loadgen.workload.session import Agent, Head, Step, key

REST_SHARE, MAX_REST_S = 0.2, 4.0
_SHORT_TOKENS = 32
_FIRST_STREAMS = 4  # for each replica
_STEP_TOKENS = 2048  # the smallest usual budget of a step: streams must outlast the prefill of all the others
_STAIR_STEPS = (24, 256)  # the least and the most by which the last stream of a round outlasts the first
_STAIR_SHARE = 0.1  # of the budget
_MAX_GROWTH = 8


def _stream(stage: WorkerContext, number: int, prompt_tokens: int, output_tokens: int) -> Call:
    """Each has a context of its own: a shared one would be read from the GPU's caches, and look too cheap."""
    job, now_s = stage.job, stage.clock()
    step = Step(0, Head(0, 0), prompt_tokens, output_tokens, inputs=(prompt_tokens,))
    conversation = Conversation(stage.voice("calibration"), key("calibration", number), Agent("calibration", (step,)))
    record = Call(session="calibration", agent=f"stream{number}", phase="calibration", due_s=now_s, start_s=now_s)
    record.planned_prompt_tokens, record.planned_output_tokens = prompt_tokens, output_tokens
    connection = Connection(stage.caller.endpoint)
    stage.spend(prompt_tokens + output_tokens)
    try:
        session_id = uuid.UUID(int=key(job.salt, number) << 64 | key(number), version=4)
        stage.caller.call(connection, record, conversation.body(0), str(session_id))
    finally:
        connection.close()
    return record


def _chunk_tokens(stage: WorkerContext) -> int:
    """A stream shows nothing between its chunks, so larger chunks need longer streams."""
    return round(stage.job.traits.stream.tokens_per_chunk or 1)


def _round(
    stage: WorkerContext, group: Group, numbers: "count[int]", streams: int, context: int, stair: int
) -> list[Call]:
    """Streams that start together and end one by one, so that one round shows every batch size down to 1."""
    assert stage.job.calibration
    lasting = 5 + _chunk_tokens(stage) + streams * context // _STEP_TOKENS // stage.job.calibration.replicas
    room = int(min(stage.job.fit.limit - context, 4096))
    lengths = [max(2, min(room, lasting + stair * (n + 1) // streams)) for n in range(streams)]
    running = [group.spawn(_stream, stage, next(numbers), context, length) for length in lengths]
    return [stream.get() for stream in running]


def _rounds(stage: WorkerContext, group: Group, deadline_s: float) -> None:
    """Each round is as large as the last one's pace allows in the time that is left."""
    plan = stage.job.calibration
    assert plan
    numbers, smallest = count(), stage.job.fit.template.opening_tokens + _SHORT_TOKENS
    streams, context, stair = min(plan.streams, _FIRST_STREAMS * plan.replicas), smallest, _STAIR_STEPS[0]
    while True:
        began_s = stage.clock()
        calls = _round(stage, group, numbers, streams, context, stair)
        if any(call.outcome != OK or call.ttft_s is None for call in calls):
            return
        total, prefill_s = streams * context, max(call.ttft_s or 0.0 for call in calls)
        step_s = (stage.clock() - began_s - prefill_s) / stair
        stair = int(min(max(_STAIR_SHARE * plan.budget_s / max(step_s, 1e-4), _STAIR_STEPS[0]), _STAIR_STEPS[1]))
        spare_s = deadline_s - stage.clock() - 1.5 * stair * step_s
        # Prefill grows faster than its tokens, since attention is quadratic.
        affordable = total * (0.8 * max(0.0, spare_s) / prefill_s) ** 0.85
        wanted = min(affordable, plan.total_tokens, _MAX_GROWTH * max(total, _STEP_TOKENS * plan.replicas))
        if wanted < 1.2 * total:
            return
        if context == smallest:  # first the most streams, with short contexts
            streams = min(plan.streams, int(wanted / smallest))
        else:
            streams = min(plan.streams, max(_FIRST_STREAMS * plan.replicas, round(wanted / plan.context_tokens)))
        if (context := max(smallest + 1, min(plan.context_tokens, int(wanted / streams)))) * streams < 1.2 * total:
            return


def calibrate(stage: WorkerContext, group: Group) -> None:
    if not (plan := stage.job.calibration):
        return
    deadline_s = stage.clock() + plan.budget_s
    with gevent.Timeout(0.98 * plan.budget_s, False):
        gevent.sleep(min(MAX_REST_S, REST_SHARE * plan.budget_s) if plan.rest else 0)
        _rounds(stage, group, deadline_s)
    group.kill()
