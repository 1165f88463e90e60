"""What asking vLLM for token ids, or for logprobs, adds to a cached 68,000-token call, directly and through LiteLLM.

The cost is in vLLM's front end and its sampler, so the model is cut to one small layer, with random weights, and a CPU
can hold the prompt. The three kinds of call take turns, and each is set beside the plain call of its own round.

usage: python benchmarks/reveal_cost.py [ROUNDS]     after runners/stack/install.sh vllm litellm
"""

import http.client
import json
import statistics
import sys
import time
from pathlib import Path
from random import Random

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.stack import real_servers

from loadgen.workload.text import WORDS

PROMPT_TOKENS, OUTPUT_TOKENS = 68_000, 16
SMALL = {"num_hidden_layers": 1, "num_attention_heads": 1, "num_key_value_heads": 1, "hidden_size": 64, "head_dim": 64}
SMALL |= {"intermediate_size": 64, "max_position_embeddings": 80_000}
ENGINE_FLAGS = ["--load-format", "dummy", "--hf-overrides", json.dumps(SMALL), "--max-model-len", 80_000]
FIELDS = {"nothing": {}, "return_token_ids": {"return_token_ids": True}, "logprobs": {"logprobs": True}}


def timed(port, key, body):
    """Seconds to the chunk after the opening one, which vLLM sends for the first token, and to the end."""
    connection, data = http.client.HTTPConnection("127.0.0.1", port, timeout=900), json.dumps(body)
    began = time.perf_counter()
    connection.request("POST", "/v1/chat/completions", data, {"content-type": "application/json", "authorization": key})
    events = [(time.perf_counter() - began, line) for line in connection.getresponse() if line.startswith(b"data: {")]
    usage = json.loads(events[-1][1][6:])["usage"]
    return events[1][0], events[-1][0], usage


def rows(route, port, key, rounds):
    prompt = " ".join(Random(0).choices(WORDS, k=PROMPT_TOKENS))
    body = {"model": "smol", "messages": [{"role": "user", "content": prompt}], "max_tokens": OUTPUT_TOKENS}
    body |= {"stream": True, "stream_options": {"include_usage": True}, "ignore_eos": True, "logit_bias": {"260": 100}}
    for fields in FIELDS.values():  # these fill the cache, and compile the sampler
        usage = timed(port, key, body | fields)[2]
    print(f"{route}: {usage['prompt_tokens']:,} tokens, {usage['prompt_tokens_details']['cached_tokens']:,} cached")
    times, order = {name: [] for name in FIELDS}, list(FIELDS)
    for number in range(rounds):
        Random(number).shuffle(order)
        for name in order:
            times[name].append(timed(port, key, body | FIELDS[name]))
    for name, each in times.items():
        added = statistics.quantiles([1000 * (a[0] - b[0]) for a, b in zip(each, times["nothing"], strict=True)], n=4)
        ttft_ms = 1000 * statistics.median(first for first, _, _ in each)
        tpot_ms = 1000 * statistics.median((end - first) / (OUTPUT_TOKENS - 1) for first, end, _ in each)
        added_ms = f"{added[1]:.1f} ({added[0]:.1f} to {added[2]:.1f})"
        yield f"| {route} | {name} | {ttft_ms:.0f} | {added_ms} | {tpot_ms:.1f} |"


def main():
    rounds = int(sys.argv[1]) if sys.argv[1:] else 100
    with real_servers() as stack:
        engine = stack.serve("vllm", *ENGINE_FLAGS)
        routes = {"Direct": engine, "LiteLLM": stack.serve("litellm", "on", engine)}
        table = [row for route, port in routes.items() for row in rows(route, port, f"Bearer {stack.key}", rounds)]
    print(
        "| Route | Asked for | TTFT, ms | Added, ms (quartiles) | TPOT, ms |", "|---|---|--:|--:|--:|", *table, sep="\n"
    )


if __name__ == "__main__":
    main()
