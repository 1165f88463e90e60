"""The simulator's front over a model that the test plays, at the other end of the pipe."""

import asyncio
import multiprocessing
import time

import pytest
from aiohttp.test_utils import TestClient, TestServer
from support.gpu_check import SERVED

from gpu_check.records import Device, ReplayKind
from gpu_check.replica import ComputingReplica
from gpu_check.server import fleet_settings
from gpu_check.step import Timing
from loadgen.sim.fleet import SimulatedFleet


def body(words):
    messages = [{"role": "user", "content": " word" * words}]
    return {"model": SERVED.model, "messages": messages, "max_tokens": 3, "stream": True}


async def next_step(model):
    return await asyncio.to_thread(lambda: model.poll(30) and model.recv())


def test_tokens_stream_while_the_model_works_and_only_once_it_has_computed_them():
    async def play():
        front, model = multiprocessing.Pipe()
        replica = ComputingReplica("replica-0", fleet_settings(SERVED), lambda: now_s, front, SERVED)
        fleet = SimulatedFleet(fleet_settings(SERVED), lambda: now_s, new_replica=lambda *_: replica)

        def end_step():
            nonlocal now_s
            now_s += 1
            model.send(Timing(now_s, 1))

        async with TestClient(TestServer(fleet.application())) as client:
            response = await client.post("/v1/chat/completions", json=body(600))
            assert (await next_step(model)).prefill.chunk_tokens == [512]
            assert (await next_step(model)).prefill.chunk_tokens == [91]  # planned while the first runs
            end_step()
            assert (await next_step(model)).decode.context_tokens == 604
            assert (await client.get("/health")).ok
            assert not response.content.read_nowait()
            end_step()
            assert b"data:" in await response.content.readline()  # while the third runs
            assert (await next_step(model)).decode.context_tokens == 605
            end_step()
            await response.content.readuntil(b'"content"')
            end_step()
            await response.read()
        return replica.engine.totals

    now_s = 0.0
    totals = asyncio.run(play())
    assert totals.first_token_s == totals.request_prefill_s == 2
    assert totals.request_decode_s == 2


@pytest.mark.parametrize("device", list(Device))
def test_each_kind_of_step_is_replayed_and_a_mixed_one_without_its_prefill(device):
    async def play():
        front, model = multiprocessing.Pipe()
        seen = []
        served = SERVED.model_copy(update={"device": device})
        replica = ComputingReplica("replica-0", fleet_settings(SERVED), time.monotonic, front, served)
        fleet = SimulatedFleet(fleet_settings(SERVED), new_replica=lambda *_: replica)

        def compute():
            step = model.recv()
            seen.append((bool(step.decode), bool(step.prefill)))
            model.send(Timing(time.time(), 0.01))

        async with TestClient(TestServer(fleet.application())) as client:
            responses = [await client.post("/v1/chat/completions", json=body(words)) for words in (10, 20)]
            asyncio.get_running_loop().add_reader(model.fileno(), compute)
            for response in responses:
                await response.read()
            assert seen == [(False, True), (True, False), (True, True), (True, False), (True, False)]
            record = await replica.examine(0, time.time(), replay_s=0.5, rest_s=0)
        assert [step.calls for step in record.steps] == [0, 1, 1, 1, 1]
        assert record.replays[ReplayKind.DECODE_PART].steps == [2] * len(record.replays[ReplayKind.DECODE_PART].timings)
        only, parts, whole = (record.replays[kind].timings for kind in ReplayKind)
        without_prefill = len(only) + len(parts)
        assert [has_prefill for _, has_prefill in seen[5:]] == [False] * without_prefill + [True] * len(whole)
        took_turns = parts[0].end_s < only[-1].end_s
        assert took_turns == (device is Device.CPU)

    asyncio.run(play())
