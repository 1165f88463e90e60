"""Stepping the twin's engine with no clock."""

from loadgen.twin.engine import Request


def request(text, prompt_tokens, output_tokens=4):
    """Requests with the same `text` share their prefix."""
    hashes = [hash((text, block)) for block in range((prompt_tokens + output_tokens) // 16)]
    return Request(prompt_tokens, output_tokens, hashes, arrived_s=0.0)


def run_to_end(engine, *requests):
    """Every step that it takes to finish these."""
    engine.waiting.extend(requests)
    batches = []
    now_s = 0.0
    while batch := engine.begin(now_s):
        engine.finish(batch)
        batches.append(batch)
        now_s = batch.end_s
        assert len(batches) < 20_000
    return batches
