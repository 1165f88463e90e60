"""Runs vLLM's own scheduler over scripted calls, with no model, and prints what each step prefills and decodes.

usage, in vLLM's environment: schedule_steps.py MODEL_FOLDER SCENARIOS.json STEPS.json
"""

import json
import sys
from itertools import count
from pathlib import Path

import torch
from vllm import SamplingParams
from vllm.config import CacheConfig, ModelConfig, SchedulerConfig, VllmConfig
from vllm.utils.hashing import sha256
from vllm.v1.core.kv_cache_utils import get_request_block_hasher, init_none_hash
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.core.single_type_kv_cache_manager import register_all_kvcache_specs
from vllm.v1.kv_cache_interface import FullAttentionSpec, KVCacheConfig, KVCacheGroupSpec
from vllm.v1.outputs import ModelRunnerOutput
from vllm.v1.request import Request
from vllm.v1.structured_output import StructuredOutputManager

BLOCK_TOKENS = 16


def make_scheduler(model, settings):
    scheduling = SchedulerConfig(
        max_model_len=model.max_model_len,
        is_encoder_decoder=False,
        max_num_batched_tokens=settings["step_tokens"],
        max_num_seqs=settings["max_running"],
        long_prefill_token_threshold=settings["long_prefill_tokens"],
        enable_chunked_prefill=True,
        async_scheduling=False,
    )
    cache = CacheConfig(block_size=BLOCK_TOKENS, enable_prefix_caching=True)
    config = VllmConfig(model_config=model, scheduler_config=scheduling, cache_config=cache)
    cache.num_gpu_blocks = settings["kv_tokens"] // BLOCK_TOKENS + 1  # it keeps one as a placeholder
    register_all_kvcache_specs(config)
    spec = FullAttentionSpec(block_size=BLOCK_TOKENS, num_kv_heads=1, head_size=1, dtype=torch.float32)
    pool = KVCacheConfig(cache.num_gpu_blocks, [], [KVCacheGroupSpec(["layer"], spec)])
    return Scheduler(config, pool, StructuredOutputManager(config), block_size=BLOCK_TOKENS)


def run(scheduler, calls):
    """Each call has the `step` before which it comes, the `tokens` of its prompt, and then those of its `reply`."""
    hasher = get_request_block_hasher(BLOCK_TOKENS, sha256)
    steps = []
    for step in count():
        for number, call in enumerate(calls):
            if call["step"] == step:
                sampling = SamplingParams(max_tokens=len(call["reply"]), ignore_eos=True)
                scheduler.add_request(Request(str(number), call["tokens"], sampling, None, block_hasher=hasher))
        if step > calls[-1]["step"] and not scheduler.has_unfinished_requests():
            break
        output = scheduler.schedule()
        names = list(output.num_scheduled_tokens)
        sampled = []
        for name in names:
            request = scheduler.requests[name]
            is_due = request.num_computed_tokens == request.num_tokens
            sampled.append([calls[int(name)]["reply"][request.num_output_tokens]] if is_due else [])
        steps.append(dict(output.num_scheduled_tokens))
        places = {name: place for place, name in enumerate(names)}
        scheduler.update_from_output(output, ModelRunnerOutput(names, places, sampled))
    return steps


def main():
    folder, scenarios, out = sys.argv[1:]
    init_none_hash(sha256)
    model = ModelConfig(model=folder, dtype="float32", max_model_len=4096, skip_tokenizer_init=True)
    results = [
        run(make_scheduler(model, scenario["settings"]), scenario["calls"])
        for scenario in json.loads(Path(scenarios).read_text())
    ]
    Path(out).write_text(json.dumps(results))


if __name__ == "__main__":
    main()
