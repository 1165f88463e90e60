# Llama-3.1-8B in BF16 on one RTX 4090. `python benchmarks/twin_on_gpus.py refit` gives the costs again.
# Its cache holds less than one call of `copilot`, which is then scaled down. rtx4090-fp8 holds three.
format_version: 1
name: rtx4090
source: Fitted to 300 calls to vLLM 0.19 with Llama-3.1-8B on an RTX 4090, published by casys-kaist/LLMServingSim.

fleet:
  gpus_per_replica: 1
  memory_bytes: 24000000000
  context_window: 131072

  # As LLMServingSim ran it
  kv_tokens: 41408
  kv_dtype: bf16
  kv_token_bytes: 131072
  step_tokens: 2048
  max_running: 256

  # Measured by LLMServingSim, in one overloaded run, and fitted by us
  step_s: 0.0184
  token_s: 85.7e-6
  attention_s: 2.5e-9
  call_s: 45.4e-6
  context_s: 130.0e-9

  # Not measured on this card: see `assumed`
  frontend_s: 0.00644
  frontend_token_s: 2.6e-6
  idle_w: 30
  decode_w: 290
  prefill_w: 450

assumed:
  frontend_s: the run was timed inside the engine, so this is the h100 preset's
  frontend_token_s: the run was timed inside the engine, so this is the h100 preset's
  idle_w: a guess, since the run has no power readings
  decode_w: a guess, since the run has no power readings
  prefill_w: the card's power limit
  offload_tokens_per_s: 25 GB a second, which is PCIe 4; it counts only with offload_tokens

uncertainty:
  frontend_s: 0.5
  frontend_token_s: 0.5
  step_s: 0.05
  token_s: 0.03
  attention_s: 0.89
  call_s: 0.87
  context_s: 0.3

# Of every fourth call, in a fit to the others
held_out: {samples: 75, ttft: 0.0063, tpot: 0.0182}

measured: {prompt_tokens: 3998, batch: 50, context_tokens: 41408}
