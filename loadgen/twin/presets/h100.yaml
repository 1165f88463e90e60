# Llama-3.1-8B in BF16 on one H100. `python benchmarks/twin_on_gpus.py refit` gives the costs again.
format_version: 1
name: h100
source: >-
  Fitted to GuideLLM runs of vLLM with Llama-3.1-8B, published by llm-inferno/model-trainer. They do not name their GPU,
  and we infer an H100 from its speed. Decode power is from the ML.ENERGY leaderboard.

fleet:
  gpus_per_replica: 1
  memory_bytes: 80000000000
  context_window: 262144
  kv_tokens: 427000
  kv_dtype: bf16
  kv_token_bytes: 131072
  step_tokens: 8192
  max_running: 1024

  # Measured by llm-inferno, at 8 shapes and 10 loads, and fitted by us
  frontend_s: 0.00644
  step_s: 0.00663
  token_s: 21.3e-6
  attention_s: 1.01e-9
  call_s: 33.1e-6
  context_s: 41.5e-9
  # Not told by those runs: see `assumed`
  frontend_token_s: 2.6e-6

  # Measured by ML.ENERGY, for this model on an H100 with a limit of 700 W
  decode_w_by_batch: {8: 486, 16: 513, 32: 560, 64: 610, 128: 669, 255: 690}
  idle_w: 122
  prefill_w: 700

assumed:
  kv_tokens: the runs do not record it, and this is what 90% of 80 GB leaves beside the weights
  step_tokens: the runs do not record it, and vLLM's default on an H100 fits them
  max_running: the runs do not record it, and vLLM's default on an H100 fits them
  context_window: twice Llama's own, so that the built-in workloads are not scaled
  frontend_token_s: the runs had no cache hits to show it; agent sessions on an A100 host show about the same
  idle_w: a published reading of an H100 at rest, and not of these runs
  prefill_w: the card's power limit
  offload_tokens_per_s: 25 GB a second, which is PCIe 4; it counts only with offload_tokens

uncertainty:
  frontend_s: 0.13
  frontend_token_s: 0.4
  step_s: 0.02
  token_s: 0.05
  attention_s: 0.63
  call_s: 0.08
  context_s: 0.07

# Of a fit to two of the shapes, on the other six
held_out: {samples: 58, ttft: 0.075, tpot: 0.048}

measured: {prompt_tokens: 6144, batch: 512, context_tokens: 427000}
