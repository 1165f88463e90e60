"""The twin's scheduler beside vLLM's own, step by step, on the same random calls."""

import json
import os
import subprocess
from itertools import count
from pathlib import Path
from random import Random

import pytest
from support.stack import SCRIPTS
from support.twin import engine_with

from loadgen.twin.content import NO_CONTENT, Segment
from loadgen.twin.request import Request

pytestmark = pytest.mark.vllm

STACK = Path(os.environ.get("STACK", "~/.cache/loadgen-stack")).expanduser()
SCENARIOS = 100
ANSWERED_STEPS = 200  # after which a reply has surely ended, and can be sent back
TIGHT_KV_TOKENS = 1200


def scenario(seed):
    """Conversations that share one of two openings, and that send their replies back."""
    rng = Random(seed)
    settings = {
        "kv_tokens": rng.choice([TIGHT_KV_TOKENS, 40_000]),
        "step_tokens": rng.choice([128, 512]),
        "max_running": rng.choice([3, 32]),
        "long_prefill_tokens": rng.choice([0, 48]),
    }
    histories = [[rng.randrange(2)] * 70 + [10 + number] for number in range(6)]
    last_calls = {}
    calls = []
    for step in sorted(rng.randrange(600) for _ in range(20)):
        number = rng.randrange(len(histories))
        if number in last_calls and step > last_calls[number]["step"] + ANSWERED_STEPS:
            histories[number] = histories[number] + last_calls[number]["reply"]
        tokens = histories[number] + [100 + len(calls)] * rng.randrange(1, 120)
        reply = [200 + len(calls)] * rng.randrange(1, 60)
        histories[number] = tokens if len(tokens) < 700 else tokens[:71]
        calls.append({"step": step, "tokens": tokens, "reply": reply})
        last_calls[number] = calls[-1]
    return {"settings": settings, "calls": calls}


def our_steps(settings, calls):
    engine = engine_with(**settings)
    names = {}
    steps = []
    for step in count():
        for number, call in enumerate(calls):
            if call["step"] == step:
                content = NO_CONTENT.followed_by(Segment(token, 1) for token in call["tokens"] + call["reply"])
                request = Request(len(call["tokens"]), len(call["reply"]), content, arrived_s=0)
                names[request] = str(number)
                engine.submit(request)
        if step > calls[-1]["step"] and not engine.calls:
            break
        span = engine.begin(step, one_step=True)
        running = engine.scheduler.running
        steps.append({names[call]: span.chunks.get(call, 1) for call in running if call.batch or call in span.chunks})
        if span:
            engine.finish()
    return steps


def test_each_step_has_the_calls_and_tokens_that_vllm_gives_it():
    scenarios = [scenario(seed) for seed in range(SCENARIOS)]
    Path("scenarios.json").write_text(json.dumps(scenarios))
    python = STACK / f"envs/vllm-{os.environ.get('VLLM_VERSION', '0.32.0')}/bin/python"
    model = STACK / "models/SmolLM2-135M-Instruct"
    subprocess.run([python, SCRIPTS / "schedule_steps.py", model, "scenarios.json", "steps.json"], check=True)

    for each, theirs in zip(scenarios, json.loads(Path("steps.json").read_text()), strict=True):
        assert our_steps(**each) == theirs, each["settings"]
